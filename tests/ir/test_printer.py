import numpy as np

from tests.ir.capturing import problem_of
from undertow.ir.printer import show


def spread_positive_sum(x):
    total = 0.0
    for i in range(20):
        value = x[i]
        if value > 0:
            x[i] = total
            total += value
    x[1:] = total
    return total


def test_loops_branches_views_and_stores():
    assert show(problem_of(spread_positive_sum, np.ones(20)).function).splitlines() == [
        "function(%0: f64[20]):",
        "  %1: f64 = for %2 below 20 carrying %3 = 0.0:",
        "    %4: f64 = load %0, %2",
        "    %5: bool = less 0.0, %4",
        "    %6: f64 = if %5:",
        "      store %0, %3, %2",
        "      %7: f64 = add %3, %4",
        "      yield %7",
        "    else:",
        "      yield %3",
        "    yield %6",
        "  %8: f64[19] = view %0[1 + j0]",
        "  store %8, %1",
        "  return %1, %1, %0",
    ]


def test_operations_know_their_source_lines():
    text = show(problem_of(spread_positive_sum, np.ones(20)).function, lines=True)
    first = spread_positive_sum.__code__.co_firstlineno
    assert f"load %0, %2  # line {first + 3}\n" in text
    assert f"store %8, %1  # line {first + 7}\n" in text
