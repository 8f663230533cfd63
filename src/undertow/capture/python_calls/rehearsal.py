"""Opaque calls in a run that must have no effect, beside a point where the call was made for real.

What was drawn at the point is given again. Other calls are made, unless they would be seen
from outside the process.
"""

from __future__ import annotations

import copy
import functools
import math
import os
from collections import defaultdict, deque
from collections.abc import Hashable
from typing import Any

import numpy as np

from undertow.capture.interpreter.callables import is_pure, module_of, package_of
from undertow.capture.recording.files import reaches_outside
from undertow.capture.recording.undo import UndoLog
from undertow.errors import Location
from undertow.tracing.signals import CannotStage

Call = functools.partial[Any]
_OUTPUT = frozenset(
    "print _emit warn write writelines flush save savez savez_compressed savetxt tofile dump "
    "write_text write_bytes sleep".split()
)
_GENERATORS = ("numpy.random", "random", "_random")
_CHANCE = ("time", "secrets", "uuid")
_CHANGE_FILES = frozenset("remove unlink rename replace rmdir mkdir move copyfile rmtree".split())


def _name(call: Call) -> str:
    return getattr(call.func, "__name__", "")


def _is_chance(call: Call) -> bool:
    """Whether it draws random numbers, or reads a clock."""
    given = (*call.args, *call.keywords.values())
    if (
        module_of(call.func).startswith(_GENERATORS)
        or package_of(call.func) in _CHANCE
        or _name(call) in ("rvs", "urandom")
    ):
        return not isinstance(call.func, type) and _name(call) != "default_rng"
    return any(module_of(type(x)).startswith(_GENERATORS) for x in given)


def _likeness(call: Call) -> Hashable:
    """Its arguments, to tell it from other calls in its line, and from one on a newer object."""
    given = (getattr(call.func, "__self__", None), *call.args, *call.keywords.values())
    return tuple(x if type(x) in (int, float, str) else id(x) for x in given)


def _copied(result: Any) -> Any:
    return copy.copy(result) if type(result) in (np.ndarray, list) else result


class Transcript:
    """A traced run's draws, and the calls that it made only for their effects."""

    def __init__(self) -> None:
        self._results: dict[Hashable, deque[Any]] = defaultdict(deque)
        self._kept: list[Call] = []  # so that no later object gets the id of an argument

    def copy(self) -> Transcript:
        other = Transcript()
        other._results.update((key, deque(results)) for key, results in self._results.items())
        return other

    def perform(self, site: Hashable, call: Call, undo: UndoLog) -> Any:
        if isinstance(out := call.keywords.get("out"), np.ndarray):
            undo.save(out)
        is_chance = _is_chance(call)
        if is_chance and _name(call) in ("shuffle", "seed"):  # which a rehearsal has to do again
            undo.save_all(getattr(call.func, "__self__", None), call.args)
            return call()
        result = call()
        if is_chance:
            self._results[site].append(_copied(result))
        elif result is None and not (is_pure(call.func) or _name(call) in _OUTPUT):
            self._results[site, _likeness(call)].append(None)
            self._kept.append(call)
        return result

    def repeat(self, site: Hashable, call: Call, undo: UndoLog) -> Any:
        results = self._results.get((site, _likeness(call))) or self._results.get(site)
        return _copied(results.popleft()) if results else quietly(call, undo)


def _is_file(call: Call) -> bool:
    return package_of(call.func) in ("io", "_io")


def quietly(call: Call, undo: UndoLog) -> Any:
    """A call that was not made at the point."""
    name = _name(call)
    if name in _OUTPUT:
        return None
    if name == "open" and len(call.args) < 3:
        mode = call.args[1] if len(call.args) > 1 else call.keywords.get("mode", "r")
        if isinstance(mode, str) and not set(mode).isdisjoint("wax+"):
            return open(os.devnull, mode.replace("x", "w"))
    is_of_files = package_of(call.func) in ("os", "posix", "nt", "shutil", "pathlib")
    if reaches_outside(call.func) or (is_of_files and name in _CHANGE_FILES):
        raise CannotStage(
            f"the derivative at this special point needs runs beside it, which call {name}",
            "start a little away from this point, or move that call out of the function",
        )
    if not (_is_file(call) or package_of(call.func) == "undertow"):
        undo.save_all(getattr(call.func, "__self__", None), call.args, call.keywords)
    return call()


Outcomes = dict[Location | None, list[Any]]  # of tests of traced values, in order


class Tests:
    """Those of one rehearsal. The ones that are `fixed` do not depend on its numbers."""

    def __init__(self, fixed: Outcomes | None = None, most: float = math.inf) -> None:
        self.fixed, self.most, self.outcomes = fixed or {}, most, Outcomes()
        self.last: Location | None = None

    def outcome(self, location: Location | None, computed: Any) -> Any:
        earlier, self.last = self.outcomes.setdefault(location, []), location
        if len(earlier) > self.most:
            cause = "this loop does not end beside a special point, whose derivative needs it to"
            raise CannotStage(cause, "start a little away from this point, or limit its trips")
        fixed = self.fixed.get(location, [])[len(earlier) : len(earlier) + 1]
        earlier.append(computed.copy())
        return fixed[0].copy() if fixed and fixed[0].shape == computed.shape else computed
