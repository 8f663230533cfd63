"""Benchmark workloads: plain NumPy functions, and the same results written for each peer.

Every other file in this folder lists its workloads in `WORKLOADS`. Importing one needs
only NumPy, so the plain functions also serve as test programs.

A peer version is whatever an expert in that tool would write to get the same value and
gradient: vectorised, rescheduled, or handed to a library routine. It may not cancel the
work algebraically (no `x.sum() * y.sum()` for the sum of a Kronecker product), keep
anything between calls, or supply derivatives by hand. The last is the job of "hand".
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Function = Callable[..., Any]
Builder = Callable[[Any], Function]


@dataclass(frozen=True)
class Version:
    """One way to write a workload for one tool. A tool is scored by its fastest version.

    `build` imports what it needs and returns a function of the workload's arguments:

    tool                    `build` receives          its function returns
    jax, torch, autograd    the array namespace       the value
    numba                   an `njit` decorator       the value
    hand                    an `njit` decorator       the value and a tuple of gradients
    """

    tool: str
    build: Builder
    forward: bool = False  # jax: differentiate in forward mode
    reorder: bool = False  # numba, hand: may reassociate, as NumPy's own reductions do


@dataclass
class Workload:
    """A scalar function to differentiate, with its inputs and its rivals.

    `make_args` draws float64 arrays, floats, integer arrays and ints. Shapes and ints must
    not depend on the draw, because JAX is allowed to compile them in.
    """

    function: Function
    group: str
    argnums: tuple[int, ...]
    make_args: Callable[[np.random.Generator], tuple[Any, ...]]
    published: dict[str, float] = field(default_factory=dict)  # gradient / primal, in Julia
    versions: list[Version] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.function.__name__

    def args(self, seed: int = 0) -> tuple[Any, ...]:
        """Fresh arguments; the same seed gives the same values."""
        return self.make_args(np.random.default_rng(seed))

    def version(self, *tools: str, **options: bool) -> Callable[[Builder], Builder]:
        """Decorator that registers a builder for each of `tools`."""

        def register(build: Builder) -> Builder:
            self.versions += [Version(tool, build, **options) for tool in tools]
            return build

        return register


def load(folder: str = "workloads") -> dict[str, Workload]:
    """The workloads of a folder's files, by name, in order of group."""
    package = importlib.import_module(f"benchmarks.{folder}")
    modules = pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
    found = [w for module in modules for w in importlib.import_module(module.name).WORKLOADS]
    return {w.name: w for w in sorted(found, key=lambda w: w.group)}
