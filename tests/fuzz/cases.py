"""Programs that once got a wrong answer, cut down. Each is checked in every way.

The names in capitals, and `y` where it is no parameter, are globals that `world` sets.
"""

# ruff: noqa: F821

from tests.fuzz.world import PRELUDE, Plan

globals().update(PRELUDE)
CASES = {}


def case(is_refused=False, **settings):
    """`ways` are those that went wrong."""

    def register(f):
        CASES[f.__name__] = f, Plan(**settings), is_refused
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
        t += np.sin(terms[i])
    terms[n] = 2.0
    return t * terms[n + 1]


@case(ways=("limited eager",), half=19)
def checkpoint_reads_a_listed_array_that_changes_later(x, y, n):
    kept, t = [row * x for row in y], 1.0
    for i in range(len(y)):
        t += np.sin(kept[i][0])
    kept[n][0] = 2.0
    return t * kept[n + 1][0]


@case(ways=("gradient eager",), n=2, changes=("integers",))
def range_in_an_arm_says_nothing_of_its_start_elsewhere(x, y, n):
    total = 0
    if x[0] > 2:
        for i in range(n, 4):
            total = total + x * i
        x[0] = total.sum()
    return x[0] if n < 4 else x[1]


@case(ways=("gradient eager", "gradient native"), layout="across y")
def arguments_overlap_and_their_only_write_is_dead(x, y, n):
    if np.ones(3)[1] < 0.5:
        y[1] += x
    return x @ WEIGHTS * (y * GRID).sum()


@case(ways=("gradient nested",), layout="row of y", is_refused=True)
def inner_derivative_writes_to_arguments_that_overlap(x, y, n):
    y[1] *= 2
    return x @ WEIGHTS


@case(ways=("gradient eager-parts", "gradient parts"))
def part_returns_a_strided_view_that_is_then_written(x, y, n):
    def first_column(m):
        for i in range(3):
            m[i] *= np.sin(m[i - 1])
        return m[:, 0]

    eval("0")
    first_column(y)[1] = x[0]
    return (y * GRID).sum()


@case(ways=("gradient eager-parts",), is_refused=True)
def part_returns_a_transposed_array_whose_ravel_is_written(x, y, n):
    def transposed(m):
        for _ in range(3):
            m = np.sin(m) * x
        return m.T * 2

    eval("0")
    m = transposed(y)
    m.ravel()[0] = 5.0
    return (m.T * GRID).sum()


@case(ways=("value native",))
def two_small_results_turn_out_to_be_one(x, y, n):
    a, b = x * 2, x * 3
    for _ in range(n):
        b = a
        if x[0] > 5:
            a = a * x
    return x[0], (a, b)


@case(ways=("gradient eager-parts",), half=19, is_refused=True)
def part_returns_a_list_of_views_and_one_is_written(x, y, n):
    def rows(m):
        return [row for row in m]

    eval("0")
    rows(y)[3][0] = x[0] ** 2
    return (y * GRID).sum()


@case(ways=("limited eager",), layout="row of y")
def memory_plan_keeps_the_copy_of_an_overlapping_argument(x, y, n):
    before = x.copy()
    y[1] *= 2
    return before @ WEIGHTS


@case(ways=("gradient eager",))
def python_takes_over_after_a_shifted_draw(x, y, n):
    noise = RANDOM.normal(RATE, 0.1) + RANDOM.uniform(2.0, 3.0) + RANDOM.gamma(2.0, WEIGHTS)
    return x @ noise * (int(x[0] + 5.37) ** 50 % 7)


@case(ways=("forward nested", "gradient nested"))
def inner_derivative_writes_and_then_raises(x, y, n):
    y[0] = x
    return x[9 * n]


@case(ways=("gradient nested",))
def traced_inner_derivative_writes_to_a_plain_matrix(x, y, n):
    eval("0")
    y[0] = x
    return x[n]


@case(ways=("forward native", "gradient native"), layout="fortran", changes=("lengths",))
def transposed_argument_is_used_only_through_another_view(x, y, n):
    np.add.at(x, REPEATS, y[:, 0])
    return x @ WEIGHTS


@case(ways=("gradient eager",), layout="fortran", changes=("lengths",))
def only_the_base_of_a_transposed_argument_is_used(x, y, n):
    return y.sum()


@case(ways=("gradient nested",))
def inner_derivative_returns_a_view_that_a_branch_chose(x, y, n):
    return x @ WEIGHTS, (x[1:] if x[0] > -5 else x[:-1],)


@case(ways=("gradient nested", "forward nested", "pullback nested"))
def inner_operator_is_given_an_integer_result(x, y, n):
    return int(x[0] > 0.613)


@case(ways=("forward nested", "gradient nested"), layout="read-only")
def part_writes_a_global_and_then_an_inner_operator_s_read_only_argument(x, y, n):
    for _ in range(500):
        TABLE[:] += y[1, 0]
    x[1] += y[0].prod()
    return x[0]


@case(ways=("pullback nested", "forward nested"))
def inner_operator_returns_the_argument_that_a_loop_added_to(x, y, n):
    for _ in range(len(x)):
        x -= 0.1 * y[0]
    return x[0], (x,)


@case(ways=("pullback nested", "forward nested"))
def inner_operator_returns_the_argument_that_a_loop_swapped(x, y, n):
    a, b = x, x * x
    for _ in range(2 * n):
        a -= 0.1 * b
        a, b = b, a
    return x[0], (a,)


@case(ways=("gradient concrete",))
def iterator_reads_a_plain_array_that_is_given_traced_values(x, n):
    total = 0.0
    for i, (e, last) in enumerate(zip(y[0], reversed(y[1]))):
        y[:2] += x
        total += i * e * last
    for e in y[2].flat:
        y[2] *= x
        total += e
    return total


@case(ways=("laplacian eager",), n=4)
def top_coefficient_shares_its_zeros_with_a_lower_one(x, y, n):
    b, i = WEIGHTS, 0
    while i < 1 or x[0] > 2:
        i += 1
        y += y[::1, :]
        b = y[1]
    return b * b @ WEIGHTS


@case(ways=("tall_jacobian native",))
def product_with_reversed_rows_has_lanes(x, y, n):
    c = np.ones(len(x))
    c[1::2] += x @ y.T[::-1, :]
    y += y[:, ::1]
    return c @ WEIGHTS, (x,)


def _subtract_a_row(x, y, n):
    for _ in range(n - 2):
        x -= y[1][ORDER]
    return x


@case(ways=("value eager-parts",), n=4, is_refused=True)
def part_writes_to_a_variable_that_it_also_reads_as_a_global(x, n):
    return ut.grad(lambda e: _subtract_a_row(e, y, n) @ WEIGHTS, backend="eager")(y[1]) @ x


@case(ways=("gradient eager",))
def result_is_a_global_that_the_call_wrote_to(x, y, n):
    TABLE[:] += y[0]
    return x @ TABLE, (TABLE,)


@case(ways=("mapped eager", "mapped native"))
def batched_loop_starts_from_a_shared_array_and_tapes_what_follows(x, y, n):
    c = np.zeros_like(x)
    for _ in range(5):
        c, b = c * x[0] + 1, c
    return b @ WEIGHTS


@case(ways=("sparse_jacobian eager",), half=4, changes=("lengths", "integers"))
def colours_of_a_sparse_jacobian_change_their_length(x, y, n):
    k = n % 3
    y[1, k] += x[0]
    return x @ WEIGHTS + (y * GRID).sum() + y[-1].max() * y[k, 2] + x[0] * x[1], (k,)


def _write_to_a_row_or_a_product(x, y):
    b = y[1]
    if (np.ones(len(x))[[2, 0]] > 0.613).any():
        b = x[[2, 0]] @ y[:2, ORDER]
    b[:-1] -= x[1:]
    return b


@case(ways=("forward native",), layout="across y")
def variable_overlaps_an_array_that_is_written_on_a_path_not_taken(x, y, n):
    slope = ut.jvp(lambda e: _write_to_a_row_or_a_product(e, y), (x,), (WEIGHTS,), backend="eager")
    return slope[1] @ WEIGHTS


@case(ways=("second_in_reverse eager",), half=32, layout="strided", is_refused=True)
def part_ravels_an_inner_operator_s_copy_of_a_strided_argument(x, y, n):
    for _ in y[1]:
        y.ravel()[:: len(y)] += x
    return x @ WEIGHTS


def _clear_evens(x, y):
    zeros, k = np.zeros(y.shape), -1
    while k + 1 < 2 and x[-3] < 0.913:
        k += 1
        x[::2] = y[REPEATS, 2] * zeros[0][len(y) :]
    zeros -= y[:, 2:3][:, :, None].mean(axis=2)


@case(ways=("forward native", "limited eager"))
def checkpoint_writes_to_its_own_array_after_an_inner_checkpoint_read_it(x, y, n):
    for _ in range(n, 1, -1):
        _clear_evens(x, y)
    return x @ WEIGHTS


@case(ways=("forward unoptimised", "gradient eager"), layout="read-only")
def assigns_a_read_only_argument_to_itself(x, y, n):
    if x[1] < 100:
        x[:] = x
    return x @ WEIGHTS
