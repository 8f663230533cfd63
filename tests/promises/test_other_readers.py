"""A work array is not read behind undertow's back, and a refusal is never lost."""

import array
import contextlib
import ctypes
import ctypes.util
import multiprocessing
import queue
import struct
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import numpy as np
import pytest
import scipy.special
import torch
from numpy.testing import assert_allclose

import undertow as ut
from tests.support import concretely, numbers

X = numbers(3)
WORK = np.zeros(3)
DOUBLES = ctypes.POINTER(ctypes.c_double)
libm = ctypes.CDLL(ctypes.util.find_library("m") or "ucrtbase")
libm.cbrt.argtypes, libm.cbrt.restype = [ctypes.c_double], ctypes.c_double


def copied_by_c(address):
    out = np.zeros(3)
    ctypes.memmove(out.ctypes.data, address, 24)
    return out.sum()


VIEWS = {  # what is made of a buffer before it is filled, and how that is read afterwards
    "address": (lambda a: a.ctypes.data, copied_by_c),
    "interface": (lambda a: a.__array_interface__["data"][0], copied_by_c),
    "string_at": (lambda a: a.ctypes.data, lambda p: np.frombuffer(ctypes.string_at(p, 8))[0]),
    "from_address": (lambda a: a.ctypes.data, lambda p: ctypes.c_double.from_address(p).value),
    "pointer": (lambda a: a.ctypes.data_as(DOUBLES), lambda p: p[1]),
    "contents": (lambda a: a.ctypes.data_as(DOUBLES), lambda p: p.contents.value),
    "ctypes array": (np.ctypeslib.as_ctypes, sum),
    "list of it": (np.ctypeslib.as_ctypes, lambda c: list(c)[1]),
    "array of it": (np.ctypeslib.as_ctypes, lambda c: np.array(c).sum()),
    "memoryview": (lambda a: a.data, lambda m: m.tolist()[0]),
    "unpacked": (memoryview, lambda m: struct.unpack_from("d", m)[0]),
    "tensor": (torch.from_numpy, lambda t: t.sum().item()),
    "tensor's item": (torch.from_numpy, lambda t: float(t[0])),
    "tensor's product": (torch.from_numpy, lambda t: float((2 * t)[0])),
    "tensor's function": (torch.from_numpy, lambda t: float(torch.linalg.norm(t))),
}


@pytest.mark.parametrize("is_older", [True, False], ids=["made before", "made inside"])
@pytest.mark.parametrize("name", VIEWS)
def test_a_second_view_of_a_filled_array_is_refused(name, is_older):
    make, read = VIEWS[name]
    older = np.zeros(3)
    view = make(older)

    def f(x):
        buffer = older if is_older else np.zeros(3)
        held = view if is_older else make(buffer)
        buffer[:] = x * x
        return read(held) + x[0]

    with pytest.raises(ut.UnsupportedError, match="was given differentiated values"):
        ut.grad(concretely(f))(X)


def test_the_buffer_under_a_filled_array_is_refused():
    raw = array.array("d", [0.0] * 3)
    buffer = np.frombuffer(raw)

    def f(x):
        buffer[:] = x
        return raw[0] * x[1]

    with pytest.raises(ut.UnsupportedError, match="was given differentiated values"):
        ut.grad(f)(X)


def test_a_pointer_is_refused_on_a_path_that_was_compiled_and_not_yet_taken():
    given, out = np.zeros(3), np.zeros(3)
    addresses = out.ctypes.data, given.ctypes.data

    def f(x):
        if x[0] > 0:
            given[:] = x
        ctypes.memmove(*addresses, 24)
        return out.sum() + x[0]

    gradient = ut.grad(f, backend="eager")
    for _ in range(3):
        assert_allclose(gradient(-X), [1, 0, 0])
    with pytest.raises(ut.UnsupportedError, match="may hold a pointer"):
        gradient(X)


def test_c_may_be_called_beside_arrays_that_it_cannot_know():
    table = torch.ones(3)

    def f(x):
        buffer, other = np.zeros(3), 2 * np.ones(3)
        buffer[:], other[:] = x * x, x
        scale = libm.cbrt(8.0)
        WORK[:] = buffer + other
        return scale * WORK.sum() * table.sum().item()

    assert_allclose(ut.grad(concretely(f))(X), 6 * (2 * X + 1))


def test_a_call_of_c_that_is_declared_constant_is_allowed():
    def f(x):
        WORK[:] = x * x
        return libm.cbrt(8.0) * WORK.sum()

    with ut.rules.Registry():
        ut.rules.nondifferentiable(libm.cbrt)
        assert_allclose(ut.grad(f)(X), 4 * X)


def test_a_library_reads_its_own_work_array(tmp_path, monkeypatch):
    source = "state = np.zeros(3)\ndef total():\n    return state.sum()\n"
    (path := tmp_path / "library.py").write_text(source)
    monkeypatch.setattr(ut.errors, "_INSTALLED", (*ut.errors._INSTALLED, str(tmp_path)))
    monkeypatch.setitem(sys.modules, "library", library := types.ModuleType("library"))
    library.np = np
    exec(compile(source, str(path), "exec"), vars(library))

    def f(x):
        library.state[:] = x * x
        return library.total()

    assert_allclose(ut.grad(concretely(f))(X), 2 * X)


def run_in_a_thread(work):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


def run_in_an_executor(work):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(work)


def run_in_a_pool(work):
    with ThreadPool(1) as pool:
        pool.apply_async(work).wait(30)


def run_in_a_process(work):
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    process.join()


RUNNERS = [run_in_a_thread, run_in_an_executor, run_in_a_pool]
RUNNERS += [run_in_a_process] if sys.platform == "linux" else []


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("run", RUNNERS)
@pytest.mark.parametrize("reads_a_global", [False, True])
def test_work_elsewhere_is_refused(run, reads_a_global):
    def f(x):
        out = [0.0]

        def by_closure():
            out[0] = x[0] ** 2

        def by_global():
            out[0] = WORK.sum()

        if reads_a_global:
            WORK[:] = x
        run(by_global if reads_a_global else by_closure)
        return out[0] + x[0]

    with pytest.raises(ut.UnsupportedError, match=r"another (thread|process)"):
        ut.grad(f)(X)


@pytest.mark.parametrize("run", RUNNERS[:3])
def test_other_work_may_go_to_a_thread(run):
    def f(x):
        out = []
        WORK[:] = x * x
        run(lambda: out.append(np.sqrt(4.0)))
        return out[0] * WORK.sum()

    assert_allclose(ut.grad(f)(X), 4 * X)


@pytest.mark.parametrize("is_sent", [True, False], ids=["by the queue", "by a global"])
def test_a_worker_that_was_already_waiting_is_refused(is_sent):
    jobs, answers = queue.Queue(), queue.Queue()

    def sums_the_job():
        answers.put(np.sum(jobs.get()))

    def sums_a_global():
        jobs.get()
        answers.put(WORK.sum())

    def f(x):
        buffer = np.zeros(3) if is_sent else WORK
        job = [buffer] if is_sent else 0
        buffer[:] = x
        jobs.put(job)
        return answers.get() * x[0]

    worker = threading.Thread(target=sums_the_job if is_sent else sums_a_global)
    worker.start()
    try:
        with pytest.raises(ut.UnsupportedError, match="another thread"):
            ut.grad(f)(X)
    finally:
        jobs.put(0)
        worker.join()


SWALLOWING = {
    "finally": "try:\n  r = ATTEMPT\n finally:\n  return r + x",
    "continue": "for _ in 'a':\n  try:\n   r = ATTEMPT\n  finally:\n   continue",
    "bare": "try:\n  r = ATTEMPT\n except:\n  pass",
    "BaseException": "try:\n  r = ATTEMPT\n except BaseException:\n  pass",
    "group": "try:\n  r = ATTEMPT\n except* BaseException:\n  pass",
    "suppress": "with contextlib.suppress(BaseException):\n  r = ATTEMPT",
    "stack": "with contextlib.ExitStack() as s:\n  s.push(lambda *_: True)\n  r = ATTEMPT",
    "replaced": "try:\n  try:\n   r = ATTEMPT\n  finally:\n   int('a' if r == 0 else 0)\n"
    " except ValueError:\n  pass",
}


def defined(body, attempt, has_source, tmp_path):
    source = f"def f(x):\n r = 0.0\n {body.replace('ATTEMPT', attempt)}\n return r + x\n"
    path = tmp_path / f"model{len(attempt)}.py"
    if has_source:
        path.write_text(source)
    module = {"contextlib": contextlib, "special": scipy.special, "np": np}
    exec(compile(source, str(path), "exec"), module)
    return module["f"]


@pytest.mark.filterwarnings("ignore:undertow cannot find the source")
@pytest.mark.parametrize("has_source", [True, False], ids=["file", "no source"])
@pytest.mark.parametrize("name", SWALLOWING)
def test_a_handler_hides_nothing(name, has_source, tmp_path):
    refused = defined(SWALLOWING[name], "special.modstruve(0, x)", has_source, tmp_path)
    with pytest.raises(ut.UnsupportedError, match="modstruve"):
        ut.grad(refused, backend="eager")(0.3)
    traced = defined(SWALLOWING[name], "x * round(x, 1)", has_source, tmp_path)
    assert ut.grad(traced, backend="eager")(0.31) == pytest.approx(1.3)


def test_a_raise_that_finally_discards_is_taken_only_when_it_is_reached():
    def inner(x):
        if x < 0:
            raise ValueError
        return 3 * x

    def f(x):
        r = 0.0
        try:
            r = inner(x)
        finally:
            return r + x  # noqa: B012

    gradient = ut.grad(f, backend="eager")
    assert [gradient(1.0), gradient(-1.0)] == [4, 1]
