"""Programs that once got a wrong answer, cut down. Each is checked in every way.

The names in capitals, and `y` where it is no parameter, are globals that `world` sets.
"""

# ruff: noqa: F821

from tests.fuzz.world import PRELUDE, Plan

globals().update(PRELUDE)
CASES = {}


def case(**settings):
    """`ways` are those that went wrong."""

    def register(f):
        CASES[f.__name__] = f, Plan(**settings)
        return f

    return register


@case(ways=("value native",))
def copy_of_a_copy_of_a_view_is_returned(x, y, n):
    a = x * x
    return x[0], (x[1:].copy().copy(), a, a[::-1].copy() * 1.0)


@case(ways=("value native", "gradient native"), half=19)
def shifted_addition_reads_its_own_array(x, y, n):
    x[1:] += y[0, 1:]
    x[:-1] += x[1:]
    return x[0]


@case(ways=("value native",))
def addition_to_a_new_axis_is_read_at_once(x, y, n):
    v = x[2, None]
    v += y[0, :1]
    return (v * v).sum()


@case(ways=("limited eager",), half=9)
def checkpoint_reads_a_list_of_an_outer_trip(x, y, n):
    for _ in range(2):
        x -= [0.3 * e for e in x]
    return x @ WEIGHTS


@case(ways=("limited eager",), half=9)
def checkpoint_reads_a_list_that_changes_later(x, y, n):
    terms, t = [e * e for e in x], 1.0
    for i in range(len(x)):
        t = np.sin(t * terms[i])
    terms[n] = 2.0
    return t * terms[n + 1]


@case(ways=("limited eager",), half=9)
def checkpoint_reads_a_listed_array_that_changes_later(x, y, n):
    kept, t = [row * x for row in y], 1.0
    for i in range(len(y)):
        t = np.sin(t + kept[i][0] ** 2)
    kept[n][0] = 2.0
    return t * kept[n + 1][0]
