"""Writes random functions `f(x, y, n)` full of views, in-place writes, loops and branches.

`x` has shape (2h,) and `y` shape (h, 2h). The variables `a`, `b` and `c` always name some vector
like `x` and `m` a matrix like `y`, but which memory they name keeps changing. Lengths are given
here for h = 3, the least that works.
"""

import linecache
import zlib

import numpy as np

SLICES = {  # of a vector of length 6, by the length of the result
    6: [":", "::-1"],
    5: ["1:", ":-1", ":0:-1"],
    3: ["::2", "1::2", "h:", "-2::-2", "2:h + 2", "{i}:{i} + h", "repeats * {i}", "-1 - repeats"],
    1: ["-1:", "{i}:{i} + 1"],
}
HEAD = """\
def f(x, y, n):
    a, b, c, m = x, np.cos(x), np.ones(len(x)), y
    h = len(y)
    repeats = np.arange(h) // 2
    s, t, k = x[0], 0.5, 1
    kept = [x * 0.5]
"""
TAIL = """\
    w = np.linspace(1.0, 2.0, 2 * h)
    vectors = a + 2 * b - c * x + (m * y).mean(axis=0) + kept[-1] * kept[len(kept) // 2]
    return np.sin(vectors) @ w + s * t + k
"""


class Writer:
    def __init__(self, random):
        self.random, self.counters = random, []

    def pick(self, *options):
        """One option; those that are functions are called only if they are picked."""
        option = self.random.choice(options)
        return option() if callable(option) else option

    def index(self):
        """An integer from 0 to 2."""
        return self.pick("0", "2", "k", "n % 3", *(f"{i} % 3" for i in self.counters * 2))

    def vector(self):
        return self.pick(*"abcabcx", "kept[-1]", lambda: f"m[{self.index()}]")

    def place(self, length):
        """Something that can be read or assigned: an element for length 0, else a vector."""
        if length == 0:
            return self.pick(
                lambda: f"{self.vector()}[{self.index()}]",
                lambda: f"{self.vector()}[-1 - {self.index()}]",
                lambda: f"m[{self.index()}, {self.index()}]",
            )
        if length == 3 and self.random.random() < 0.2:
            return self.pick(f"m[:, {self.index()}]", "m.T[-1]", "m[repeats, 2 * repeats]")
        return f"{self.vector()}[{self.pick(*SLICES[length]).format(i=self.index())}]"

    def expression(self, length, depth=2):
        def part(length=length):
            return self.expression(length, depth - 1)

        def broadcast():
            return part(self.pick(length, length, 0, min(length, 1)))

        if depth == 0 or self.random.random() < 0.25:
            return self.pick("s", "t", self.place(0)) if length == 0 else self.place(length)
        if length == 0 and self.random.random() < 0.3:
            return self.pick(
                lambda: f"{part(self.pick(3, 5, 6))}.mean()",
                lambda: f"np.tanh({part(3)} @ {part(3)} / h)",
                lambda: f"np.cos({self.vector()}[:{self.index()}].sum())",
            )
        return self.pick(
            lambda: f"np.sin({part()})",
            lambda: f"np.tanh({part()} * {broadcast()})",
            lambda: f"({broadcast()} - 0.5 * {part()})",
            lambda: f"({part()} * np.cos({broadcast()}))",
            lambda: f"({part()} if {self.condition()} else {part()})",
            lambda: f"np.where({part()} > 0.613, {part()}, {broadcast()})" if length else part(),
            lambda: f"({part()} * 0 + 0.3)",
        )

    def condition(self):
        return self.pick(
            lambda: f"{self.place(0)} > 0.613", lambda: f"{self.index()} == 1", "n > 2"
        )

    def simple_statement(self):
        length, name = self.pick(0, 0, 1, 3, 3, 5, 6), self.pick(*"abc")
        assign = self.pick("=", "=", "+=", "-=")
        return self.pick(
            lambda: f"{self.place(length)} {assign} {self.expression(length)}",
            lambda: f"{self.place(length)} {assign} {self.expression(self.pick(0, length))}",
            lambda: f"{self.place(length)} *= np.cos({self.expression(length, 1)})",
            lambda: f"{name} {assign} {self.expression(6)}",
            lambda: f"{name} = {self.vector()}{self.pick('', '', '.copy()', '[::-1]')}",
            lambda: f"{self.pick(*'st')} {assign} {self.expression(0)}",
            lambda: self.pick("a, b = b, a", "a, b, c = b, c, a", "s, t = t, s", "k = (k + 1) % 3"),
            lambda: self.pick(
                f"{name} = np.zeros(2 * h)",
                f"{name}[{name} > 0.613] {assign} {self.expression(0, 1)}",
                f"np.sin({self.place(6)}, out={self.vector()})",
                f"np.add.at({name}, repeats + k, {self.expression(3, 1)})",
                f"kept.append({self.pick(self.vector(), self.expression(6, 1))})",
                f"m {assign} np.sin({self.place(3)}[:, None] * {self.place(6)})",
                f"{name} = np.tanh({self.place(3)} @ m / h)",
                "m = m[::-1]",
            ),
        )

    def block(self, depth, most):
        lines = []
        for _ in range(self.random.randint(1, most)):
            kind = self.pick("for", "while", "if", "if else", "jump", *[""] * 7) if depth else ""
            if kind in ("for", "while"):
                i, trips = f"i{depth}", self.pick("n", "n", "3", self.index)
                self.counters.append(i)
                start = [f"{i} = 0", f"while {i} < {trips}:", f"    {i} += 1"]
                lines += [f"for {i} in range({trips}):"] if kind == "for" else start
                lines += self.block(depth - 1, 4)
                self.counters.pop()
            elif kind.startswith("if"):
                lines += [f"if {self.condition()}:", *self.block(depth - 1, 3)]
                lines += ["else:", *self.block(depth - 1, 2)] if kind == "if else" else []
            elif kind == "jump" and self.counters:
                jump = self.pick("break", "continue", "return s * a @ b")
                lines += [f"if {self.condition()}:", f"    {jump}"]
            else:
                lines.append(self.simple_statement())
        return [f"    {line}" for line in lines]


def write_program(random, depth=3, stages=True):
    """If it does not stage, its loops are compiled one by one."""
    lines = ([] if stages else ["    locals()"]) + Writer(random).block(depth, 7)
    return HEAD + "\n".join(lines) + "\n" + TAIL


def define(source):
    """The function, with its source where a notebook would put it."""
    name = f"<random program {zlib.crc32(source.encode())}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    namespace = {"np": np}
    exec(compile(source, name, "exec"), namespace)
    return namespace["f"]
