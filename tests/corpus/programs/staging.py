"""Where keeping a loop or branch as IR can differ from running it: joins, references, implicit calls."""

from dataclasses import dataclass

import numpy as np

from tests.corpus.programs import normal, program


def six(rng):
    return (normal(rng, 6),)


@program(six)
def scalar_becomes_array(x):
    total = 0.0
    for k in range(20):
        total += np.sin(0.1 * k * x)
    return np.sum(total)


@program(six)
def none_on_first_iteration(x):
    previous, total = None, 0.0
    for k in range(20):
        current = np.sin(0.1 * k * x)
        if previous is not None:
            total += current @ previous
        previous = current
    return total


@program(six)
def window_clipped_at_the_end(x):
    return sum(x[i : i + 3].mean() ** 2 for i in range(len(x)))


@program(six)
def one_buffer_appended_many_times(x):
    history, u = [], x.copy()
    for _ in range(10):
        u *= 0.9
        history.append(u)
    return np.sum(np.array(history) ** 2)


@program(six)
def shrinking_view(x):
    whole = rest = x.copy()
    while len(rest) > 1:
        rest[1:] += np.sin(rest[0])
        rest = rest[1:]
    return whole @ x


@program(six)
def alias_on_some_paths(x):
    best, trial = x, 2 * x
    for i in range(6):
        if x[i] > 0:
            best = trial
        best[i] += np.sin(trial[0])
        trial = trial + 1
    return best @ best


@program(six)
def duplicate_indices_last_write_counts(x):
    y = np.zeros(3)
    y[[0, 2, 0, 2]] = x[:4] ** 2
    return y @ x[3:]


@program(six)
def negative_integer_power(x):
    total = 0.0
    for k in range(6):
        total += 2**-k * x[k] ** 2
    return total


@program(six, native=False)
def factorial_outgrows_64_bits(x):
    factorial, total = 1, 0.0
    for k in range(1, 30):
        x[1] *= 0.99
        factorial *= k
        total += (8 * np.cos(x[0])) ** k / factorial
    return np.log1p(total**2) + x[1]


@program(six, native=False)
def identity_of_swapped_buffers(x):
    a, b = np.sin(x), np.cos(x)
    first, total = a, 0.0
    for k in range(5):
        if a is first:
            total += a[k]
        a, b = b, a
    return total


@program(six, native=False)
def type_of_accumulator_is_inspected(x):
    total = 0
    for v in x:
        total += v**2 if isinstance(total, int) else np.sin(v)
    return total


@program(six, native=False)
def error_in_an_arm_never_taken(x):
    fallback = {}
    return fallback["large"] if x[0] > 100 else x[0] * x[1]


@program(six, native=False)
def iterator_made_outside_the_loop(x):
    weights, total = iter([1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), 0.0
    for v in x:
        total += next(weights) * v**2
    return total


UNIT = 1.0
PRODUCTS = [0]


@dataclass
class Length:
    value: float

    def __post_init__(self):
        self.metres = self.value * UNIT

    def __mul__(self, other):
        PRODUCTS[0] += 1
        return self.metres * other.value * UNIT


def _reset(call):
    globals().update(UNIT=1.0 + call)
    PRODUCTS[0] = 0


@program(six, native=False, before=_reset, watch=lambda: PRODUCTS)
def implicit_calls_touch_globals(x):
    total = 0.0
    for v in x:
        total += Length(v) * Length(x[0])
    return total
