"""Writes the code that each optimisation looks for, often with one thing that should stop it."""

from tests.fuzz.expressions import MATRIX, VECTOR, size_of
from tests.fuzz.statements import Statements, indented


class Patterns(Statements):
    def spoiler(self, probability=0.35):
        return self.simple() if self.chance(probability) else []

    def sum_of_terms(self):
        """For `one_sweep`, `zero_paths` and vector loops."""
        total, term = self.pick(*"st"), self.new_name("e")
        with self.counting(self.pick("H", "V")) as i:
            header = [f"for {i} in range({'h' if self.counters[-1][1] == 'H' else 'len(x)'}):"]
            if self.chance(0.4) and self.can_loop_over("H"):
                with self.counting("H") as j:
                    end = self.pick("h", f"min({i}, h)")
                    body = [f"for {j} in range({end}):", *indented(self.terms(total, term))]
            else:
                body = self.terms(total, term)
        return [*self.spoiler(0.2), *header, *indented(body), *self.spoiler(0.2)]

    def terms(self, total, term):
        target = self.pick(total, total, total, lambda: self.place(()))
        added = f"{target} {self.pick('+=', '+=', '-=')} {term} * {self.expression((), 1)} / h"
        use = self.pick(
            [added],
            [f"if {term} > 0.213:", f"    {added}"],
            [f"if {term} > 0.213:", f"    {added}", "else:", *indented(self.simple())],
            [f"if {term} < 0.213:", "    continue", added],
            [f"{term} = {term} ** 2 if {self.condition()} else 0.0", *self.spoiler(), added],
        )
        return [f"{term} = {self.leaf(())} * {self.expression((), 1)}", *use, *self.spoiler(0.2)]

    def table(self):
        """For `wavefront`: cells that wait for slow functions of their neighbours."""
        name, i, j = self.pick(*"mmq"), self.new_name("i"), self.new_name("i")

        def cell(table=name):
            down, right = self.pick(-1, -1, 0, 0, 1), self.random.randint(-2, 2)
            return f"{table}[{i} + {down}, {j} + {right}]"

        slow = self.pick(
            "math.log(1 + math.exp({}))", "np.sin(np.tanh({}))", "np.cos(1 / (2 + ({}) ** 2))"
        )
        other = self.pick(cell, cell, lambda: cell("y"), f"x[{j}]", f"a[{i}]", "s")
        value = slow.format(f"0.5 * {name}[{i}, {j} - 1] - 0.3 * {other}")
        body = [f"{name}[{i}, {j}] {self.pick('=', '=', '+=')} {value}"]
        body += self.pick(
            [],
            [],
            [f"{cell(self.pick(*'mq'))} *= 0.9"],
            [f"if {cell()} > 0.413:", f"    {cell()} -= 0.5 * {cell()}"],
        )
        return [
            f"for {i} in range(1, h - 1):",
            f"    for {j} in range(2, len(x) - 2):",
            *indented(indented(body)),
        ]

    def counted_while(self):
        """For `counting`."""
        start, step = self.pick("0", "1", "h", self.small), self.pick(1, 1, 2, 3)
        test = self.pick("< len(x)", "<= len(x) - 1", "< h", "<= h", "< 3", "<= k", "< n % 5")
        with self.counting("V") as i:
            body = [f"s += x[{i}] * {self.expression((), 1)} / h", *self.spoiler(0.6)]
        after = [f"t += 0.1 * {i}"] if self.chance(0.5) else []
        return [
            f"{i} = {start}",
            f"while {i} {test}:",
            *indented([*body, f"{i} += {step}"]),
            *after,
        ]

    def stencil(self):
        """For `stencils` and `fusion`: shifted views that are read, or added to."""
        shape = self.pick(("V-1",), ("V-2",), ("V-2",), ("H-2", "V-2"), ("H", "V-1"), ("H-1", "V"))
        names = self.vectors if len(shape) == 1 else self.matrices
        source = self.pick(*names)
        target = self.pick(source, self.pick(*names))

        def shifted(name):
            axes = ("H", "V")[-len(shape) :]
            return f"{name}[{', '.join(self.part(*pair, True) for pair in zip(axes, shape))}]"

        def term():
            return self.pick(
                shifted(source),
                shifted(source),
                f"0.3 * {shifted(source)}",
                f"{shifted(source)} * {shifted(source)}",
                lambda: self.expression(shape, 1),
            )

        if self.chance(0.5):
            body = [f"{shifted(target)} {self.operator()} 0.3 * ({term()} - {term()} + {term()})"]
        else:
            body = [f"{shifted(target)} {self.pick('+=', '+=', '-=')} {term()}" for _ in range(3)]
            body[1:2] = self.pick(body[1:2], [], self.simple)
        return self.repeated(body)

    def repeated(self, body, probability=0.5):
        if not self.chance(probability):
            return body
        return [f"for _ in range({self.pick('n', '3', '5')}):", *indented(body)]

    def rows_and_cells(self):
        """For `forward_sweep`, which takes single stores back instead of copying rows."""
        name = self.pick(*"mmqy")
        with self.counting("H") as i:
            rows = [self.pick(f"{name}[{self.index('H')}]", self.vector) for _ in range(2)]
            cell = f"{name}[{i}, {self.index('V')}]"
            body = [f"{cell} {self.operator()} np.sin({name}[{i}] @ {rows[0]} / h)"]
            body += self.pick([], [], self.simple, [f"s += {rows[1]} @ {rows[0]} / h"])
        return [f"for {i} in range(h):", *indented(body), *self.spoiler()]

    def products(self):
        """For `contraction`: products that are added to something, here or in the adjoint."""
        rows, inner, columns = self.pick("HHV", "HVH", "H2V", "2H2", "HHH", "VHH", "HKV", "H1V")
        left, right = self.leaf((rows, inner)), self.leaf((inner, columns))
        name = self.new_name("v")
        body = self.pick(
            [f"{self.place((rows, columns))} += ({left} / h) @ {right}"],
            [
                f"{name} = {left} @ {right}",
                *self.spoiler(),
                f"{self.place((rows, columns))} += {name}",
            ],
            [f"{self.place((columns, rows))} {self.operator()} ({left} @ {right}).T / h"],
            [f"{self.place((rows,))} += {left} @ {self.leaf((inner,))}"],
            [f"a = np.tanh({self.leaf(MATRIX)} @ a / h) @ {self.leaf(MATRIX)} / h"],
        )
        return self.repeated(body, 0.4)

    def buffers(self):
        """For `freeze` and `storage`: new memory on each trip, which old names may outlive."""
        name, (first, second) = self.new_name("v"), self.random.sample("abc", 2)
        with self.counting() as i:
            factor = self.leaf(self.narrower(("V-1",)))
            body = [
                f"{name} = {self.pick('np.zeros(len(x))', f'{first}.copy()', f'{first} * s')}",
                f"{name}[1:] {self.pick('=', '+=')} {first}[:-1] * {factor}",
                *self.spoiler(),
                *self.pick(
                    [f"{first} = {name}"],
                    [f"{first}, {second} = {name}{self.pick('', '[::-1]')}, {first}"],
                    [f"if {self.condition()}:", f"    {second} = {first}", f"{first} = {name}"],
                    [f"if {self.condition()}:", f"    {first} = {name}"],
                ),
                *self.spoiler(0.2),
            ]
        return [f"for {i} in range({self.pick('n', '5', 'n + 3')}):", *indented(body)]

    def repeated_work(self):
        """For `simplify`: the same expression twice, or on every trip, perhaps around a write."""
        value, name = self.expression(VECTOR, 1), self.new_name("v")
        first, second = self.pick(
            (f"{name} = {value} * 1.0", f"{self.pick(*'abc')} {self.operator()} {name} * {value}"),
            (f"t = {value}.sum() / h", f"s = (s * {value}).sum() / h"),
            (f"t = ({name} := {value}).sum() / h", f"s = (s * {name}).sum() / h"),
            (f"{name} = {value}.copy()", f"{self.pick(*'abc')} = {name}.copy()"),
            (f"{name} = np.full(len(x), s)", f"{self.vector()}[:] {self.operator()} {name}"),
        )
        return self.repeated([first, *self.spoiler(0.6), second], 0.4)

    def changing_forms(self):
        """For joins and `storage`: a variable whose type, length or layout differs by trip."""
        name, shape = self.new_name("v"), self.pick(VECTOR, MATRIX)
        with self.counting() as i:
            value, vector, scalar = self.expression(shape, 1), self.vector(), self.leaf(())
            repeated = f"np.broadcast_to({self.place(self.pick(('1',), VECTOR))}, {size_of(shape)})"
            first, step = self.pick(
                (self.pick("0", "0.0", "np.array(0.5)"), [f"{name} = {name} * {scalar} + {value}"]),
                ("None", [f"{name} = {value} if {name} is None else {name} * {value}"]),
                (vector, [f"{name} = {name}[{self.pick('1:', ':-1', '::2', ':0:-1')}]"]),
                (vector, [f"{name} = {name}[1:] * {name}[:-1]"]),
                (vector, [f"{name}[:1] *= {scalar}", f"{name} = {name}[1:]"]),
                (vector, [f"{name} = np.append({name}, {scalar} * {name}[-1])"]),
                ("np.array(s)", [f"{name}[...] {self.operator()} {scalar} * {name}"]),
                (self.leaf(shape), [f"t += ({name} * {value}).mean()", f"{name} = {repeated}"]),
                (repeated, [f"b = np.sin({name} @ {name}.T).sum() * b", f"{name} = {value}"]),
            )
            body = [*self.spoiler(), *step, *self.spoiler(0.2)]
        loop = [f"for {i} in range({self.pick('n + 1', '5', 'k + 1')}):", *indented(body)]
        return [f"{name} = {first}", *loop, *self.spoiler(), f"s += np.sum({name} ** 2) / h"]

    def history(self):
        """For lists of run-time length: a loop fills one, and another reads it."""
        name, shape = self.new_name("v"), self.pick((), VECTOR, VECTOR)
        with self.counting() as i:
            item = self.expression(shape, self.pick(0, 1))
            fill = [*self.spoiler(0.6), f"{name}.append({item})"]
            target = "a" if shape else "t"
            use = [f"{target} = {target} * {name}[{self.pick(i, f'-1 - {i}')}] + 0.1"]
            use += self.spoiler()
        change = f"{name}[-1]{'[1:]' * len(shape)} {self.operator()} {self.leaf(())}"
        return [
            f"{name} = []",
            f"for {i} in range({self.pick('n + 1', '9', 'k + 2')}):",
            *indented(fill),
            *self.pick([], [], [change]),
            f"for {i} in range(len({name})):",
            *indented(use),
            *self.pick([], [], [change, f"s += np.sum({name}[0] * {name}[-1])"]),
        ]

    def pattern(self):
        return self.pick(
            self.sum_of_terms,
            self.sum_of_terms,
            self.table,
            self.counted_while,
            self.stencil,
            self.stencil,
            self.rows_and_cells,
            self.products,
            self.buffers,
            self.repeated_work,
            self.changing_forms,
            self.history,
        )
