"""Random inputs for a program, and its derivatives by extrapolated central differences."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tests.corpus.programs import Program
from tests.corpus.structures import Args, is_real, like, positions, reals, rebuild, substitute, walk

Vector = NDArray[np.float64]


class Input:
    """One random input, its differentiated numbers laid out as the cells of a flat vector."""

    def __init__(self, prog: Program, call: int, draw: int) -> None:
        self.prog, self.call = prog, call
        self.seed = [zlib.crc32(prog.name.encode()), call, draw]
        args = self.arguments(prog)
        cell_of: dict[Any, int] = {}
        self.labels: dict[int, str] = {}
        self.cells: list[NDArray[np.intp]] = []
        self.detach: list[bool] = []  # which leaves cannot be perturbed in place
        for path, x in (node for i in positions(prog) for node in walk(args[i], f"args[{i}]")):
            if not is_real(x):
                continue
            cells, array = np.zeros(np.shape(x), np.intp), isinstance(x, np.ndarray)
            for index in np.ndindex(cells.shape):
                key = label = f"{path}{list(index) or ''}"
                if array and prog.shared:
                    key = str(x.ctypes.data + int(np.dot(index, x.strides)))
                cells[index] = cell_of.setdefault(key, len(cell_of))
                self.labels.setdefault(cell_of[key], label)
            aliased = sum(np.shares_memory(x, other) for other in reals(args)) > 1
            self.cells.append(cells)
            self.detach.append(not array or not x.flags.writeable or (aliased and not prog.shared))
        self.basis = np.eye(len(cell_of))
        self.direction = np.random.default_rng([*self.seed, 1]).uniform(-1, 1, len(cell_of))

    def arguments(self, prog: Program) -> Args:
        """Fresh arguments from either copy of the program, with outside state put in place."""
        prog.before(self.call)
        return prog.make(np.random.default_rng(self.seed))

    def active(self, args: Args) -> list[Any]:
        return reals([args[i] for i in positions(self.prog)])

    def value(self, step: Vector) -> float:
        """A plain call, `step` away from this input, with layouts and aliases kept."""
        args = self.arguments(self.prog)
        leaves = self.active(args)
        moved = [like(x, x + step[cells]) for x, cells in zip(leaves, self.cells)]
        for i, detach in enumerate(self.detach):
            if not detach:
                leaves[i][...] = moved[i]
                moved[i] = leaves[i]
        return float(self.prog.f(*substitute(self.prog, args, moved)))

    def difference(self, mode: str, h: float) -> Vector:
        """The central difference with step `h` for the gradient, the jvp or the hvp."""
        f, v = self.value, h * self.direction
        if mode == "second":
            mixed = [f(e + v) - f(e - v) - f(v - e) + f(-e - v) for e in h * self.basis]
            return np.array([d / (4 * h * h) for d in mixed])
        steps = [v] if mode == "forward" else h * self.basis
        return np.array([(f(e) - f(-e)) / (2 * h) for e in steps])

    def spread(self, args: Args, vector: Vector) -> Args:
        """Tangents for all of `args`: `vector` in the differentiated ones, zero elsewhere."""
        zeros = rebuild(args, lambda x: like(x, 0) if is_real(x) else None)
        values = [like(x, vector[cells]) for x, cells in zip(self.active(args), self.cells)]
        return substitute(self.prog, zeros, values)

    def collect(self, leaves: Iterable[Any]) -> Vector:
        total = np.zeros(len(self.basis))
        for x, cells in zip(leaves, self.cells, strict=True):
            np.add.at(total, cells, np.asarray(x, float))
        return total


@functools.cache
def reference(prog: Program, call: int, mode: str) -> tuple[Input, Vector, Vector]:
    """An input, its derivative and the error allowed. Inputs next to a kink are drawn again."""
    h, tol = (4e-2, 3e-3) if prog.float32 else (4e-3, 1e-4) if mode == "second" else (1e-3, 1e-6)
    for draw in range(20):
        point = Input(prog, call, draw)
        d1, d2, d4 = (point.difference(mode, h / k) for k in (1, 2, 4))
        coarse, fine = (4 * d2 - d1) / 3, (4 * d4 - d2) / 3
        best = (16 * fine - coarse) / 15
        scale = np.max(abs(best), initial=1e-3) + abs(point.value(0 * point.direction))
        allowed = tol * (abs(best) + (0.1 if prog.float32 else 0.01) * scale)
        if np.all(abs(fine - coarse) <= allowed / 4):
            return point, best, allowed
    raise RuntimeError("the program is at fault: its finite differences do not converge")
