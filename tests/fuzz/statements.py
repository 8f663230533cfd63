"""Writes random statements: assignments, writes in place, loops, branches and helper calls.

`a`, `b` and `c` always name some vector and `m` and `q` some matrix, but which memory they name
keeps changing. Every method returns lines.
"""

from contextlib import contextmanager

from tests.fuzz.expressions import MATRIX, VECTOR, Expressions, size_of

MOST_TRIPS = 130  # of any one statement in one call


def indented(lines):
    return [f"    {line}" for line in lines]


class Statements(Expressions):
    def __init__(self, random, features, half, helpers):
        super().__init__(random, features)
        self.half, self.helpers = half, helpers
        self.trips = 1
        self.names = 0

    def new_name(self, letter):
        self.names += 1
        return f"{letter}{self.names}"

    def operator(self):
        return self.pick("=", "=", "+=", "+=", "-=", "*=")

    def storable(self, shape, value):
        """NumPy's own assignment goes wrong where vectors overlap and their strides differ."""
        return f"1.0 * {value}" if len(shape) == 1 and "V" not in shape[0] else value

    def write(self):
        shape = self.shape()
        value = self.expression(self.narrower(shape), self.pick(0, 1, 1, 2))
        return [f"{self.place(shape)} {self.operator()} {self.storable(shape, value)}"]

    def assign(self):
        name, shape = self.pick(
            (self.pick(*"abc"), VECTOR),
            (self.pick(*"abc"), VECTOR),
            (self.pick(*self.scalars), ()),
            (self.pick(*self.scalars), ()),
            (self.pick(*"mq"), MATRIX),
            (self.pick(*(x for x in self.vectors if x not in ("x", "TABLE", "z"))), VECTOR),
        )
        return [f"{name} {self.operator()} {self.expression(shape)}"]

    def rebind(self):
        name = self.pick(*"abc")
        return [
            self.pick(
                f"{name} = {self.vector()}{self.pick('', '', '.copy()', '[::-1]')}",
                f"{name} = {self.vector()} if {self.condition()} else {self.vector()}",
                f"{name} = np.{self.pick('zeros', 'ones')}(len(x))",
                self.pick(f"{name} = np.asarray({self.vector()})", f"{name} = +{self.vector()}"),
                self.pick("a, b = b, a", "a, b, c = b, c, a", "s, t = t, s", "m, q = q, m"),
                self.pick("m = m[::-1]", "q = m", "q = m.copy()", "m = q[:, ::-1]"),
                self.pick("k = (k + 1) % 3", f"k = int({self.condition()})", "k = (k * n - 1) % 3"),
            )
        ]

    def through_a_view(self):
        """A view, or a copy that looks like one, lives across a write."""
        shape, name = self.shape() or ("1",), self.new_name("v")
        source = self.place(shape) + self.pick("", "", "", ".copy()", " * 1.0")
        value = self.storable(shape, self.expression(self.narrower(shape), 1))
        return [
            f"{name} = {source}",
            *self.pick(self.write, [f"{name}[...] = {value}"], [f"{name} += {value}"]),
            self.pick(
                f"{self.place(shape)} {self.operator()} {self.storable(shape, name)}",
                f"s += ({name} ** 2).sum() / h",
            ),
        ]

    def unusual_write(self):
        name, assign, matrix = self.pick(*"abc"), self.operator(), self.pick(*self.matrices)
        shape = self.shape() or VECTOR
        return [
            self.pick(
                lambda: f"{name}[{name} > 0.613] {assign} {self.expression((), 1)}",
                lambda: f"{name}[MASK] {assign} {self.vector()}[MASK]",
                lambda: f"np.sin({self.leaf(shape)}, out={self.place(shape, True)})",
                lambda: f"np.multiply({self.leaf(VECTOR)}, {self.leaf(())}, out={self.vector()})",
                lambda: f"np.add.at({name}, REPEATS + k, {self.expression(('H',), 1)})",
                lambda: f"np.copyto({self.vector()}, {self.leaf(VECTOR)}, where=MASK)",
                lambda: f"{self.vector()}.fill({self.leaf(())})",
                lambda: f"np.fill_diagonal({matrix}, {self.leaf(())})",
                lambda: f"{self.vector()}.reshape(2, h)[k % 2] {assign} -{self.leaf(('H',))}",
                lambda: f"{matrix}.ravel()[::h] {assign} -{self.leaf(VECTOR)}",
                lambda: "{0}, {1} = {1}, {0}".format(self.place(()), self.place(())),
                *self.when("outside", lambda: f"COUNTS[{self.index('V')}] += {self.small()}"),
                lambda: f"{name}[:] = np.zeros({size_of(VECTOR)}, int) + {self.small()}",
            )
        ]

    def on_containers(self):
        vector, scalar = self.expression(VECTOR, self.pick(0, 1)), self.expression((), 1)
        return self.pick(
            *self.when(
                "lists",
                [f"kept.append({vector})"],
                [f"terms.append({scalar})"],
                [f"kept[{self.pick('0', '-1', 'k % len(kept)')}] = {vector}"],
                ["if len(kept) > 1:", f"    {self.pick(*'abc')} = kept.pop()"],
                ["if len(terms) > 1:", "    s += terms.pop()"],
                ["if len(terms) > 2:", "    t = terms.pop(0) * sum(terms[-2:])"],
                ["t = sum(terms) / len(terms)"],
                [f"{self.pick(*'abc')} = np.array(kept).mean(axis=0)"],
            ),
            *self.when(
                "objects",
                [f"{self.pick('box', 'BOX')}.absorb({vector})"],
                [f"box = Box({vector}, {scalar})"],
                [f"box = box + Box({vector}, {scalar})"],
                [f"{self.pick('box', 'BOX')}[{self.index('V')}] {self.operator()} {scalar}"],
                [f"state = {{'v': {vector}, 's': {scalar}}}"],
                [f"a, s = Pair({vector}, {scalar})"],
            ),
            *self.when(
                "outside",
                [f"CALLS += {self.small()}"],
                [f"RATE {self.operator()} {scalar}"],
                [f"CONFIG['gain'] = {scalar}"],
                [f"HISTORY.append({self.pick(scalar, vector)})"],
            ),
            *self.when(
                "opaque",
                [f"print({self.small()}, {scalar})"],
                [f"t *= {self.draw(())}"],
                ["print(f'{t:.15e} ' + str(k))"],
                ["a = a[RANDOM.permutation(ORDER)]"],
                ["RANDOM.shuffle(COUNTS)", "t *= COUNTS[k]"],
            ),
            *self.when(
                "errors",
                [f"assert {self.leaf(())} < 0.913"],
                [f"if {self.condition()}:", "    raise ValueError('too far')"],
                ["k = (k + n ** 40) % 3"],
            ),
            self.write,
        )

    def call(self):
        name = self.pick(*self.helpers)
        if "inner derivatives" in self.features:
            return self.inner_derivative(name)
        name = f"ut.checkpoint({name})" if self.chance(0.3) else name
        arguments = f"{self.vector()}, {self.pick(*self.matrices)}, {self.pick('n', 'k', '2')}"
        return [f"{self.pick(*'abc')}, {self.pick(*'st')} = {name}({arguments})"]

    def inner_derivative(self, helper):
        """Outside any operator it is eager, to spare the plain call a compilation."""
        vector, other = self.vector() + self.pick("", ".copy()"), self.vector()
        value = f"{helper}(e, {self.pick(*self.matrices)}{self.pick('', '.copy()')}, n)[0]"
        derivative = self.pick(
            f"ut.grad(lambda e: ({value} ** 2) @ WEIGHTS * s, backend='eager')({vector})",
            f"ut.jvp(lambda e: {value} * e, ({vector},), ({other},), backend='eager')[1]",
            f"ut.vjp(lambda e: {value} * e, {vector}, backend='eager')[1]({other})[0]",
        )
        return [f"{self.pick(*'abc')} = {derivative}"]

    def closure(self):
        name = self.new_name("inner")
        counters, self.counters = self.counters, []
        body = ["nonlocal a, b, c, m, q, s, t, k", *self.pick(self.assign, self.write, self.rebind)]
        self.counters = counters
        return [
            f"def {name}(e):",
            *indented([*body, f"return e * {self.leaf(())}"]),
            f"t = {name}({self.leaf(())})",
        ]

    def simple(self):
        return self.pick(
            *[self.write] * 5,
            *[self.assign] * 5,
            *[self.rebind] * 3,
            self.through_a_view,
            self.unusual_write,
            *[self.on_containers] * 4,
            *[self.call] * (5 * bool(self.helpers)),
            *self.when("closures", self.closure, self.closure),
        )

    @contextmanager
    def counting(self, below=None):
        """A new counter, for a loop whose trips are fewer than a named length, or few."""
        trips = self.trips
        self.trips *= {"H": self.half, "V": 2 * self.half}.get(below, 4)
        self.counters.append((self.new_name("i"), below))
        yield self.counters[-1][0]
        self.counters.pop()
        self.trips = trips

    def can_loop_over(self, length):
        return self.trips * self.half * (2 if length == "V" else 1) <= MOST_TRIPS

    def loop(self, depth):
        below = self.pick(None, None, "H", "V")
        below = below if below and self.can_loop_over(below) else None
        end = {"H": "h", "V": "len(x)"}.get(below) or self.pick(
            "n", "n", "3", self.small, *self.when("outside", "STEPS")
        )
        row, vector, scalar = self.pick(*self.matrices), self.vector(), self.leaf(())
        with self.counting(below) as i:
            steps = self.pick("{}", "{}", "{}", "1, {}", "{} - 1, -1, -1", "0, {}, 2").format(end)
            header = self.pick(
                *[[f"for {i} in range({steps}):"]] * 4,
                [f"{i} = -1", f"while {i} < {end} - 1:", f"    {i} += 1"],
                *self.when(
                    "generators",
                    [f"for {i}, {self.pick(*'abc')} in relaxing({vector}, {end}):"],
                    [f"for {i} in (j for j in range({end}) if {scalar} < 0.913 or j % 2):"],
                    [f"for {i}, k in itertools.product(range({end}), (1,)):"],
                    [f"for {i} in itertools.count():", f"    if {i} >= {end}:", "        break"],
                ),
                [f"{i} = -1", f"while {i} + 1 < {end} and {scalar} < 0.913:", f"    {i} += 1"],
                {
                    "H": [f"for {i}, {self.pick(*'abc')} in enumerate({row}):"],
                    "V": [f"for {i}, (s, t) in enumerate(zip(a, reversed(b))):"],
                    None: [f"for {i} in {self.pick('(2, 0)', 'REPEATS[:3]')}:"],
                }[below],
            )
            lines = [*header, *indented(self.block(depth - 1, 3))]
        return [*lines, "else:", *indented(self.simple())] if self.chance(0.05) else lines

    def branch(self, depth):
        lines = [f"if {self.condition()}:", *indented(self.block(depth - 1, 2))]
        if self.chance(0.1):
            lines += [f"elif {self.condition()}:", *indented(self.simple())]
        return [*lines, "else:", *indented(self.block(depth - 1, 2))] if self.chance(0.4) else lines

    def jump(self):
        jump = self.pick("break", "continue", "break", "continue", "return RESULT")
        return [f"if {self.condition()}:", f"    {jump if self.counters else 'return RESULT'}"]

    def attempt(self, depth):
        handler = self.pick("except (IndexError, ValueError, AssertionError):", "finally:")
        return ["try:", *indented(self.block(depth - 1, 2)), handler, *indented(self.simple())]

    def statement(self, depth):
        if depth <= 0 or self.chance(0.6):
            return self.jump() if self.chance(0.08 if self.counters else 0.01) else self.simple()
        loops = [self.loop] * 3 if 4 * self.trips <= MOST_TRIPS else []
        return self.random.choice([*loops, *[self.branch] * 2, *self.when("errors", self.attempt)])(
            depth
        )

    def block(self, depth, most):
        return [line for _ in range(self.random.randint(1, most)) for line in self.statement(depth)]
