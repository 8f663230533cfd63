"""Linear systems whose solutions have closed forms. All of a problem's numbers are arguments.

So a family compiles once for each method and order, however many problems are drawn from it.
"""

from typing import NamedTuple

import numpy as np

from tests.ode.generated.jets import Jet, exp, log, value_of

SIZE, OUTPUTS, KNOTS, WEEKS = 3, 4, 7, 4


class Setting(NamedTuple):
    """y' = rate * matrix @ y + drive * forcing, from `offset + amount * pattern`."""

    matrix: np.ndarray
    drive: np.ndarray
    offset: np.ndarray
    pattern: np.ndarray
    frequency: float
    times: np.ndarray
    knots: np.ndarray
    week: float


def draw_setting(rng):
    end = 10 ** rng.uniform(-1, 2)
    rates = rng.uniform(-12, 3, SIZE) * 10 ** rng.uniform(-1, 0, SIZE)
    blocks = np.diag(rates + np.copysign(0.3, rates))
    if rng.random() < 0.5:
        blocks[1, 1], blocks[0, 1] = blocks[0, 0], rng.uniform(1, 30)
        blocks[1, 0] = -blocks[0, 1]
    basis = np.linalg.qr(rng.normal(size=(SIZE, SIZE)))[0] if rng.random() < 0.7 else np.eye(SIZE)
    basis = basis * 10 ** rng.uniform(-2, 2, (SIZE, 1))  # the components' units
    return Setting(
        basis @ blocks @ np.linalg.inv(basis) / end,
        basis @ rng.normal(size=SIZE) / end,
        basis @ (rng.normal(size=SIZE) * (rng.random(SIZE) < rng.choice([0, 0.5, 1]))),
        basis @ rng.normal(size=SIZE),
        10 ** rng.uniform(0, 2.3) / end,
        end * np.append(np.sort(rng.uniform(0.02, 1, OUTPUTS - 1)), 1),
        end * np.sort(rng.uniform(-0.1, 1.1, KNOTS)),
        end / rng.uniform(2.5, WEEKS + 1),
    )


def _or_zero(rng, count=None):
    return rng.normal(size=count) * (rng.random(count) < 0.5)


def _response(s, rate, amount, terms, t):
    """Each term is `height * (t - start) ** power * exp(growth * (t - start))` after its start."""
    roots, vectors = np.linalg.eig(s.matrix.astype(complex))
    offset, pattern, drive = np.linalg.solve(vectors, np.array([s.offset, s.pattern, s.drive]).T).T
    states = [0] * SIZE
    for m, root in enumerate(roots):
        own = rate * root
        z = (offset[m] + amount * pattern[m]) * exp(own * t)
        for height, start, power, growth in terms:
            if value_of(start) < t:
                age = t - start
                free = (exp(own * age) - exp(growth * age)) / (own - growth)
                z = z + drive[m] * height * ((free - age) / own if power else free)
        states = [y + vectors[i, m] * z for i, y in enumerate(states)]
    return states


def _sine(amplitude, frequency):
    return [(amplitude * (side / 2j), 0.0, 0, 1j * side * frequency) for side in (1, -1)]


class Smooth:
    """A sine whose amplitude may be zero, and a term that has no first derivative at zero."""

    @staticmethod
    def draw(rng, s):
        return np.array([rng.uniform(0.5, 1.5), *_or_zero(rng, 3)])

    @staticmethod
    def start(p, s):
        return s.offset + p[1] * s.pattern

    @staticmethod
    def slope(t, y, p, s):
        forcing = p[2] * np.sin(s.frequency * t) + p[3] ** 2 * np.sin(2.3 * s.frequency * t)
        return p[0] * (s.matrix @ y) + s.drive * forcing

    @staticmethod
    def exact(p, s, t):
        terms = _sine(p[2], s.frequency) + _sine(p[3] * p[3], 2.3 * s.frequency)
        return _response(s, p[0], p[1], terms, t)


class Switched:
    """A switch at a time, and a tank that fills to a level, where there is a jump and a kink."""

    @staticmethod
    def draw(rng, s):
        time, level = rng.uniform(0.05, 1.1) * s.times[-1], rng.uniform(0.05, 0.7)
        return np.array([rng.uniform(0.5, 1.5), time, level, *_or_zero(rng, 2)])

    @staticmethod
    def start(p, s):
        return np.append(s.offset, 0.0)

    @staticmethod
    def slope(t, y, p, s):
        rate, time, level, height, gain = p
        tank = ((1.0 if y[-1] < level else 3.0) - y[-1]) / s.times[-1]
        forcing = np.where(t < time, height, 0.0) + gain * (np.sign(y[-1] - level) + 1)
        forcing = forcing + height * max(y[-1] - level, 0.0)
        return np.append(rate * (s.matrix @ y[:-1]) + s.drive * forcing, tank)

    @staticmethod
    def exact(p, s, t):
        (rate, time, level, height, gain), end = p, s.times[-1]
        full, room = -log(1 - level) * end, 3 - level
        terms = [(height, 0.0, 0, 0), (-height, time, 0, 0), (2 * gain + height * room, full, 0, 0)]
        terms.append((-height * room, full, 0, -1 / end))
        tank = 3 - room * exp((full - t) / end) if full.value < t else 1 - exp(0 * rate - t / end)
        return [*_response(s, rate, 0.0, terms, t), tank]


class Tabled:
    """Too many parameters for forward mode: a table to interpolate, and a number for each week."""

    @staticmethod
    def draw(rng, s):
        table = rng.normal(size=KNOTS + WEEKS) * rng.choice([0, 1]) + _or_zero(rng)
        time = rng.uniform(0.05, 1.1) * s.times[-1]
        return np.array([rng.uniform(0.5, 1.5), _or_zero(rng), time, *table])

    @staticmethod
    def start(p, s):
        return s.offset + p[1] * s.pattern

    @staticmethod
    def slope(t, y, p, s):
        weekly = p[3 + KNOTS :][min(int(t // s.week), WEEKS - 1)]
        forcing = np.interp(t, s.knots, p[3 : 3 + KNOTS]) + weekly + (t > p[2])
        return p[0] * (s.matrix @ y) + s.drive * forcing

    @staticmethod
    def exact(p, s, t):
        table, weekly = p[3 : 3 + KNOTS], p[3 + KNOTS :]
        terms = [(table[0] + weekly[0], 0.0, 0, 0), (1.0, p[2], 0, 0)]
        terms += [(weekly[k] - weekly[k - 1], k * s.week, 0, 0) for k in range(1, WEEKS)]
        rises = [(b - a) / gap for a, b, gap in zip(table, table[1:], np.diff(s.knots))]
        for knot, before, after in zip(s.knots, [0, *rises], [*rises, 0]):
            terms.append((after - before, max(knot, 0.0), 1, 0))
            terms.append(((after - before) * max(-knot, 0.0), 0.0, 0, 0))
        return _response(s, p[0], p[1], terms, t)


FAMILIES = Smooth, Switched, Tabled


class Problem(NamedTuple):
    family: type
    setting: Setting
    units: np.ndarray  # the parameters are `point * units`
    point: np.ndarray
    weights: list[np.ndarray]  # for sums of the outputs: of one alone, and of them all
    derivatives: dict[int, np.ndarray]  # by order: for each component and output time

    @property
    def in_own_units(self):
        """The value and the derivatives, by parameters that are all of about size 1."""
        value, first, second = self.derivatives.values()
        return value, first / self.units, second / np.outer(self.units, self.units)


def draw(seed):
    rng, family = np.random.default_rng(seed), FAMILIES[seed % len(FAMILIES)]
    setting = draw_setting(rng)
    parameters = family.draw(rng, setting)
    units = 10 ** (rng.uniform(-9, 9, len(parameters)) * rng.choice([0, 1]))
    point = parameters / units
    variables = [x * unit for x, unit in zip(Jet.variables(point), units)]
    states = list(zip(*[family.exact(variables, setting, t) for t in setting.times]))
    derivatives = {
        order: np.array([[getattr(y, name).real for y in row] for row in states])
        for order, name in enumerate(["value", "first", "second"])
    }
    one, dense = np.zeros(derivatives[0].shape), rng.normal(size=derivatives[0].shape)
    one.flat[rng.integers(one.size)] = 1
    return Problem(family, setting, units, point, [one, dense], derivatives)
