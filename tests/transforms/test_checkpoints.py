"""`checkpoint` and `memory_limit` change what is saved, and nothing else."""

import numpy as np
import pytest

import undertow as ut
from tests.support import check, numbers
from undertow.capture.program import Goal
from undertow.runtime.dispatch import Dispatcher, Options
from undertow.runtime.outcomes import replay
from undertow.transforms import pipeline
from undertow.transforms.autodiff import budget
from undertow.transforms.autodiff.memory_use import saved_bytes


def step(u, k):
    u[1:-1] += k * (u[2:] - 2 * u[1:-1] + u[:-2]) * (1 + 0.1 * u[1:-1] ** 2)


def in_place(u, k, n):
    for _ in range(n):
        step(u, k)
    return u @ u


def by_value(u, k, n):
    for i in range(n):
        u = u + 0.01 * k * np.sin(u * i / n)
    return u @ u


def swapping_until_done(u, k, n):
    a, b, t = u.copy(), np.zeros_like(u), 0.5
    while t < n:
        b[1:] = a[1:] + 0.1 * k * np.sin(a[:-1])
        a, b, t = b, a, t + 1
    u[:] = a
    return a @ b


def nested_with_a_break(u, k, n):
    for _ in range(2):
        for i in range(2 * n):
            step(u, k)
            if i + u[0] > n:
                break
        u *= np.cos(u.mean())
    return u @ u


@pytest.mark.parametrize("backend", ["native", "eager"])
@pytest.mark.parametrize("f", [in_place, by_value, swapping_until_done, nested_with_a_break])
def test_a_limit_keeps_the_gradient_and_the_effects(f, backend):
    plain, limited = numbers(100), numbers(100)
    value, (du, dk) = ut.value_and_grad(f, (0, 1), backend="eager")(plain, 0.1, 503)
    found = ut.value_and_grad(f, (0, 1), backend=backend, memory_limit=60_000)(limited, 0.1, 503)
    np.testing.assert_allclose([found[0], found[1][1], *found[1][0]], [value, dk, *du], 1e-9, 1e-11)
    np.testing.assert_allclose(limited, plain)


def starts_from_its_input(u, k, n):
    current, buffer = u, np.zeros(len(u))
    for _ in range(n):
        buffer[:] = current + 0.01 * k * np.sin(current)
        current = buffer
    return current @ current


def test_a_limit_does_not_write_to_an_input_that_is_only_read(backend, tmp_path):
    np.save(tmp_path / "u.npy", numbers(100))
    u = np.asarray(np.load(tmp_path / "u.npy", mmap_mode="r"))
    limited = ut.grad(starts_from_its_input, backend=backend, memory_limit=60_000)
    expected = ut.grad(starts_from_its_input, backend="eager")(numbers(100), 0.1, 503)
    np.testing.assert_allclose(limited(u, 0.1, 503), expected, 1e-9)


def ends_on_a_row(u, k, n):
    current, buffer = u[0], np.zeros(u.shape[1])
    for i in range(n):
        buffer[:] = 0.5 * buffer + k * np.sin(current)
        current = buffer if i % 3 else u[1]
    return buffer @ buffer, current


def test_a_limit_leaves_a_returned_view_on_its_read_only_input(backend, tmp_path):
    np.save(tmp_path / "u.npy", numbers(200).reshape(2, 100))
    u = np.asarray(np.load(tmp_path / "u.npy", mmap_mode="r"))
    limited = ut.grad(ends_on_a_row, has_aux=True, backend=backend, memory_limit=60_000)
    gradient, row = limited(u, 0.1, 502)
    expected, _ = ut.grad(ends_on_a_row, has_aux=True, backend="eager")(u.copy(), 0.1, 502)
    np.testing.assert_allclose(gradient, expected, 1e-9)
    assert np.shares_memory(row, u[1])


def reads_an_item(u, k, n, first):
    buffer, items = np.zeros(len(u)), [first(u)]
    while len(items) < 20 * k:
        items.append(buffer)
    current = items[int(k > 1)]
    for _ in range(n):
        buffer[:] = 0.5 * buffer + k * np.sin(current)
    return buffer @ buffer


def test_a_limit_refuses_an_item_that_may_be_an_input_and_takes_its_copy(backend):
    u, limited = numbers(100), ut.grad(reads_an_item, backend=backend, memory_limit=60_000)
    with pytest.raises(ut.UnsupportedError, match=r"(?s)item of a list.*put a copy"):
        limited(u, 0.1, 503, np.asarray)
    # By now the buffer is at its fixed point, 2 k sin(u).
    np.testing.assert_allclose(limited(u, 0.1, 503, np.copy), 0.04 * np.sin(2 * u), 1e-9)


def grow_until_large(u, k, n):
    total = 0.0
    for _ in range(n):
        total += u.sum() * k
        if total > 0.7 * n * k * u.sum():
            break
    return total * np.sin(u).sum()


def norm_of_a_gradient(u, k, n):
    return (ut.grad(grow_until_large)(u, k, n) ** 2).sum()


def test_a_split_loop_still_tells_an_inner_derivative_how_many_trips_it_made(backend, monkeypatch):
    expected = ut.grad(norm_of_a_gradient, backend="eager")(numbers(5) ** 2, 0.1, 50)

    def split_all(self, block, limit, guess):
        self.plans.update({op: [4, 3] for op in budget._outermost_loops(block)})

    monkeypatch.setattr(budget.SplitLoops, "plan", split_all)
    limited = ut.grad(norm_of_a_gradient, backend=backend, memory_limit=60_000)
    np.testing.assert_allclose(limited(numbers(5) ** 2, 0.1, 50), expected, 1e-9)


def test_what_is_saved_stays_under_the_limit():
    def kept(limit):
        dispatcher = Dispatcher(Options(Goal(0, needs_scalar=True), "eager", memory_limit=limit))
        args = numbers(100), 0.1, 900
        outcome = dispatcher.call(pipeline.value, in_place, args, {}, keep_inputs=True)
        return replay(outcome, saved_bytes, ())[0]

    assert kept(None) > 700_000 > 100_000 > kept(100_000) > 0


def test_an_impossible_limit_is_refused():
    with pytest.raises(ut.UnsupportedError, match=r"(?s)within 1,000 bytes.*raise memory_limit"):
        ut.grad(in_place, memory_limit=1000)(numbers(100), 0.1, 900)
    with pytest.raises(ValueError, match="positive"):
        ut.grad(in_place, memory_limit=0)


def stretch(u):
    for _ in range(10):
        step(u, 0.1)
    return np.sin(u), u.sum()


def stretches(u, advance):
    total = 0.0
    for _ in range(5):
        a, s = advance(u)
        total += a.sum() * s
    return total


@pytest.mark.parametrize("backend", ["native", "eager"])
def test_checkpoint_keeps_derivatives_and_effects(backend):
    check(stretches, numbers(6), ut.checkpoint(stretch), backend=backend)


def test_checkpoint_saves_less_and_can_be_differentiated_twice():
    u, marked = numbers(50), ut.checkpoint(stretch)
    plain, less = (ut.explain(stretches, u.copy(), f).saved_bytes for f in (stretch, marked))
    assert less < plain / 4
    products = [ut.hvp(stretches, (u.copy(), f), (u, None))[0] for f in (stretch, marked)]
    np.testing.assert_allclose(*products, rtol=1e-9)


def with_a_detector(u, k, n):
    readings, energies = [], []
    for _ in range(n):
        step(u, k)
        readings.append(u[10:13].copy())
        energies.append(u @ u)
    return np.sum(np.array(readings) ** 2) + np.std(energies)


def reads_its_history(u, k, n):
    history = [u[:2]]
    for i in range(n):
        u = u + 0.01 * k * np.sin(u * history[-1][0] + history[i // 2][1] / len(history))
        if u[0] > 0:
            history.append(u[i % 3 :][:2] * 1.0)
    return sum(x.sum() * j for j, x in enumerate(history))


def with_several_shots(u, k, n):
    total = 0.0
    for shot in range(3):
        v, frames = u * (1 + shot) / 3, []
        for _ in range(n):
            v = v + 0.01 * k * np.sin(v)
            frames.append(v.reshape(10, 10))
        total += np.sum(np.array(frames)[:, 0] ** 2)
    return total


@pytest.mark.parametrize(
    ("f", "backend"),
    [
        (with_a_detector, "native"),
        (with_a_detector, "eager"),
        (reads_its_history, "native"),
        (with_several_shots, "native"),
    ],
)
def test_a_limit_on_a_loop_that_appends(f, backend):
    value, (du, dk) = ut.value_and_grad(f, (0, 1), backend="eager")(numbers(100), 0.1, 503)
    found = ut.value_and_grad(f, (0, 1), backend=backend, memory_limit=90_000)(
        numbers(100), 0.1, 503
    )
    np.testing.assert_allclose([found[0], found[1][1], *found[1][0]], [value, dk, *du], 1e-9, 1e-9)


def appends_what_it_then_changes(u, k, n):
    views = []
    for _ in range(n):
        step(u, k)
        views.append(u[:3])
    return np.sum(np.array(views) ** 2)


def test_a_limit_refuses_items_that_change_later():
    with pytest.raises(ut.UnsupportedError, match="list"):
        ut.grad(appends_what_it_then_changes, memory_limit=60_000)(numbers(100), 0.1, 503)


def record(u, readings):
    for _ in range(30):
        step(u, 0.1)
        readings.append(np.sin(u[1:3]))


def recorded_stretches(u, advance):
    readings = []
    for _ in range(20):
        advance(u, readings)
    return np.sum(np.array(readings) ** 2)


def test_checkpoint_of_a_function_that_appends():
    u, marked = numbers(50), ut.checkpoint(record)
    check(recorded_stretches, u, marked, backend="native", modes=["reverse", "second"])
    plain, less = (
        ut.explain(recorded_stretches, u.copy(), f).saved_bytes for f in (record, marked)
    )
    assert less < plain / 4
