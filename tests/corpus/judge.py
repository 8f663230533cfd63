"""Holds one derivative function to a program's plain calls and finite differences.

The references are taken on a second copy of the program's module, which undertow never sees.
"""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import undertow as ut
from tests.corpus.programs import REGISTRY, Program
from tests.corpus.reference import reference
from tests.corpus.structures import (
    Args,
    Wrong,
    compare,
    is_real,
    positions,
    reals,
    rebuild,
    require,
    snapshot,
    unpack,
)

# (arguments, tangents) -> (value, derivative), with the value None for an hvp
Derivative = Callable[[Args, Args], tuple[Any, Any]]


def load(path: Path, copy_name: str) -> dict[str, Program]:
    """Run a topic file as a new module, and return its programs."""
    spec = importlib.util.spec_from_file_location(f"corpus_{copy_name}_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    REGISTRY.clear()
    spec.loader.exec_module(module)
    return {prog.name: prog for prog in REGISTRY}


def derivative_of(prog: Program, backend: str, mode: str) -> Derivative:
    if mode == "forward":
        return lambda args, tangents: ut.jvp(prog.f, args, tangents, backend=backend)
    if mode == "second":
        return lambda args, tangents: (None, ut.hvp(prog.f, args, tangents, backend=backend))
    gradient = ut.value_and_grad(prog.f, argnums=prog.argnums, backend=backend)
    return lambda args, tangents: gradient(*args)


def judge(plain: Program, prog: Program, derivative: Derivative, mode: str) -> None:
    """Raise Wrong unless `derivative`, made from `prog`, agrees with the copy `plain`."""
    tol = 1e-4 if prog.float32 else 1e-9
    results: list[Any] = []
    for call in range(3):
        point, want, allowed = reference(plain, call, mode)
        args = point.arguments(plain)
        kept, tangents = reals(args), point.spread(args, point.direction)
        want_value = float(plain.f(*args))
        want_state = snapshot(args=args, on_entry=kept, outside=plain.watch(), tangents=tangents)

        args = point.arguments(prog)
        kept, tangents = reals(args), point.spread(args, point.direction)
        entry, earlier = rebuild(args, lambda x: x), snapshot(results=results)
        value, out = derivative(args, tangents)

        at = f"call {call + 1}"
        if mode != "second":
            close = abs(float(value) - want_value) <= tol * (1 + abs(want_value))
            require(close, f"{at}: value is {float(value)!r}, expected {want_value!r}")
        if mode == "forward":
            require(is_real(out) and np.ndim(out) == 0, f"{at}: the jvp is {out!r}, not a float")
            leaves = [out]
        elif mode == "second":
            unpack(entry, out, "args")
            leaves = [a for i in positions(prog) for a in unpack(entry[i], out[i], "")]
        else:
            primals = tuple(entry[i] for i in positions(prog))
            out = (out,) if isinstance(prog.argnums, int) else out
            leaves = unpack(primals, out, "differentiated")
        got = np.array(leaves, float) if mode == "forward" else point.collect(leaves)
        for i in np.flatnonzero(~(abs(got - want) <= allowed)):
            where = "jvp" if mode == "forward" else f"derivative at {point.labels[int(i)]}"
            raise Wrong(f"{at}: {where} is {got[i]:.9g}, expected {want[i]:.9g}")
        number = isinstance(value, (int, float, np.generic, np.ndarray))
        require(number or mode == "second", f"{at}: the value is a {type(value).__name__}")
        state = snapshot(args=args, on_entry=kept, outside=prog.watch(), tangents=tangents)
        compare(state, want_state, tol, f"{at}: state differs from a plain call's")
        compare(snapshot(results=results), earlier, 0, f"{at}: an earlier result changed")
        results.append(leaves)
