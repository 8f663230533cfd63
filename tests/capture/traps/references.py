"""Arrays that are carried, swapped, viewed and overwritten."""

import numpy as np


def three_buffers_rotate(x, n):
    old, now, new = x.copy(), x * x, np.zeros(len(x))
    for _ in range(n):
        new[1:] = now[:-1] * old[1:]
        old, now, new = now, new, old
    return (old + 2 * now + 3 * new).sum()


def argument_takes_part_in_a_swap(x, n):
    a, b = x, np.ones(len(x))
    for _ in range(n):
        b[:] = a * a[::-1] * 0.5 + b
        a, b = b, a
    return a @ x


def fresh_on_some_paths(x, n):
    y = x
    for i in range(n):
        if x[i] > 1:
            y = y * x[i]
        y[i] = y[i] * y[i + 1]
    return x.sum() + 2 * y.sum()


def alias_made_by_a_branch(x, n):
    a, b = x * 2, x * x
    c = a if x[n] > 1 else b
    c[0] = c[1] * c[2]
    a[1] = 7.0
    return a @ b + c @ c


def two_names_merge(x, n):
    a, b = x * 1.0, x * 2.0
    for i in range(n):
        a[i] *= b[i + 1]
        b = a
    return a @ b


def previous_is_the_same_buffer(x, n):
    u, previous = x.copy(), x
    for _ in range(n):
        previous = u
        u *= x
    return u @ previous


def previous_is_an_older_buffer(x, n):
    u, previous = x.copy(), np.zeros(len(x))
    for i in range(n):
        previous[i] += u[0]
        previous = u
        u = np.sin(u) * x
    return u @ previous


def shrinking_view(x, n):
    rest = x
    for _ in range(n):
        rest[1:] *= rest[0]
        rest = rest[1:]
    return rest.sum() * x[1]


def flipping_view(x, n):
    v = x
    for _ in range(n):
        v[0] *= v[1]
        v = v[::-1]
    return v[0] * x.sum()


def carried_transpose(x, n):
    m = np.outer(x[:3], x[3:6])
    for _ in range(n):
        m[0] *= x[:3]
        m = m.T
    return m.ravel() @ np.arange(9.0)


def growing_array(x, n):
    y = x[:1]
    for i in range(n):
        y = np.concatenate([y * x[i], x[:2]])
    return y @ y


def view_escapes_its_trip(x, n):
    kept = x[:2]
    for i in range(n):
        buffer = np.zeros(4)
        buffer[:2] = kept * x[i]
        buffer[2:] = buffer[:2] ** 2
        kept = buffer[1:3]
    return kept.sum()


def buffer_is_zero_on_each_trip(x, n):
    total = 0.0
    for i in range(n):
        buffer = np.zeros(len(x))
        buffer[i] += x[i]
        buffer[0] += x[1]
        total += buffer @ buffer
    return total


def invariant_expression_is_written(x, n):
    total = 0.0
    for i in range(n):
        y = x * 2
        y[i] = y[i + 1] ** 2
        total += y @ y
    return total


def same_expression_around_a_write(x, n):
    a = np.sin(x)
    x[n] *= x[0]
    return a @ np.sin(x)


def equal_expressions_are_separate_buffers(x, n):
    a, b = x * x, x * x
    a[n] = 0.0
    return a.sum() + 3 * b.sum()


def scalar_read_is_a_copy(x, n):
    first, window = x[0], x[:1]
    x[0] = x[n] ** 2
    return first * window[0]


def overlapping_updates(x, n):
    for _ in range(n):
        x[1:] += 0.3 * x[:-1]
        x[:] = x[::-1]
        x[:-2] *= x[2:] / 2
    return x @ np.arange(len(x))


def scaled_by_its_own_element(x, n):
    x /= x[n]
    x -= x[:1] * 0.5
    x *= x[1:2]
    return x @ x


def plus_its_own_transpose(x, n):
    m = np.outer(x, x**2)
    m += m.T
    m[:] = m @ m / 50
    return m[n, 1] * m[1, 2]


def product_written_over_its_operand(x, n):
    m = np.outer(x, x[::-1]) / 6
    for _ in range(n):
        np.matmul(m, x, out=x)
    return x.sum()


def rows_swap_through_views(x, n):
    m = np.outer(x, x)
    m[0], m[n] = m[n], m[0]
    m[[1, 2]] = m[[2, 1]]
    return (m @ x) @ np.arange(len(x))


def rows_are_views(x, n):
    m = np.outer(x, x)
    above = m[-1]
    for row in m[:n]:
        row *= above
        above = row
    return m.sum()


def duplicate_indices(x, n):
    where = np.array([0, n, n, 1])
    x[where] *= x[2:6]
    np.add.at(x, where, x[:4] ** 2)
    return x @ x


def indices_change_after_use(x, n):
    where, total = np.arange(3), 0.0
    for _ in range(n):
        total += x[where].prod()
        where += 1
        where %= len(x)
    return total


def mask_changes_after_use(x, n):
    mask = x > 1
    for i in range(n):
        x[mask] = x[mask] ** 2 / 2
        mask[i] = not mask[i]
    return x.sum()


def index_array_indexes_itself(x, n):
    order = np.argsort(x)
    order[:] = order[order]
    return x[order] @ np.arange(len(x)) * x[n]


def passive_buffer_is_overwritten(x, n):
    weights, total = np.ones(len(x)), 0.0
    for i in range(n):
        total += weights @ x**2
        weights[i] += 2.0
    return total


def window_clips(x, n):
    return sum((x[i : i + n] ** 2).sum() + x[i - 2 : i].sum() for i in range(len(x)))


def minus_zero_in_a_slice(x, n):
    return (x[-n:] ** 2).sum() + 3 * x[:-n].sum()


def length_one_broadcasts(x, n):
    return (x[: 1 + 2 * (n > 2)] * x[3:6]).sum()


def lengths_disagree(x, n):
    return (x[:n] * x[3:6]).sum()


def identity_of_carried_arrays(x, n):
    a, b = x, x * x
    for _ in range(n):
        a, b = b, a
    return a.sum() * (2.0 if a is x else 3.0)


def asarray_does_not_copy(x, n):
    np.asarray(x)[0] *= x[1]
    np.array(x)[1] = 0.0
    x.astype(float)[2] = 0.0
    x.astype(float, copy=False)[3] *= x[n]
    (+x)[4] = 0.0
    return x @ x


def reshape_is_a_view_if_it_can_be(x, n):
    m = np.outer(x[:2], x[2:5])
    m.reshape(-1)[n] *= x[0]
    m.T.ravel()[1] = 0.0
    m.flatten()[2] = 0.0
    return (m * m).sum()


def layout_follows_the_operand(x, n):
    m = np.outer(x[:2], x[2:5]).T * 2
    m.ravel()[n] = 0.0
    m.T.ravel()[1] = 0.0
    return (m * m).sum()


def zero_dimensional_accumulator(x, n):
    total = np.zeros(())
    alias = total
    for i in range(n):
        total += x[i] ** 2
    return alias * x[0]


def scalar_becomes_an_array(x, n):
    total = 0
    for i in range(n):
        total += x * x[i]
    return np.sum(total * x)


def stores_into_integers_truncate(x, n):
    counts = np.zeros(len(x), int)
    for i in range(n):
        counts[i] = 3 * x[i]
    return counts @ x**2


def empty_selection(x, n):
    chosen = x[x > 0.9 + 0.2 * n]
    return (chosen**2).sum() + len(chosen) * x[0]


def maximum_of_nothing(x, n):
    return x[:n].max() ** 2


def write_to_a_broadcast(x, n):
    wide = np.broadcast_to(x, (2, len(x)))
    x[0] *= x[1]
    if n == 2:
        wide[0, 0] = 1.0
    return (wide**2).sum()
