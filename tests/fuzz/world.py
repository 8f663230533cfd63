"""What a program is given: its arguments, and the outside state that changes between calls."""

import collections
import contextlib
import copy
import dataclasses
import inspect
import io
import itertools
import math
import random
import zlib
from dataclasses import dataclass

import numpy as np

import undertow as ut

LAYOUTS = ("fortran", "strided", "reversed", "read-only", "row of y", "across y")
STATE = ("x", "y", "p", "RATE", "CALLS", "TABLE", "COUNTS", "CONFIG", "HISTORY", "BOX")


@dataclass(frozen=True)
class Plan:
    """How to call a program. Floats change between calls, and so does what `changes` names."""

    ways: tuple[str, ...] = ()  # each an operator and an engine
    half: int = 3  # `y` has shape (half, 2 * half), and `x` is like one of its rows
    n: int = 3
    layout: str = "plain"
    changes: tuple[str, ...] = ()  # of "lengths", "integers" and "code"
    is_foreseen: bool = True  # whether the first compilation already expects those changes
    shares_repeats: bool = False  # whether every call that can becomes a subroutine
    is_single: bool = False  # whether `x` is float32

    def __str__(self):
        fields = dataclasses.asdict(self).items()
        return ", ".join(f"{name}={x!r}" for name, x in fields if x != getattr(Plan, name))

    def sizes(self, call):
        """`half` and `n`."""
        return (
            self.half + call * ("lengths" in self.changes),
            (self.n + 2 * call * ("integers" in self.changes)) % 6,
        )


@dataclass
class Parameters:
    gain: float
    weights: np.ndarray


Pair = collections.namedtuple("Pair", "v total")


class Box:
    def __init__(self, v, total):
        self.v, self.total = v, total

    @property
    def doubled(self):
        return 2 * self.total

    def absorb(self, v):
        self.total += v[0] * self.v[-1]
        self.v[1:] += 0.5 * v[:-1]

    def __call__(self, e):
        return e * self.total

    def __add__(self, other):
        return Box(self.v + other.v, self.total * other.total)

    def __getitem__(self, i):
        return self.v[i]

    def __setitem__(self, i, e):
        self.v[i] = e


def soften(e):
    return e / (1 + e * e)


def relaxing(v, count):
    """It yields the caller's own vector first, and reads what the caller writes to each."""
    for i in range(count):
        yield i, v
        v = 0.5 * (v + v[::-1])


PRELUDE = {"np": np, "math": math, "zlib": zlib, "itertools": itertools, "ut": ut}
PRELUDE |= {"Box": Box, "Pair": Pair, "relaxing": relaxing}


def _laid_out(x, y, layout):
    if layout == "fortran":
        return x, np.asfortranarray(y)
    if layout == "strided":
        return np.repeat(x, 2)[::2], np.repeat(y, 2, axis=0)[::2]
    if layout == "reversed":
        return x[::-1], y[:, ::-1]
    if layout == "read-only":
        x.flags.writeable = False
    if layout == "row of y":
        return y[1], y
    if layout == "across y":
        return y.ravel()[len(x) + 1 : 1 : -1], y
    return x, y


class World:
    """One call of one program. `point` picks the numbers."""

    def __init__(self, f, plan, call, point):
        self.f, self.plan, self.call = f, plan, call
        self.half, self.n = plan.sizes(call)
        self.parameters = list(inspect.signature(f).parameters)
        numbers, length = np.random.default_rng([call, point]), 2 * self.half
        shape = self.half + 3, length
        # Single precision holds these exactly.
        self.start = numbers.uniform(-0.3, 1.0, shape).astype(np.float32).astype(float)
        self.direction = numbers.uniform(-1.0, 1.0, shape).astype(np.float32).astype(float)
        self.passive = numbers.uniform(0.1, 0.9, (3, length))
        self.constants = {
            "WEIGHTS": numbers.uniform(0.5, 1.5, length) / self.half,
            "GRID": numbers.uniform(0.5, 1.5, (self.half, length)) / self.half**2,
            "ORDER": numbers.permutation(length),
            "REPEATS": numbers.integers(0, self.half, self.half) // 2,
            "MASK": numbers.random(length) < 0.5,
            "COUNTS": numbers.integers(0, 4, length, np.int32),
            "TABLE": self.passive[0],
        }

    def nudged(self):
        """The same call with other last bits, also in the numbers that are not differentiated."""
        other, factor = copy.copy(self), 1 + 2.0**-51
        other.start, other.passive = self.start * factor, self.passive * factor
        other.constants = self.constants | {"TABLE": other.passive[0]}
        return other

    def variables(self, numbers, single):
        x, y = numbers[0].copy(), numbers[3:].copy()
        layout = self.plan.layout
        if self.plan.is_single:
            x = x.astype(single)
        if layout.endswith(" y") and ("y" not in self.parameters or self.plan.is_single):
            layout = "plain"
        x, y = _laid_out(x, y, layout)
        gain, r = numbers[2, :2].tolist()
        return {"x": x, "y": y, "p": Parameters(gain, numbers[1].copy()), "r": r}

    def tangents(self):
        found = self.variables(self.direction, np.float32)
        return tuple(found.get(name) for name in self.parameters)

    def enter(self, step=0.0, single=np.float32):
        """Sets the globals, and returns the arguments, moved by `step` along the direction."""
        names = self.f.__globals__
        moved = self.variables(self.start + step * self.direction, single) | {"n": self.n}
        names.update(self.variables(self.start, single), n=self.n, single=single)
        # Objects keep their identity where they can: only a look inside shows what has changed.
        for name, array in self.constants.items():
            if np.shape(names.get(name)) == array.shape:
                names[name][...] = array
            else:
                names[name] = array.copy()
        rate, gain, total = self.passive[2, :3].tolist()
        is_other = "code" in self.plan.changes and self.call % 2 == 1
        names.setdefault("CONFIG", {}).update(
            gain=gain, is_on=not is_other, mode="down" if is_other else "up"
        )
        names.setdefault("BOX", Box(None, None)).__init__(self.passive[1].copy(), total)
        names.update(RATE=rate, STEPS=self.n // 2 + 1, CALLS=self.n, HISTORY=[])
        names.update(SQUASH=np.tanh if is_other else soften)
        names.update(RANDOM=np.random.default_rng(self.call), DICE=random.Random(self.call))
        return tuple(moved[name] for name in self.parameters)

    def observe(self, function, step=0.0, single=np.float32):
        """Calls `function(*arguments)`, which returns the program's result and anything else."""
        arguments, seen = self.enter(step, single), Observation()
        with contextlib.redirect_stdout(io.StringIO()) as printed, np.errstate(all="ignore"):
            try:
                seen.result, seen.derivative = function(*arguments)
            except Exception as error:
                seen.error = error
        names = self.f.__globals__ | dict(zip(self.parameters, arguments))
        state = {name: names[name] for name in STATE}
        state["printed"] = [float(word) for word in printed.getvalue().split()]
        state["next draws"] = names["RANDOM"].random(), names["DICE"].random()
        seen.effects = {path: np.array(x) for path, x in leaves(state, "").items()}
        seen.shared = _sharing(
            leaves({"result": seen.result, "slope": seen.derivative, **state}, "")
        )
        if any("/TABLE" in pair for pair in seen.shared):  # the next call writes to that very array
            seen.result = copy.deepcopy(seen.result)
        return seen


class Observation:
    result = derivative = error = None  # not copied, so that a later call could spoil them
    effects: dict
    shared: set


def leaves(tree, path):
    """The numbers and arrays in a container or an object, by their paths."""
    if isinstance(tree, np.ndarray | np.generic | float | int):
        return {path: tree}
    if not isinstance(tree, list | tuple | dict | Box | Parameters | ut.Tangent):
        return {}
    if isinstance(tree, list | tuple):
        parts = enumerate(tree)
    else:
        parts = sorted((tree if isinstance(tree, dict) else vars(tree)).items())
    return {name: x for key, part in parts for name, x in leaves(part, f"{path}/{key}").items()}


def _sharing(found):
    arrays = [(path, x) for path, x in found.items() if isinstance(x, np.ndarray)]
    return {
        (path, other)
        for k, (path, x) in enumerate(arrays)
        for other, y in arrays[:k]
        if np.shares_memory(x, y)
    }
