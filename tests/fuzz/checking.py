"""Runs a program in each planned way, and compares all that can be observed.

Every way must give the plain call's result, effects and exception. Forward mode must match finite
differences. Every later derivative must match that forward one to rounding, by the dot-product
test if it comes from reverse mode. Most plans pair a compiled, optimised way with an eager,
unoptimised one.
"""

import re
from dataclasses import dataclass, field

import numpy as np

import undertow as ut
from tests.fuzz import along, ways
from tests.fuzz.ways import cotangent, inner
from tests.fuzz.world import World, leaves

STEP = 1e-6
POINTS = 3  # tried for each call, until one is smooth
LARGEST = 1e5  # of a value or a slope. Beyond it, rounding errors have grown too.


class WrongAnswer(AssertionError):
    def __init__(self, way, what, details):
        super().__init__(f"{way}: {what}: {details}")
        self.way, self.what = way, what


@dataclass
class Verdict:
    calls: int = 0  # that were compared. With none, the program proves nothing.
    is_whole: bool = False  # whether a call ran as one piece of machine code
    raises: bool = False
    refusals: set[str] = field(default_factory=set)


def _numbers(seen):
    return leaves(seen.result, "result") | seen.effects


def _flat(numbers):
    return np.concatenate([np.ravel(x) for x in numbers.values()], dtype=float)


def _outline(seen):
    return type(seen.error), {path: np.shape(x) for path, x in _numbers(seen).items()}


class Reference:
    """A plain call and its finite differences, at a point where they can be trusted."""

    def __init__(self, world):
        def plain(*arguments):
            return world.f(*arguments), None

        self.world, self.plain = world, world.observe(plain)
        self.is_single = world.plan.is_single or "single" in _names(world.f)
        # Differences are taken of the same program in double precision.
        self.step = step = STEP * (10 if self.is_single else 1)
        middle = world.observe(plain, 0.0, np.float64) if self.is_single else self.plain
        around = [world.observe(plain, h, np.float64) for h in (step, -step)]
        around.append(world.nudged().observe(plain, 0.0, np.float64))
        self.is_smooth = all(_outline(x) == _outline(self.plain) for x in (middle, *around))
        if not self.is_smooth:
            return
        own, here, ahead, behind, nudged = (
            _flat(_numbers(x)) for x in (self.plain, middle, *around)
        )
        with np.errstate(all="ignore"):
            scale = 1 + np.max(abs(here)) + np.max(abs(ahead - behind)) / (2 * step)
            bend = np.max(abs(ahead - 2 * here + behind)) / step  # a kink makes this large
            rounding = np.max(abs(own - here))
            noise = np.max(abs(nudged - here)) / step  # and a chaotic map this
        self.is_smooth = scale < LARGEST and bend < 1e-3 * scale and rounding < 1e-5 * scale
        self.is_smooth &= noise < 1e-7 * scale
        self.tolerance = scale * (1e-4 if self.is_single else 1e-10) + 30 * rounding
        self.slack = 10 * self.tolerance + 1e-7 * scale + bend
        ahead, behind = (leaves(x.result, "") if self.is_smooth else {} for x in around[:2])
        self.slopes = {path: (ahead[path] - behind[path]) / (2 * step) for path in ahead}
        self.is_exact = False  # until forward mode has replaced the differences

    @staticmethod
    def find(f, plan, call):
        found = (Reference(World(f, plan, call, point)) for point in range(POINTS))
        return next((reference for reference in found if reference.is_smooth), None)


def _names(f):
    """The globals that a program may read, in its helper too."""
    codes, names = [f.__code__, getattr(f.__globals__.get("helper"), "__code__", f.__code__)], set()
    while codes:
        names.update((code := codes.pop()).co_names)
        codes += [x for x in code.co_consts if hasattr(x, "co_names")]
    return names


def require_close(way, what, got, wanted, tolerance):
    if np.shape(got) != np.shape(wanted) or not np.all(abs(got - wanted) <= tolerance):
        raise WrongAnswer(way, what, f"got {got!r}, wanted {wanted!r}")


def require_same(way, what, got, wanted, tolerance):
    if got.keys() != wanted.keys():
        raise WrongAnswer(way, what, f"got {list(got)}, wanted {list(wanted)}")
    for path, x in wanted.items():
        y = got[path]
        is_array = isinstance(x, np.ndarray)
        if is_array != isinstance(y, np.ndarray) or np.asarray(x).dtype != np.asarray(y).dtype:
            raise WrongAnswer(way, f"type of {what}", f"{path} is {y!r}, not {x!r}")
        require_close(way, what, np.asarray(y, float), x, tolerance)


def _compare_errors(way, seen, plain):
    if type(seen.error) is not type(plain.error):
        details = f"got {seen.error!r}, wanted {plain.error!r}"
        raise WrongAnswer(way, f"exception {type(seen.error).__name__}", details) from seen.error


def _compare_call(way, seen, reference):
    _compare_errors(way, seen, plain := reference.plain)
    require_same(way, "effects", seen.effects, plain.effects, reference.tolerance)
    has_result = not way.startswith("second")
    if has_result:
        results = (leaves(x.result, "result") for x in (seen, plain))
        require_same(way, "result", *results, reference.tolerance)
    copies = "HISTORY|result/1/./" if has_result else "HISTORY|result"  # as lists' items are
    lost = {pair for pair in plain.shared - seen.shared if not re.search(copies, " ".join(pair))}
    if lost or seen.shared - plain.shared:
        raise WrongAnswer(way, "shared memory", f"got {seen.shared}, wanted {plain.shared}")


def _compare_derivative(way, seen, reference):
    operator, world, result = way.split()[0], reference.world, reference.plain.result
    tolerance = 10 * reference.tolerance if reference.is_exact else reference.slack
    against = "forward mode" if reference.is_exact else "finite differences"
    if operator == "forward":
        found = leaves(seen.derivative, "")
        for path in leaves(cotangent(result), ""):
            wanted = reference.slopes[path]
            require_close(way, f"tangent against {against}", found.get(path), wanted, tolerance)
        reference.slopes, reference.is_exact = reference.slopes | found, True
    elif operator.startswith("second"):
        # With shared memory, only a sum over all the names of a cell has a meaning.
        weights = World(world.f, world.plan, world.call, POINTS).tangents()
        _compare_second(way, inner(seen.derivative, weights), weights, reference)
    elif operator != "value":
        weights = leaves(cotangent(result), "")
        if operator != "pullback":
            weights = {"/0" if isinstance(result, tuple) else "": 1.0}
        wanted = sum(np.sum(x * reference.slopes[path]) for path, x in weights.items())
        tolerance *= max(1, sum(map(np.size, weights.values())) ** 0.5)
        got = inner(seen.derivative, world.tangents())
        require_close(way, f"gradient against {against}", got, wanted, tolerance)


def _compare_second(way, got, weights, reference):
    """Against differences of gradients."""
    if reference.is_single:
        return
    world = reference.world
    gradient = ways.prepare("gradient eager", world, reference.plain.result)
    around = [world.observe(gradient, h) for h in (STEP, 0.0, -STEP)]
    if error := next((x.error for x in around if x.error), None):
        raise error  # there is nothing to compare with
    ahead, here, behind = (inner(x.derivative, weights) for x in around)
    wanted = (ahead - behind) / (2 * STEP)
    slack = 10 * reference.slack + 1e-6 * abs(wanted) + abs(ahead - 2 * here + behind) / STEP
    require_close(way, "second derivative", got, wanted, slack)


def _compare_along(way, seen, reference):
    if reference.plain.error is None:
        _compare_errors(way, seen, reference.plain)
        first, second = seen.derivative
        if first is not None:
            wanted = _flat(reference.slopes)[: np.size(first)]
            require_close(way, "slope", np.ravel(first), wanted, 10 * reference.tolerance)
        if second is not None:
            _compare_second(way, second, reference.world.tangents(), reference)


def _compare(way, seen, reference):
    if isinstance(seen.error, ut.UnsupportedError):
        raise seen.error
    if way.split()[0] in along.OPERATORS:
        _compare_along(way, seen, reference)
    else:
        _compare_call(way, seen, reference)
        if seen.error is None:
            _compare_derivative(way, seen, reference)


def _run(way, references, verdict):
    observed = []
    for reference in references:
        world, result = reference.world, reference.plain.result
        function = ways.prepare(way, world, result)
        with ways.counting_fallbacks() as fallbacks:
            observed.append(world.observe(function))
        verdict.is_whole |= way.split()[1] in ("native", "threads") and not fallbacks
    for seen, reference in zip(observed, references):
        try:
            _compare(way, seen, reference)
        except ut.UnsupportedError as error:
            verdict.refusals.add(error.cause)


def check(f, plan):
    """Raises `WrongAnswer`."""
    # A program that calls into Python is compiled only once a first call has shown it how.
    count = 3 if _names(f) & {"print", "RANDOM", "DICE", "zlib"} else 2
    references = [x for call in range(count) if (x := Reference.find(f, plan, call))]
    verdict = Verdict(len(references), raises=any(x.plain.error for x in references))
    for way in plan.ways:
        with ways.settings(way, plan):
            _run(way, references, verdict)
    return verdict
