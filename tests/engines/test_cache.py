"""Machine code on disk, and its life in a process."""

import ctypes
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import undertow
from undertow.engines.cpu import cache, jit

SCRIPT = """
import sys
import numpy as np
import undertow as ut
from undertow.engines.cpu import jit

parsed, parse = [], jit.parse
jit.parse = lambda text: parsed.append(text) or parse(text)

def f(x):
    for _ in range(3):
        x = np.sin(x @ x)
    return x.sum()

gradient = ut.grad(f, backend="native")
print(gradient(np.eye(20) / 2).sum(), len(parsed))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("UNDERTOW_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def is_kept(recipe):
    return cache.fetch(recipe, lambda: b"rebuilt") != b"rebuilt"


def start(tmp_path, source):
    script = tmp_path / "script.py"
    if not script.exists():
        script.write_text(source)
    environment = {**os.environ, "PYTHONPATH": str(Path(undertow.__file__).parents[1])}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, script], env=environment, text=True, **pipes)


def output(process):
    printed, complaints = process.communicate(timeout=120)
    assert (process.returncode, complaints) == (0, "")
    return printed.split()


def call(library):
    return ctypes.CFUNCTYPE(ctypes.c_int64)(library["f"])()


def test_each_recipe_has_its_own_entry():
    assert cache.fetch(b"a", lambda: b"first") == b"first"
    assert cache.fetch(b"b", lambda: b"second") == b"second"
    assert cache.fetch(b"a", lambda: b"third") == b"first"


def test_off_keeps_nothing(monkeypatch, tmp_path):
    monkeypatch.setenv("UNDERTOW_CACHE", "off")
    monkeypatch.chdir(tmp_path)
    cache.fetch(b"a", lambda: b"code")
    assert not is_kept(b"a")
    assert not entries(tmp_path)


def test_the_default_folder_is_the_users_own(monkeypatch, tmp_path):
    monkeypatch.delenv("UNDERTOW_CACHE")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    cache.fetch(b"a", lambda: b"code")
    (entry,) = entries(tmp_path)
    assert entry.parents[1].name == "undertow"
    assert entry.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"],
    ids=["emptied", "truncated", "changed"],
)
def test_a_damaged_entry_is_replaced(folder, damage):
    cache.fetch(b"a", lambda: b"code")
    (entry,) = entries(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.fetch(b"a", lambda: b"again") == b"again"
    assert is_kept(b"a")


def test_an_entry_under_the_wrong_name_is_ignored(folder):
    cache.fetch(b"a", lambda: b"first")
    cache.fetch(b"b", lambda: b"second")
    one, other = entries(folder)
    one.write_bytes(other.read_bytes())
    assert is_kept(b"a") != is_kept(b"b")


def test_another_users_entry_is_ignored(monkeypatch):
    cache.fetch(b"a", lambda: b"code")
    monkeypatch.setattr(os, "geteuid", lambda user=os.geteuid(): user + 1)  # noqa: B008
    assert not is_kept(b"a")


def test_a_folder_that_cannot_be_made_is_harmless(folder):
    folder.write_text("a file is in the way")
    assert cache.fetch(b"a", lambda: b"code") == b"code"


def test_a_read_only_folder_is_still_read(monkeypatch, folder):
    def refuse(*args, **kwargs):
        raise PermissionError  # permission bits would not stop the superuser

    cache.fetch(b"a", lambda: b"code")
    for name in ("open", "utime", "mkdir"):
        monkeypatch.setattr(os, name, refuse)
    assert is_kept(b"a")
    assert cache.fetch(b"b", lambda: b"new") == b"new"
    assert len(entries(folder)) == 1


def test_the_size_is_bounded(monkeypatch, folder):
    monkeypatch.setattr(cache, "MOST_BYTES", 2**20)
    for number in range(400):
        cache.fetch(b"%d" % number, lambda: bytes(10_000))
    cache.fetch(b"too large", lambda: bytes(2**21))
    assert 2**19 < sum(entry.stat().st_size for entry in entries(folder)) <= 2**20


def test_only_the_longest_unused_entry_is_dropped(monkeypatch, folder):
    monkeypatch.setattr(cache, "_SHELVES", 1)
    monkeypatch.setattr(cache, "MOST_BYTES", 25_000)
    cache.fetch(b"used", lambda: bytes(10_000))
    cache.fetch(b"unused", lambda: bytes(10_000))
    foreign = entries(folder)[0].with_name("notes.txt")
    foreign.write_bytes(bytes(30_000))
    for entry in entries(folder):
        os.utime(entry, (0, 0))
    assert is_kept(b"used")
    cache.fetch(b"new", lambda: bytes(10_000))
    assert is_kept(b"used") and is_kept(b"new") and foreign.exists()
    assert not is_kept(b"unused")


def test_another_toolchain_compiles_again(monkeypatch, folder):
    text = "define i64 @f() { ret i64 7 }"
    jit.load(text, {}, ["f"])
    before = len(entries(folder))
    monkeypatch.setattr(jit, "toolchain", jit.toolchain.__wrapped__)
    jit.load(text, {}, ["f"])
    assert len(entries(folder)) == before
    monkeypatch.setattr(jit.binding, "get_host_cpu_name", lambda: "another")
    jit.load(text, {}, ["f"])
    monkeypatch.setattr(jit.llvmlite, "__version__", "another")
    jit.load(text, {}, ["f"])
    assert len(entries(folder)) == before + 2


def test_addresses_are_bound_when_an_entry_is_loaded():
    text = "@x = external global i64\ndefine i64 @f() { %x = load i64, ptr @x\nret i64 %x }"
    numbers = [ctypes.c_int64(3), ctypes.c_int64(4)]
    libraries = [jit.load(text, {"x": partial(ctypes.addressof, x)}, ["f"]) for x in numbers]
    assert [call(library) for library in libraries] == [3, 4]


def test_processes_share_what_they_compile(tmp_path, folder):
    together = [start(tmp_path, SCRIPT) for _ in range(2)]
    (first, compiled), (second, also_compiled) = map(output, together)
    assert int(compiled) + int(also_compiled) >= 2
    assert output(start(tmp_path, SCRIPT)) == [first, "0"]
    assert first == second
    assert {entry.suffix for entry in entries(folder)} == {".code"}


def test_a_forked_child_runs_old_code_and_compiles_new(tmp_path):
    forking = """
import os, signal, threading, time, warnings
from llvmlite.binding import ffi

def call_llvm():
    with ffi.lib._lock:
        is_inside.set()
        time.sleep(0.2)

warnings.simplefilter("ignore", DeprecationWarning)  # about forking beside a thread
is_inside = threading.Event()
threading.Thread(target=call_llvm).start()
is_inside.wait()
sys.stdout.flush()
if os.fork() == 0:
    signal.alarm(60)  # ends a deadlock
    print(gradient(np.eye(20) / 2).sum(), ut.grad(lambda x: x * x, backend="native")(3.0))
else:
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    before, _, after, new = output(start(tmp_path, SCRIPT + forking))
    assert (after, new) == (before, "6.0")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_code_is_unmapped_with_its_last_reference():
    def is_executable(address):
        for line in Path("/proc/self/maps").read_text().splitlines():
            span, permissions = line.split()[:2]
            if address in range(*(int(end, 16) for end in span.split("-"))):
                return "x" in permissions
        return False

    library = jit.load("define i64 @f() { ret i64 7 }", {}, ["f"])
    address = library["f"]
    assert is_executable(address)
    del library
    assert not is_executable(address)


MODEL = """
import os
import numpy as np
import undertow as ut
from undertow.runtime.executable import Executable

lowered, lower = [], Executable.lower
Executable.lower = lambda *args: lowered.append(args) or lower(*args)
CHANGE = os.environ["CHANGE"]
TABLE = np.linspace(0, 1, 900) + (CHANGE == "table")
POWER = 3 if CHANGE == "constant" else 2

def halve(x):
    return x if x < 1 else halve(x / 2)

def f(x, k):
    return halve(x[k]) + np.sum(np.sin(x) ** POWER) * TABLE.sum() + np.sum(abs(x) ** 2)

gradient, x = ut.grad(f), np.array([0.0, 9.0])
found = gradient(x, np.array(1))
expected = POWER * np.sin(x) ** (POWER - 1) * np.cos(x) * TABLE.sum() + 2 * x + [0, 1 / 16]
count = len(lowered)
try:
    gradient(x, np.array(2))
except IndexError:
    print(np.allclose(found, expected), count)
"""


def test_a_program_is_found_by_its_captured_ir(tmp_path, monkeypatch):
    outcomes = []
    for change in ("", "", "table", "constant"):
        monkeypatch.setenv("CHANGE", change)
        outcomes.append(output(start(tmp_path, MODEL)))
    assert [is_right for is_right, _ in outcomes] == ["True"] * 4
    first, again, _, other = (int(count) for _, count in outcomes)
    assert first and other and not again
