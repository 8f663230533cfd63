"""Sparse matrices and pandas objects: arrays of numbers, with a pattern or with labels."""

from undertow.capture.registry import REGISTRY

REGISTRY.defer("scipy.sparse", "undertow.library.containers.sparse_builders")
REGISTRY.defer("scipy.sparse.linalg", "undertow.library.containers.sparse_solvers")
REGISTRY.defer("pandas", "undertow.library.containers.labelled_functions")
