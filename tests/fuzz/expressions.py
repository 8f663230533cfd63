"""Writes random expressions of a given shape, and places that can be assigned.

A shape is a tuple of named lengths: "H" is `h`, "V" is `2 * h`, and "K" is `k`, which is 0, 1 or 2
and changes as the program runs. `h` is at least 3. Values stay near 1, and are compared only with
odd constants, so that rounding does not decide a branch.
"""

VECTOR, MATRIX = ("V",), ("H", "V")
LENGTHS = {"V": "len(x)", "H": "h", "K": "k", "V-1": "len(x) - 1", "V-2": "len(x) - 2"}
LENGTHS |= {"H-1": "h - 1", "H-2": "h - 2", "1": "1", "2": "2"}
_ON_ANY_AXIS = {
    "1": ["-1:", "{i}:{i} + 1", ":1"],
    "2": [":2", "-2:", "1::-1", "[2, 0]", "[1, 1]"],
    "K": [":k", "1:k + 1", "3 - k:3"],
}
SLICES = {  # by the length of the axis, then of the result
    "V": {
        "V": [":", ":", ":", ":", "::-1", "ORDER"],
        "V-1": ["1:", ":-1", "1:", ":-1", ":0:-1"],
        "V-2": ["2:", "1:-1", ":-2"],
        "H": ["::2", "1::2", "h:", ":h", "-2::-2", "{i}:{i} + h", "REPEATS", "-1 - REPEATS * {i}"],
        "H-1": ["2::2", ":h - 1"],
        "H-2": ["2:h", "2:-2:2"],
        **_ON_ANY_AXIS,
    },
    "H": {
        "H": [":", ":", ":", ":", "::-1", "REPEATS"],
        "H-1": ["1:", ":-1"],
        "H-2": ["2:", "1:-1", ":-2"],
        **_ON_ANY_AXIS,
    },
}
SHAPES = [(), (), (), (), VECTOR, VECTOR, VECTOR, ("V-1",), ("V-2",), ("H",), ("H",), MATRIX]
RARE_SHAPES = [("1",), ("2",), ("K",), ("H", "H"), ("V", "H"), ("H-2", "V-2"), ("H", "V-1")]
RARE_SHAPES += [("H", "1"), ("1", "V"), ("K", "V"), ("2", "2"), ("H", "K"), ("1", "1")]


def is_fancy(index):
    return any(mark in index for mark in ("[", "ORDER", "REPEATS"))


def size_of(shape):
    return f"({''.join(f'{LENGTHS[n]}, ' for n in shape).strip()})"


class Expressions:
    """`features` are those that this program may use. Each is rare, so that most compile whole."""

    def __init__(self, random, features):
        self.random, self.features = random, features
        self.counters = []  # (name, the length that it stays below, or None)
        self.vectors, self.matrices, self.scalars = [*"aabbcx"], [*"mmmqy"], [*"sst"]
        if "objects" in features:
            self.vectors += ["box.v", "state['v']", "BOX.v"]
            self.scalars += ["box.total", "state['s']", "BOX.total"]
        if "lists" in features:
            self.vectors += ["kept[-1]", "kept[k % len(kept)]"]
            self.scalars += ["terms[-1]", "terms[k % len(terms)]"]
        if "outside" in features:
            self.vectors.append("TABLE")
        if "parameters" in features:
            self.vectors.append("p.weights")
            self.scalars.append("p.gain")
        if "single" in features:
            self.vectors += ["z", "z"]

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *options):
        """One option; those that are functions are called only if they are picked."""
        option = self.random.choice(options)
        return option() if callable(option) else option

    def when(self, feature, *options):
        return options if feature in self.features else ()

    def shape(self):
        return self.pick(*RARE_SHAPES) if self.chance(0.25) else self.pick(*SHAPES)

    def small(self):
        """An integer from 0 to 2."""
        return self.pick("0", "1", "2", "k", "n % 3", *(f"{i} % 3" for i, _ in self.counters * 2))

    def index(self, length):
        fitting = [i for i, below in self.counters if below in (length, "H")]
        if fitting and self.chance(0.75):
            return self.pick(*fitting) + self.pick("", "", "", " - 1")
        if "errors" in self.features and self.chance(0.05):
            return f"{self.small()} * n"
        return self.pick(self.small, self.small, lambda: f"-1 - {self.small()}")

    def part(self, axis, length, views_only=False):
        options = [x for x in SLICES[axis][length] if not (views_only and is_fancy(x))]
        return self.pick(*options).format(i=self.small())

    def vector(self):
        if self.chance(0.12):
            return f"{self.pick(*self.matrices)}[{self.index('H')}]"
        return self.pick(*self.vectors)

    def place(self, shape, views_only=False):
        """A subscript that can be read or assigned."""
        matrix = self.pick(*self.matrices)
        if not shape:
            if self.chance(0.3):
                return f"{matrix}[{self.index('H')}, {self.index('V')}]"
            return f"{self.vector()}[{self.index('V')}]"
        if len(shape) == 1:
            if shape == ("1",) and self.chance(0.3):
                return f"{self.vector()}[{self.index('V')}, None]"
            if shape == ("H",) and not views_only and self.chance(0.1):
                return f"{matrix}[{self.pick('REPEATS', 'np.arange(h)')}, 2 * REPEATS]"
            if shape[0] in SLICES["H"] and self.chance(0.2):
                return f"{matrix}[{self.part('H', shape[0], views_only)}, {self.index('V')}]"
            return f"{self.vector()}[{self.part('V', shape[0], views_only)}]"
        rows, columns = shape
        if "1" in shape and self.chance(0.6):
            inner = self.place((columns if rows == "1" else rows,), views_only=True)
            return inner + ("[None]" if rows == "1" else "[:, None]")
        axes = "HV"
        if rows not in SLICES["H"] or (columns in SLICES["H"] and self.chance(0.3)):
            if columns not in SLICES["H"]:
                return None
            matrix, axes = f"{matrix}.T", "VH"
        first = self.part(axes[0], rows, views_only)
        return f"{matrix}[{first}, {self.part(axes[1], columns, views_only or is_fancy(first))}]"

    def leaf(self, shape):
        if not shape and self.chance(0.55):
            return self.pick(
                *self.scalars,
                *self.when("outside", "RATE", "CONFIG['gain']", "BOX.doubled"),
                *self.when("parameters", "r"),
            )
        place = self.place(shape)
        if place is None:
            return f"np.outer({self.leaf(shape[:1])}, {self.leaf(shape[1:])})"
        return place.removesuffix("[:]").removesuffix("[:, :]")

    def narrower(self, shape):
        """A shape that broadcasts to this one."""
        if not shape or self.chance(0.55):
            return shape
        return self.pick((), (), shape[1:], (*shape[:-1], "1"), ("1", *shape[1:]))

    def condition(self):
        return self.pick(
            lambda: f"{self.leaf(())} {self.pick(*'<>')} {self.pick(0.613, 0.171)}",
            lambda: f"{self.leaf(())} {self.pick(*'<>')} {self.pick(0.613, 0.171)}",
            lambda: f"{self.small()} {self.pick('==', '!=', '<')} 1",
            lambda: self.pick(
                "n > 2",
                f"({self.leaf(('2',))} > 0.613).{self.pick('any', 'all')}()",
                f"0.171 < {self.leaf(())} < 0.813",
                f"not (k and {self.leaf(())} > 0.613)",
                f"{self.small()} == 2 or {self.leaf(())} < 0.171",
            ),
            *self.when("outside", lambda: self.pick("CONFIG['is_on']", "CONFIG['mode'] == 'up'")),
        )

    def expression(self, shape, depth=2):
        if depth <= 0 or self.chance(0.2):
            return self.leaf(shape)

        def whole(shape=shape):
            return self.expression(shape, depth - 1)

        def other():
            return whole(self.narrower(shape))

        if self.chance(0.3):
            return (self.scalar, self.row, self.grid)[len(shape)](shape, whole)
        if self.chance(0.25):
            return self.unusual(shape, whole, other)
        return self.pick(
            lambda: f"np.{self.pick('sin', 'cos', 'tanh')}({whole()})",
            lambda: f"({other()} - 0.5 * {whole()})",
            lambda: f"({whole()} + {other()})",
            lambda: f"({whole()} * {other()})",
            lambda: f"({other()} * {whole()})",
            lambda: f"({whole()} / (1.5 + {other()} ** 2))",
            lambda: f"({self.pick('-', '1.0 * ', '0.7 * ')}{whole()})",
        )

    def unusual(self, shape, whole, other):
        leaf = self.leaf(shape)
        return self.pick(
            lambda: f"({whole()} if {self.condition()} else {whole()})",
            lambda: f"np.{self.pick('maximum', 'minimum')}({whole()}, 0.9 * {other()} + 0.013)",
            lambda: self.pick(f"abs({leaf} - 0.313)", f"np.clip({leaf}, 0.113, 0.713)"),
            lambda: f"({whole()} * 0 + 0.3)",
            lambda: f"({whole()} * ({other()} > 0.413))",
            lambda: f"np.where({leaf} > 0.613, {whole()}, {other()})[()]",
            lambda: f"np.where({leaf} > 0.313, np.{self.pick('sqrt', 'log')}({leaf}), 0.3)[()]",
            lambda: f"({whole()} * ({self.small()} - 1))",
            lambda: f"({whole()} * np.floor(1.3 * {other()} + 0.137).astype(np.int32))",
            *self.when("outside", lambda: f"SQUASH({whole()})", lambda: f"BOX({whole()})"),
            *self.when("single", *[lambda: f"np.asarray({whole()}).astype(single)[()]"] * 3),
            *self.when("complex", *[lambda: f"(({whole()} + 0.5j) * ({other()} - 1j)).imag"] * 3),
            *self.when("opaque", *[lambda: f"({whole()} * {self.draw(shape)})"] * 4),
        )

    def draw(self, shape):
        """A call that compiled code hands to Python."""
        return self.pick(
            "RANDOM.random()",
            "DICE.uniform(0.5, 1)",
            "RANDOM.normal(RATE, 0.1)",
            "RANDOM.uniform(low=0.1, high=WEIGHTS + 0.5)[k]",
            f"RANDOM.choice([0.5, 0.3 * {self.small()}])",
            f"RANDOM.uniform(0.2, 1, {size_of(shape if 'K' not in shape else ())})",
            f"(zlib.adler32(b'x', {self.small()}) % 3)",
        )

    def scalar(self, _, whole):
        shape = self.pick(VECTOR, VECTOR, ("H",), ("V-1",), ("2",), MATRIX)
        return self.pick(
            lambda: f"{whole(shape)}.{self.pick('mean', 'mean', 'max', 'min', 'var')}()",
            lambda: f"{whole(self.pick(('K',), ('2',), ('K', '2'), ('1',)))}.sum()",
            lambda: f"({whole(shape[:1])} @ {whole(shape[:1])} / h)",
            lambda: f"math.{self.pick('sin', 'atan', 'tanh')}({whole(())})",
            lambda: f"{self.pick('max', 'min')}({whole(())}, 0.413)",
            lambda: self.pick(
                f"float({whole(())})",
                f"{whole(('2',))}.prod()",
                f"np.trace({self.leaf(('H', 'H'))}) / h",
                f"sum(e * e for e in {self.leaf(('2',))})",
                f"{self.vector()}[np.argmax({self.vector()} + 0.0137 * WEIGHTS)]",
                f"{self.vector()}[{self.vector()} > 0.613].sum() / h",
            ).join("()"),
            *self.when("errors", lambda: f"math.log({self.leaf(())} + 0.113)", "(0.5 / k)"),
        )

    def row(self, shape, whole):
        (n,) = shape
        across = self.pick("H", "2") if n not in SLICES["H"] else self.pick("V", "H", "2")
        special = [
            f"np.roll({self.leaf(shape)}, {self.small()})",
            f"np.cumsum({self.leaf(shape)}) / h",
            f"np.sort({self.leaf(shape)})",
            f"np.full({LENGTHS[n]}, {self.leaf(())})",
            f"np.arange({LENGTHS[n]}) / h",
            *{
                "V": [
                    f"np.concatenate([{self.leaf(('H',))}, {self.leaf(('H',))}])",
                    f"np.pad({self.leaf(('V-2',))}, 1)",
                    f"np.convolve({self.vector()}, {self.leaf(('2',))}, 'same')",
                    f"{self.vector()}.reshape(2, h).T.flatten()",
                    f"np.array([e * {self.leaf(())} for e in {self.vector()}])",
                    "COUNTS * 0.25",
                ],
                "V-1": [f"np.diff({self.vector()})"] * 3,
                "H": [
                    f"{self.pick(*self.matrices)}.diagonal({self.small()}) * 1.0",
                    f"np.bincount(REPEATS, {self.leaf(shape)}, h)",
                    f"{self.vector()}.reshape(h, 2).sum(axis=1)",
                ],
                "2": [f"np.array([{self.leaf(())}, {self.leaf(())}])"] * 4,
            }.get(n, []),
        ]
        return self.pick(
            lambda: f"{whole((n, across))}.{self.pick('mean', 'mean', 'max')}(axis=1)",
            lambda: f"{whole((across, n))}.{self.pick('mean', 'mean', 'min')}(axis=0)",
            lambda: f"({whole((n, across))} @ {whole((across,))} / h)",
            lambda: f"({whole((across,))} @ {whole((across, n))} / h)",
            lambda: f"{whole()}{self.pick('[::-1]', '.copy()', '.copy()')}",
            *[f"({self.pick(*special)})"] * 3,
        )

    def grid(self, shape, whole):
        rows, columns = shape
        inner = self.pick("H", "H", "2", "K")
        return self.pick(
            lambda: f"({whole((rows, inner))} @ {whole((inner, columns))} / h)",
            lambda: f"({whole((rows,))}[:, None] {self.pick(*'*-')} {whole((columns,))})",
            lambda: f"{whole((columns, rows))}{self.pick('.T', '.T', '.T.copy()')}",
            lambda: (
                f"({whole()} - {self.leaf(shape)}.sum(axis={self.pick(0, 1)}, keepdims=True) / h)"
            ),
            lambda: f"({whole()}[:, :, None] * {self.leaf((columns, '2'))}).mean(axis=2)",
            lambda: f"(np.broadcast_to({whole((columns,))}, {size_of(shape)}) * {self.leaf(())})",
        )
