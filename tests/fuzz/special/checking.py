"""Makes a program's calls. Values and effects must be those of plain calls of a second copy, and
derivatives those of the twin. No point is skipped, and a refusal is a fault.
"""

import copy
import functools
import inspect

import numpy as np

import undertow as ut
from tests.fuzz import ways
from tests.fuzz.checking import Verdict, WrongAnswer, require_close, require_same
from tests.fuzz.programs import define
from tests.fuzz.special.operators import OPERATORS
from tests.fuzz.special.twins import Twin
from tests.fuzz.world import Plan

TOLERANCES = {1: 1e-6, 2: 1e-5, 3: 1e-5}  # for each order, as a share of the largest entry
ROUNDING = 1e-11


def _state(value, path=""):
    """Every number that a program keeps between calls, by where it is."""
    if isinstance(value, np.random.Generator):
        return {path: copy.deepcopy(value).random()}
    if inspect.isfunction(value):
        value = [cell.cell_contents for cell in value.__closure__ or ()]
    elif type(value).__name__.startswith("Model"):
        value = vars(value)
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        return {k: x for key in value for k, x in _state(value[key], f"{path}/{key}").items()}
    return {} if value is None or inspect.ismodule(value) or callable(value) else {path: value}


def _size(*values):
    return 1 + max((np.max(np.abs(x)) for x in values), default=0)


def _compare(program, call, ours, plain):
    way, operator = f"{program.operator} {program.engine}", OPERATORS[program.operator]
    x, v = np.array(call.point), np.array(call.direction)
    after, values, makers = x.copy(), [], []
    with np.errstate(all="ignore"):
        for row in np.atleast_2d(after):
            draws = plain["RANDOM"].bit_generator.state if "RANDOM" in plain else None
            makers.append(functools.partial(program.twin, draws))
            values.append(plain["f"](row))
        try:
            value, derivative = (ours["f"](x), None) if call.is_plain else ours["derive"](x, v)
        except ut.UnsupportedError as error:
            raise WrongAnswer(way, "refusal", error) from error
    require_close(way, "argument", x, after, ROUNDING)
    names = plain.keys() - {"__builtins__", "f"}
    got, wanted = (_state({name: space[name] for name in names}) for space in (ours, plain))
    require_same(way, "effects", got, wanted, ROUNDING * _size(*wanted.values()))
    size = _size(*values)
    stacked = np.array if x.ndim == 2 else lambda items: np.array(items[0])
    if value is not None:
        require_close(way, "value", value, stacked(values), ROUNDING * size)
    if not call.is_plain:
        twins = [Twin(*pair) for pair in zip(makers, np.atleast_2d(call.point))]
        require_close(way, "twin's value", np.array([t.value for t in twins]), values, 1e-10 * size)
        wanted = stacked([operator.wanted(twin, v) for twin in twins])
        tolerance = TOLERANCES[operator.order] * max(np.max(abs(wanted)), 0.1 * size)
        require_close(way, "derivative", np.array(derivative), wanted, tolerance)


def check(program):
    """Raises `WrongAnswer`."""
    ours, plain = define(program.script()), define(program.source())
    way = f"{program.operator} {program.engine}"
    with (
        ways.settings(way, Plan(is_foreseen=False, shares_repeats=len(program.source()) % 3 == 0)),
        ways.counting_fallbacks() as fallbacks,
    ):
        for k, call in enumerate(program.calls):
            try:
                _compare(program, call, ours, plain)
            except Exception as error:
                error.add_note(f"In call {k + 1}, at {call.point} ({call.kind})")
                raise
    return Verdict(len(program.calls), is_whole=program.engine == "native" and not fallbacks)
