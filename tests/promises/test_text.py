"""A differentiated number may be shown as text. If numbers come back from that, it is refused."""

import ast
import base64
import configparser
import contextlib
import csv
import dataclasses
import gzip
import io
import json
import logging
import os
import pathlib
import pickle
import re
import shutil
import sqlite3
import string
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from numpy.testing import assert_allclose
from tqdm import tqdm

import undertow as ut
from tests.support import concretely, without_source

X = np.array([1.5, 0.25])
DOUBLING = [sys.executable, "-S", "-c", "print(2 * float(input()))"]
SETTINGS = {"rate": "1.5"}  # the same digits as a differentiated number


@dataclasses.dataclass
class Point:
    position: float


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("UNDERTOW_TEST_NUMBER", "0")
    np.savetxt("data.txt", [1.5])
    os.utime("data.txt", (1e9, 1e9))


def written(text, name="input.txt"):
    with open(name, "w") as file:
        file.write(text)
    return name


def printed(x, name="input.txt"):
    with open(name, "w") as file:
        print(x, file=file)
    return name


def logged(x, handler):
    logger = logging.getLogger("test_text")
    logger.addHandler(handler)
    logger.warning("%s", x)
    logger.removeHandler(handler)
    handler.flush()
    return handler


def by_characters(x):
    text = ""
    for character in str(x):
        text += character
    return float(text)


def by_digits(x):
    whole, part = f"{x:.6f}".split(".")
    return int(whole) + int(part) / 1e6


def by_assignment(x):
    out = np.zeros(1)
    out[0] = str(x)
    return out[0]


def by_lines(x):
    with open("input.txt", "w") as file:
        file.writelines(f"{v}\n" for v in [x])
    with open("input.txt") as file:
        return sum(float(line) for line in file)


def by_one_handle(x):
    with open("input.txt", "w+") as file:
        file.write(f"k = {x}")
        file.seek(0)
        return float(file.read().partition("=")[2])


def by_a_path(x):
    pathlib.Path("input.txt").write_text(repr(float(x)))
    return float(pathlib.Path("input.txt").read_text())


def by_savetxt(x):
    np.savetxt("input.txt", np.array([x]))
    return np.loadtxt("input.txt")


def by_a_program(x):
    written(str(x))
    code = "open('output.txt', 'w').write(str(2 * float(open('input.txt').read())))"
    subprocess.run([sys.executable, "-S", "-c", code], check=True)
    return np.loadtxt("output.txt")


def by_a_pipe(x):
    with subprocess.Popen(DOUBLING, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(f"{x}\n".encode())
        process.stdin.flush()
        return float(process.stdout.readline())


def by_redirection(x):
    with contextlib.redirect_stdout(io.StringIO()) as stream:
        print(x)
    return float(stream.getvalue())


def by_a_table(x):
    with open("input.txt", "w", newline="") as file:
        csv.writer(file).writerow([f"{x}"])
    with open("input.txt", newline="") as file:
        return next(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))[0]


def by_a_parser(x):
    parser = configparser.ConfigParser()
    parser.read_string(f"[a]\nk = {x}")
    return parser.getfloat("a", "k")


def by_the_environment(x):
    os.environ["UNDERTOW_TEST_NUMBER"] = str(x)
    return float(os.getenv("UNDERTOW_TEST_NUMBER"))


def by_a_database(x):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"create table t as select {x} as k")
        return database.execute("select k from t").fetchone()[0]


def by_a_pool(x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda text: float(text), str(x)).result()


def by_a_thread(x):
    out, text = [], str(x)
    thread = threading.Thread(target=lambda: out.append(float(text)))
    thread.start()
    thread.join()
    return out[0]


def by_workers(x):
    with ThreadPoolExecutor(1) as pool:
        return sum(pool.map(lambda name: np.loadtxt(name), [printed(x)]))


def by_a_descriptor(x):
    descriptor = os.open("input.txt", os.O_WRONLY | os.O_CREAT)
    os.write(descriptor, str(x).encode())
    os.close(descriptor)
    return np.loadtxt("input.txt")


def by_a_temporary_file(x):
    with tempfile.NamedTemporaryFile("w", dir=".", delete=False) as file:
        file.write(str(x))
    return np.loadtxt(file.name)


def by_compression(x):
    with gzip.open("input.gz", "wt") as file:
        file.write(str(x))
    return np.loadtxt("input.gz")


def by_a_mapped_file(x):
    np.asarray(np.memmap("input.bin", float, "w+", shape=1))[0] = x
    return np.fromfile("input.bin")[0]


def by_a_document(x):
    element = ElementTree.Element("k")
    element.text = str(x)
    return float(ElementTree.fromstring(ElementTree.tostring(element)).text)


LINES = []


class Recorder:
    def write(self, text):
        LINES.append(text)


def by_a_recorder(x):
    print(x, file=Recorder())
    return float(LINES[-2])


def by_exec(x):
    exec("k = " + str(x), namespace := {})
    return namespace["k"]


def by_a_work_array(x):
    held = [np.zeros(1)]
    held[0][0] = x
    return float(str(held)[8:-3])


def by_a_key(x, remembered={"1.5": 2.25}):
    return remembered[str(x)]


def by_comparison(x, remembered=("1.5", 2.25)):
    return remembered[1] if str(x) == remembered[0] else x * x


def long_parser(text):
    total = float(text)
    for _ in range(500):
        total = np.sin(total) + 0.5 * total
    return total


def file_in_memory(x):
    return float(logged(x, logging.StreamHandler(io.StringIO())).stream.getvalue())


def file_of_a_logger(x):
    logged(x, logging.FileHandler("input.txt")).close()
    return np.loadtxt("input.txt")


RETURNS = {
    "joined": lambda x: eval("2 * " + str(x)),
    "named in eval": lambda x: (lambda text: eval("float(text)"))(str(x)),
    "compiled": lambda x: eval(compile(f"2 * {x}", "", "eval")),
    "edited": lambda x: float(f"{x:.12e}".replace("e", "E")),
    "sliced": lambda x: float(f"x={x}"[2:]),
    "percent": lambda x: float("%.17g" % x),  # noqa: UP031
    "percent again": lambda x: float("%s" % str(x)),  # noqa: UP031
    "mapped": lambda x: sum(map(float, " ".join(map(str, [x, x])).split())),
    "template": lambda x: float(string.Template("$k").substitute(k=str(x))),
    "match": lambda x: float(re.search(r"=(\S+)", f"k={x} m")[1]),
    "groups": lambda x: float(re.compile(r"[\d.]+").findall(f"k={x} m")[0]),
    "bytes": lambda x: float(base64.b64decode(base64.b64encode(str(x).encode()))),
    "pickle": lambda x: float(pickle.loads(pickle.dumps(Point(str(x)))).position),
    "json": lambda x: json.loads('{"k": [' + str(x) + "]}")["k"][0],
    "literal": lambda x: ast.literal_eval(f"({x}, 1)".strip())[0],
    "tree": lambda x: ast.parse(f" {x}".strip(), mode="eval").body.value,
    "decimal": lambda x: float(Decimal(str(x).strip("0"))),
    "fraction": lambda x: float(Fraction(str(x) + "0")),
    "dataclass": lambda x: float(repr(Point(float(x)))[15:-1]),
    "array of text": lambda x: np.array(f"{x} 1".split()).astype(float)[0],
    "fromstring": lambda x: np.fromstring(f"{x}" + " 1", sep=" ")[0],
    "stream": lambda x: np.loadtxt(io.StringIO(f"{x}\n" * 2))[0],
    "printed": lambda x: np.genfromtxt(printed(x)),
    "fromfile": lambda x: np.fromfile(printed(x), sep=" ")[0],
    "copied": lambda x: np.loadtxt(shutil.copy(printed(x), "output.txt")),
    "pandas": lambda x: pd.read_csv(written(f"k\n{x}")).k[0],
    "mixed pandas": lambda x: (pd.read_csv(written(f"a,k\nb,{x}"))["k"] * x).sum(),
    "answered": lambda x: float(subprocess.check_output(DOUBLING, input=f"{x}\n", text=True)),
    "stdout": lambda x: float(
        subprocess.run(DOUBLING, input=str(x).encode(), capture_output=True).stdout
    ),
    "reversed": lambda x: float("".join(reversed(str(x)[::-1]))),
    "codes": lambda x: float(bytes(list(str(x).encode()))),
    "formatted in eval": lambda x: eval("float(str(x))"),
    "beside a number": lambda x: np.array([x, str(x)], float)[1],
    "in a part": lambda x: long_parser(str(x)),
    **{f.__name__: f for f in (file_in_memory, file_of_a_logger)},
    **{name: f for name, f in globals().copy().items() if name.startswith("by_")},
}


@pytest.mark.parametrize("name", RETURNS)
def test_a_number_that_comes_back_is_refused(name):
    there_and_back = RETURNS[name]
    assert np.isfinite(there_and_back(X[0]))
    with pytest.raises(ut.UnsupportedError, match=r"text and back|would drop"):
        ut.grad(lambda x: there_and_back(x[0]) * x[1], backend="eager")(X)


def edits_its_text(x):
    return float(f"{x[0]:e}".replace("e", "E")) * x[1]


def writes_its_file(x):
    with open("input.txt", "w") as file:
        file.write(str(x[0]) + "\n")
    return np.loadtxt("input.txt") * x[1]


def shows_and_reads(x):
    print(f"at {x[0]}")
    return float("1.5") * x[1]


def test_a_function_without_source():
    for f in (edits_its_text, writes_its_file):
        with pytest.raises(ut.UnsupportedError, match="text and back"):
            ut.grad(without_source(f))(X)
    assert_allclose(ut.grad(without_source(shows_and_reads))(X), [0, 1.5])


def under_a_bar(x):
    bar = tqdm(np.linspace(0, 1, 3), desc=f"from {x}", file=io.StringIO(), mininterval=0)
    for t in bar:
        bar.set_description(f"{x * t:.3f}")
        bar.set_postfix(value=x * t)


def beside_a_bar(x):
    with tqdm(total=3, mininterval=0) as bar:
        for _ in range(3):
            bar.set_postfix(value=x)
            bar.update()
        tqdm.write(f"{x}")


def in_a_history(x):
    history = [(f"{x:.2f}", 0.5), (str(x).ljust(9), 1.0)]
    assert sum(t for _, t in sorted(history)) == np.sum([t for _, t in history]) == 1.5
    assert dict(label=history[0][0], k=2.0).get("k") == 2


def in_the_background(x):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(written, str(x)).result()


def in_a_callback(x):
    scipy.optimize.brentq(lambda t: print(f"{x}") or t - 0.5, 0, 1)


SHOWS = {
    "print": print,
    "formatted": lambda x: print(f"{x:.3f}", "%g" % x, flush=True),  # noqa: UP031
    "stderr": lambda x: sys.stderr.write("at " + str(x)),
    "file": printed,
    "checkpoint": lambda x: np.savetxt("input.txt", np.array([x])),
    "json": lambda x: written(json.dumps({"k": str(x)})),
    "table": lambda x: pd.DataFrame({"text": [str(x)], "time": [0.5]}).to_csv("input.txt"),
    "bar of floats": lambda x: list(tqdm([0.1, 0.2], postfix={"value": str(x)})),
    "named after it": lambda x: written("done", f"{x:.1f}.txt"),
    "logger": lambda x: logged(x, logging.FileHandler("input.txt")).close(),
    "dataclass": lambda x: print(repr(Point(x))),
    **{
        f.__name__: f
        for f in (under_a_bar, beside_a_bar, in_a_history, in_a_callback, in_the_background)
    },
}


def unrelated():
    with open("data.txt") as file:
        first = float(file.readline())
    others = np.loadtxt("data.txt") + pd.read_csv("data.txt", header=None).iloc[0, 0]
    return first + others + float("1.5") + float(SETTINGS["rate"]) + json.loads("[1.5]")[0]


@pytest.mark.parametrize("name", SHOWS)
def test_showing_a_number_leaves_other_text_alone(name):
    def f(x):
        SHOWS[name](x[0])
        return unrelated() * x[1] + x[0]

    assert_allclose(ut.grad(concretely(f))(X), [1, 9])


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_file_that_is_dropped_is_closed_at_once():
    def f(x):
        open("input.txt", "w").write(str(x))
        return x * os.path.getsize("input.txt")

    assert ut.grad(f)(1.5) == 3


def test_a_compiled_program_does_not_read_its_own_log():
    with open("input.txt", "w") as log:

        def f(x, name):
            print(x[0], file=log, flush=True)
            return np.loadtxt(name, max_rows=1) * x[1]

        gradient = ut.grad(f, backend="eager")
        for _ in range(3):
            assert_allclose(gradient(X, "data.txt"), [0, 1.5])
        with pytest.raises(ut.UnsupportedError, match="text and back"):
            gradient(X, "input.txt")
