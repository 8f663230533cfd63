"""Random loops whose trips are independent or nearly so, and chains of whole-array operations.

Each is compiled as if it were large, and compared with a plain call and with the eager engine.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

import undertow as ut
from tests.fuzz.checking import Verdict, WrongAnswer
from tests.fuzz.programs import define
from tests.fuzz.statements import indented
from tests.fuzz.ways import counting_fallbacks
from tests.support import spreading_everything
from undertow.runtime import dispatch

SIZES = (1, 2, 7, 8, 9, 16, 17, 31, 33, 50, 67, 96)


@dataclass(frozen=True)
class Program:
    source: str
    size: int
    operator: str
    is_strided: bool

    def __str__(self):
        return f"# {self.size=}, {self.operator=}, {self.is_strided=}\n{self.source}"


class Writer:
    def __init__(self, random):
        self.random, self.counters, self.names = random, [], 0

    def pick(self, *options):
        chosen = self.random.choice(options)
        return chosen() if callable(chosen) else chosen

    def small(self):
        """An index below 3."""
        inner = [f"{j} % 3" for j in self.counters]
        return self.pick("0", "1", "2", "i % 3", "k", "places[i] % 3", *inner)

    def index(self):
        inner = [f"{x} % len(x)" for j in self.counters for x in (j, f"(i + {j})")]
        return self.pick("i", "i", "i", "-1 - i", "places[i]", "i // 2", "0", "i - 1", *inner)

    def leaf(self):
        return self.pick(
            *"aabb",
            "0.7",
            lambda: f"x[{self.index()}]",
            lambda: f"y[{self.index()}, {self.small()}]",
            lambda: f"p[{self.small()}]",
            lambda: f"v[{self.small()}]",
            lambda: f"w[{self.small()}]",
            lambda: f"0.1 * {self.pick('i', 'k', *self.counters)}",
        )

    def number(self, depth=2):
        if not depth:
            return self.leaf()
        form = self.pick(
            *(
                "({} + {})",
                "({} - {})",
                "({} * {})",
                "{} / (1.5 + ({}) ** 2)",
                "max({}, {} + 0.013)",
            ),
            *("np.sin({})", "np.tanh({})", "math.exp(-({}) ** 2)", "math.sqrt(1 + ({}) ** 2)"),
            *("np.arcsinh({})", "abs({} + 0.017)", "(v @ v) * {}", "np.sum(v * w) * {}", "{}"),
            "np.max(v + WEIGHTS) * {}",
            "abs(({} + 1j * {} + 2j) * (0.3 - 0.1j))",
        )
        return form.format(self.number(depth - 1), self.number(depth - 1))

    def vector(self):
        return self.pick(
            lambda: f"y[{self.index()}] * {self.leaf()}",
            lambda: f"np.array([{self.leaf()}, {self.leaf()}, {self.number(1)}])",
            lambda: f"np.sin(v[::-1] + {self.leaf()})",
            *("np.tanh(np.outer(v, p) @ v)", "np.roll(v, 1) - p", "0.5 * (v + w)", "v[ORDER] * p"),
        )

    def condition(self):
        return self.pick(
            lambda: f"{self.number(1)} > 0.413",
            lambda: f"{self.leaf()} < 0.613",
            *("i % 3 == 0", "n > 2", "k", "places[i] < 5", *(f"{j} % 2" for j in self.counters)),
        )

    def simple(self):
        assign = self.pick("=", "=", "+=")
        return self.pick(
            *[lambda: f"{self.pick(*'ab')} {assign} np.sin({self.number()})"] * 4,
            *[lambda: f"total {self.pick('+=', '+=', '-=')} {self.number()}"] * 2,
            lambda: f"v = {self.vector()}",
            lambda: f"w[{self.small()}] {assign} np.sin({self.number(1)})",
            lambda: f"w[:] {assign} {self.vector()}",
            lambda: f"k = {self.pick('(k + 1) % 3', self.small)}",
            lambda: f"out[{self.pick('i', 'i', '-1 - i')}] {assign} {self.number()}",
            lambda: f"rows[i] {assign} {self.vector()}",
            lambda: f"flat[3 * i + {self.pick('0', '1', '2', self.small)}] {assign} {self.leaf()}",
            lambda: f"bins[{self.index()}] += {self.number(1)}",
            lambda: f"force += {self.vector()}",
            self.pick(*[lambda: f"b = {self.leaf()}"] * 3, self.dependence),
        )

    def dependence(self):
        """What makes one trip wait for another, or may raise."""
        return self.pick(
            "a += out[i - 1]",
            "a += 0.1 * total",
            "out[i // 2] = a",
            "b += bins[i]",
            "flat[2 * i : 2 * i + 3] = v",
            "a += rows[-1 - i, 0]",
            "total *= 0.9",
            "a += x[i + places[i] // 40]",
            "a += math.log(a + 0.93)",
        )

    def loop(self, depth):
        self.names += 1
        j, bound = f"j{self.names}", self.pick("n", "3", "i % 4", "places[i] % 5", "k", "5")
        header = self.pick(
            [f"for {j} in range({bound}):"],
            [f"for {j} in range({bound} - 1, -1, -1):"],
            [f"{j} = 0", f"while {j} < 4 and {self.condition()}:", f"    {j} += 1"],
            [
                f"{j}, t{j} = 0, 0.0",
                f"while t{j} < 1:",
                f"    {j} += 1",
                f"    t{j} += 0.23 + a * a",
            ],
        )
        self.counters.append(j)
        body = self.block(depth - 1)
        if self.random.random() < 0.2:
            body += [
                f"if {self.condition()}:",
                f"    {self.pick('break', 'continue')}",
                self.simple(),
            ]
        self.counters.pop()
        return [*header, *indented(body)]

    def branch(self, depth):
        lines = [f"if {self.condition()}:", *indented(self.block(depth - 1))]
        return [*lines, *self.pick([], lambda: ["else:", *indented(self.block(depth - 1))])]

    def block(self, depth):
        kinds = [lambda depth: [self.simple()]] * 3 + [self.loop, self.loop, self.branch] * (
            depth > 0
        )
        count = self.random.randint(1, 3)
        return [line for _ in range(count) for line in self.random.choice(kinds)(depth)]

    def ensemble(self):
        trips = self.pick(*["len(x)"] * 4, "1, len(x)", "len(x) - 1, -1, -1", "min(9 * n, len(x))")
        start = ["a, b, k = x[i], p[0], 0", "v, w = y[i] * 0.5, np.zeros(3)"]
        body = [*start, *self.block(2), *self.pick([], lambda: self.loop(2))]
        body.append(self.pick("total += a * b", "out[i] = a * b", "total += v @ w", "rows[i] += v"))
        body += self.pick([], [], ["kept.append(a)"], ["kept.append(v * b)"])
        lines = [f"for i in range({trips}):", *indented(body)]
        if self.random.random() < 0.15:
            lines = ["for _ in range(n):", *indented([*lines, "x = x + 0.1 * np.sin(out)"])]
        ends = ["out", "rows", "flat", "bins", "force"]
        used = [f"np.sin({x} + 1).sum()" for x in ends if x in "".join(lines)]
        used += ["sum(np.sin(np.sum(item) + 1) for item in kept)"] * ("kept" in "".join(lines))
        return [
            "kept = []",
            "total, out, rows, force = 0.0, np.zeros(len(x)), np.zeros(y.shape), np.zeros(3)",
            "flat, bins = np.zeros(y.size + 3), np.zeros(len(x))",
            *lines,
            f"return {' + '.join([self.pick('total', 'total', 'np.sin(total)'), *used])}",
        ]

    def shifted(self):
        shift = self.pick("1", "-1", "2", "-5", "len(x) // 2", "9")
        return self.pick(
            f"np.roll(u, {shift}, {self.pick('0', '1', '-1')})",
            f"np.roll(u, ({shift}, 1), (1, 0))",
            f"np.roll(u, {shift})",
            "np.pad(u[1:-1, 2:] - u[2:, :-2] * u[:-2, 1:-1], 1)",
        )

    def arrays(self):
        width = self.pick("3", "5", "8", "19", "40")
        lines = [f"u = np.sin(x[:, None] + np.arange({width}) * p[0])"]
        for _ in range(self.random.randint(1, 3)):
            lines += self.pick(
                lambda: [f"u = 0.5 * {self.shifted()} + np.sin({self.shifted()})"],
                lambda: ["for _ in range(n):", f"    u = u + 0.1 * u * {self.shifted()}"],
                lambda: [
                    f"d = y[:, None] - u[:{width}, :3].sum(0) * np.arange({width})[:, None] * 0.01",
                    f"u = u * np.exp(-np.{self.pick('sum', 'mean', 'max')}(d * d * p, axis=2))",
                ],
                lambda: [
                    f"u = u - np.{self.pick('sum', 'max', 'min')}(u * u, 1, keepdims=True) / 9"
                ],
                lambda: [f"u = u + np.{self.pick('mean', 'max')}(np.sin(u) * x[:, None], axis=0)"],
                ["z = x", "for _ in range(n + 3):", "    z = np.tanh(u @ (z @ u) / 9)", "x = z"],
                ["x = sum(np.tanh(u @ np.cos(u[0] * k)) for k in (1, 2, 3, 4, 5))"],
            )
        return [*lines, "return np.sum(np.log(np.sum(np.exp(np.sin(u)), axis=1)) * x)"]


def write_program(random):
    writer = Writer(random)
    is_ensemble = random.random() < 0.8
    body = writer.ensemble() if is_ensemble else writer.arrays()
    source = "\n".join(["def f(x, y, p, places, n):", *indented(body), ""])
    size = random.choice(SIZES if is_ensemble else SIZES[-5:])
    operator = random.choice(["gradient"] * 6 + ["value", "forward", "second"])
    return Program(source, size, operator, random.random() < 0.15)


def _derivative(operator, f, args, backend):
    varied = args[:3]
    seeds = tuple(np.cos(np.arange(x.size)).reshape(x.shape) for x in varied)
    fixed = lambda *varied: f(*varied, *args[3:])
    if operator == "value":
        return [ut.jit(f, backend=backend)(*args)]
    if operator == "forward":
        return ut.jvp(fixed, varied, seeds, backend=backend)
    if operator == "second":
        return [f(*args), *ut.hvp(fixed, varied, seeds, backend=backend)]
    value, gradients = ut.value_and_grad(f, (0, 1, 2), backend=backend)(*args)
    return [value, *gradients]


def _outcome(call, *args):
    try:
        return call(*args)
    except (IndexError, ValueError, ArithmeticError) as error:
        return type(error)


def _agree(ours, theirs):
    return np.allclose(ours, theirs, 1e-8, 1e-9 * (1 + np.max(np.abs(theirs))))


def _is_chaotic(operator, f, args, wanted):
    """Whether the reference fails the same test against itself, when the inputs move by an ulp."""
    moved = [np.nextafter(x, 0) for x in args[:3]]
    return not all(map(_agree, _derivative(operator, f, (*moved, *args[3:]), "eager"), wanted))


def check(program):
    names = {"np": np, "math": math, "ORDER": [2, 0, 0], "WEIGHTS": np.array([0.11, 0.23, 0.37])}
    f, size, verdict = define(program.source, names)["f"], program.size, Verdict()
    dispatch._dispatcher.cache_clear()  # all the programs share the lambda above
    for n in (3, 0, 2):
        rng, step = np.random.default_rng([size, n]), 1 + program.is_strided
        x, y = (
            rng.uniform(-1, 1, size * step)[::step],
            rng.uniform(-1, 1, (size, 3 * step))[:, ::step],
        )
        args = x, y, rng.uniform(0.2, 1, 3), rng.integers(0, size, size), n
        plain = _outcome(f, *args)
        wanted = (
            plain if isinstance(plain, type) else _derivative(program.operator, f, args, "eager")
        )
        with spreading_everything() as threads, counting_fallbacks() as fallbacks:
            found = _outcome(_derivative, program.operator, f, args, "auto")
            threads.value = 1
            alone = _outcome(_derivative, program.operator, f, args, "auto")
        verdict.calls += 1
        if isinstance(plain, type) or isinstance(found, type):
            verdict.raises = True
            if found is not plain:
                raise WrongAnswer(program.operator, "exception", f"{found} for {plain}")
            continue
        verdict.is_whole |= not fallbacks
        for ours, theirs, again in zip(found, [plain, *wanted[1:]], alone, strict=True):
            if not _agree(ours, theirs):
                if _is_chaotic(program.operator, f, args, wanted):
                    return Verdict()  # which is counted as skipped
                raise WrongAnswer(program.operator, "numbers", f"{ours} for {theirs}")
            if not np.array_equal(ours, again):
                raise WrongAnswer(program.operator, "threads", f"{ours}, and alone {again}")
    return verdict


def shrink(program, fault_of):
    """Leaves out one line after another."""
    fault, k = fault_of(program), 1
    while k < len(lines := program.source.splitlines(True)):
        shorter = replace(program, source="".join(lines[:k] + lines[k + 1 :]))
        is_counter = "+= 1" in lines[k] or "+= 0.23" in lines[k]
        program, k = (
            (shorter, k) if not is_counter and fault_of(shorter) == fault else (program, k + 1)
        )
    return program
