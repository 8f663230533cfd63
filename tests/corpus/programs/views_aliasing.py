"""Views, unusual layouts and arguments that share memory (see the rules in __init__.py)."""

import numpy as np

from tests.corpus.programs import normal, positive, program, size


@program(lambda rng: (normal(rng, size(rng)),))
def shift_in_place(x):
    y = np.sin(x)
    y[1:] = y[:-1]
    y[:-2] += y[2:]
    y[:] = y[::-1]
    return y @ x


@program(lambda rng: (normal(rng, 3, 3),))
def adds_own_transpose(A):
    A += A.T
    A *= A[0]
    return np.sum(np.sin(A))


@program(lambda rng: (normal(rng, 4, 5),))
def view_of_a_view(a):
    b = a * 1.0
    inner = b[1:, ::2]
    column = inner.T[1]
    column[::-1][:2] *= a[0, :2]
    b[2] += 1.0
    return np.sum(b**2) + column.prod()


@program(lambda rng: (normal(rng, 6), positive(rng)), (0, 1))
def state_vector_split(y, dt):
    q, p = y[:3], y[3:]
    for _ in range(3):
        p -= 0.1 * dt * np.sin(q)
        q += 0.1 * dt * p
    return y @ y


@program(lambda rng: (positive(rng, 3, 4),))
def rows_changed_while_iterating(table):
    t = table.copy()
    for row in t:
        row /= row.sum()
    return -np.sum(t * np.log(t))


@program(lambda rng: (normal(rng, 2, 3),))
def ravel_is_a_view_flatten_is_not(a):
    b = np.exp(a)
    b.ravel()[0] *= a[1, 1]
    b.flatten()[1] = 100.0
    b.T.reshape(-1)[2] = 100.0
    b.reshape(3, 2)[2] **= 2
    return np.sum(b * a)


@program(lambda rng: (normal(rng, 4),))
def asarray_does_not_copy(x):
    same = np.asarray(x, dtype=float)
    other = np.array(x)
    same[0] = x[1] * x[2]
    other[3] = 0.0
    return np.sum(x * other)


@program(lambda rng: (np.asfortranarray(normal(rng, 3, 4)), normal(rng, 4, 3).T), (0, 1))
def fortran_order_inputs(a, b):
    a[:, 1] *= b[:, 2]
    return np.sum(a.ravel() * np.arange(12)) + a.ravel(order="F") @ b.reshape(-1)


@program(lambda rng: (normal(rng, 10)[::-2], normal(rng, 5, 3)[:, 1]), (0, 1))
def strided_inputs(x, y):
    x[1:] += y[:-1] ** 2
    return np.cumsum(x) @ y


LAYOUT = 0


def _any_layout(rng):
    a = normal(rng, 6, 6)
    return ([a[:3, :3].copy(), a[:3, :3].copy("F"), a[::-2, ::2]][LAYOUT],)


@program(_any_layout, before=lambda call: globals().update(LAYOUT=call))
def layout_differs_between_calls(a):
    return np.sum(np.tril(a) @ a) + a[0, 2] ** 3


@program(lambda rng: (normal(rng, 4),) * 2, (0, 1))
def same_array_twice_read(x, y):
    return np.sum(x**2 * np.sin(y))


@program(lambda rng: (normal(rng, 4),) * 2)
def start_point_is_also_the_anchor(x, anchor):
    return np.sum((x - 0.5 * anchor) ** 2)


@program(lambda rng: (normal(rng, 4),) * 2, (0, 1), shared=True)
def same_array_twice_written(x, y):
    x *= y
    x[0] += 1.0
    return np.sum(np.sin(y))


def _overlapping(rng):
    base = normal(rng, 6)
    return base[:4], base[2:]


@program(_overlapping, (0, 1), shared=True)
def overlapping_views_written(left, right):
    for i in range(4):
        right[i] += 0.5 * left[i] ** 2
    return left @ right


@program(lambda rng: (np.broadcast_to(normal(rng, 3), (2, 3)),))
def read_only_broadcast_input(a):
    return np.sum(np.cumsum(a, axis=0) ** 2)
