"""Memory that runs out is a MemoryError, and memory that is no longer needed is given back."""

import platform

import pytest

from tests.environments.running import run_script

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs /proc and glibc")

PRELUDE = """
import ctypes, gc, resource
import numpy as np
import undertow as ut

def used(resident=True):
    gc.collect()
    with open("/proc/self/statm") as file:
        return int(file.read().split()[resident]) * resource.getpagesize()

def growth(work, warm_up, count):
    for i in range(warm_up):
        work(i)
    before = used()
    for i in range(warm_up, warm_up + count):
        work(i)
    return used() - before

def settle(x, steps):
    u = x.copy()
    for _ in range(steps):
        u = np.tanh(u) + 0.5 * x
    return u.sum()
"""

CAPPED = """
x = np.linspace(0.1, 1, 10_000)
gradient, thrifty = ut.grad(settle), ut.grad(settle, memory_limit=50_000_000)
gradient(x, 199)
wanted = gradient(x, 200)  # it has settled by then
cap = used(resident=False) + 300_000_000
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for _ in range(2):
    try:
        gradient(x, 6000)
    except MemoryError as error:
        print(error)
np.testing.assert_allclose(gradient(x, 200), wanted)
np.testing.assert_allclose(thrifty(x, 6000), wanted)
"""


def test_running_out_points_to_the_limit_that_cures_it(tmp_path):
    assert run_script(PRELUDE + CAPPED, tmp_path).count("memory_limit") == 2


CHECKPOINTS = """
def with_ends(x, steps):
    u = x
    for _ in range(steps):
        u = np.tanh(u) + 0.5 * x
        u[0] = 0.0
    return u.sum()

def snapshots(x, steps):
    u, kept = x, []
    for i in range(steps):
        u = np.tanh(u) + 0.5 * x
        if i % 1000 == 0:
            kept.append(u)
    return sum(v.sum() for v in kept)

x = np.linspace(0.1, 1, 10_000)
ut.grad(settle)(x, 2)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
ut.jit(snapshots, backend="native")(x, 3000)
for f in (settle, with_ends):
    ut.grad(f, memory_limit=20_000_000)(x, 3000)
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024)
"""


def test_only_the_arrays_that_reach_a_list_are_kept(tmp_path):
    assert int(run_script(PRELUDE + CHECKPOINTS, tmp_path)) < 60e6  # all of them take 240 MB


REPEATS = """
ctypes.CDLL(None).prctl(41, 1, 0, 0, 0)  # no huge pages, so that each new page is one fault
x, gradient = np.linspace(0.1, 1, 10_000), ut.grad(settle)
from undertow.engines.cpu import entry
entry.KEPT_BYTES = 100 << 20
gradient(x, 20), gradient(x, 21)
for steps in (700, 1250):
    for _ in range(3):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        gradient(x, steps)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


def test_a_tape_that_fits_the_workspace_gets_no_new_pages_on_the_third_call(tmp_path):
    faults = map(int, run_script(PRELUDE + REPEATS, tmp_path).split())
    assert max(faults) < 1000  # the tapes take 14,000 and 24,000 pages


CALLS = """
def picked(x, n):
    return np.sort(x)[n] * np.linalg.eigvalsh(np.outer(x, x))[-1], {"view": x[1:]}

x = np.linspace(0.1, 1, 20)
gradient, with_aux = ut.value_and_grad(settle), ut.grad(picked, has_aux=True)
def fails(i):
    try:
        with_aux(x, 20 + i % 2)
    except IndexError:
        pass

print(growth(lambda i: gradient(x, 3 + i % 2), 1000, 100_000))
print(growth(lambda i: with_aux(x, i % 2), 1000, 20_000))
print(growth(lambda i: ut.vjp(settle, x, 3)[1](1.0), 1000, 20_000))
print(growth(fails, 100, 500))
"""

CLOSURES = """
def once(i):
    data = np.full(10_000, i + 1.0)
    assert ut.grad(lambda x: np.sum(x * data) + i)(1.0) == data.sum()

print(growth(once, 100, 2000))
"""

# llvmlite itself loses 1.5 KB with each pass builder. That is too little to see in resident pages.
COMPILATIONS = """
class Heap(ctypes.Structure):
    _fields_ = [("words", ctypes.c_size_t * 10)]

heap = ctypes.CFUNCTYPE(Heap)(("mallinfo2", ctypes.CDLL(None)))
used = lambda: (gc.collect(), heap().words[7])[1]  # the bytes in use

def once(i):
    ut.runtime.dispatch._dispatcher.cache_clear()  # as when many other functions have been used
    assert ut.grad(lambda x: np.sum(np.sin(x)), backend="native")(np.zeros(3))[0] == 1

print(growth(once, 48, 160))
"""


@pytest.mark.parametrize(
    "script",
    [
        pytest.param(CALLS, id="calls", marks=pytest.mark.slow),
        pytest.param(CLOSURES, id="closures"),
        pytest.param(COMPILATIONS, id="compilations", marks=pytest.mark.slow),
    ],
)
def test_memory_stays_flat(script, tmp_path):
    grown = list(map(int, run_script(PRELUDE + script, tmp_path).split()))
    assert grown and max(grown) < 500_000
