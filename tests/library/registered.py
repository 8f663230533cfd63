"""The registry, with the overlays that wait for their packages loaded."""

import contextlib
import importlib
import re
import sys

import numpy as np
import scipy.linalg

from undertow.capture.interpreter.callables import name_of
from undertow.tracing.registry import REGISTRY


def all_entries():
    importlib.import_module("undertow")
    while waiting := list(REGISTRY._waiting):
        for package in waiting:
            with contextlib.suppress(ImportError):
                importlib.import_module(package)
        REGISTRY._load_waiting()
        if list(REGISTRY._waiting) == waiting:
            break
    return dict(REGISTRY.entries)


def label(target):
    if isinstance(target, np.ufunc):
        package = "numpy" if getattr(np, target.__name__, None) is target else "scipy.special"
        return f"{package}.{target.__name__}"
    if type(target).__name__ == "fortran":
        short = target.__name__.removeprefix("function ")
        return f"scipy.linalg.{'blas' if hasattr(scipy.linalg.blas, short) else 'lapack'}.{short}"
    package, short = name_of(target).partition("._")[0], getattr(target, "__name__", "")
    if package.startswith("scipy.") and getattr(sys.modules.get(package), short, None) is target:
        return f"{package}.{short}"
    name = name_of(target).replace("._PPolyBase.", ".PPoly.")  # its base before SciPy 1.18
    return re.sub(r"\._[a-z]\w*(?=\.)", "", name)  # without private modules
