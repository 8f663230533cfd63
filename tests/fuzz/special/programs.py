"""Writes a smooth program out of parts, its twin, and the calls to make of it."""

import re
import textwrap
from dataclasses import dataclass, replace

from tests.fuzz.programs import define, weighted
from tests.fuzz.special.operators import OPERATORS
from tests.fuzz.special.parts import PARTS, SPELLINGS
from tests.fuzz.ways import BACKENDS, WRAPPERS

FAMILIES = {
    "kink": 30,
    "zero times infinity": 14,
    "arm": 22,
    "memory": 12,
    "spectrum": 10,
    "lasting tie": 12,
}
ENGINES = {"eager": 40, "concrete": 38, "eager-parts": 6, "native": 14, "parts": 2}
DATA = (0.25, 0.5, 0.75, 0.5)
GLOBALS = {  # a program has those that it names
    "functools": "import functools",
    "math": "import math",
    "np": "import numpy as np",
    "linalg": "from scipy import linalg",
    "special": "from scipy import special",
    "DATA": f"DATA = np.array({list(DATA)})",
    "WEIGHTS": "WEIGHTS = np.array([0.9, -0.6, 0.4, 1.1])",
    "PADDING": "PADDING = np.array([1.0, 1.0, 0.0, 0.0])",
    "SITES": "SITES = np.array([[0.0, 0.0], [1.5, 0.0], [0.0, 1.5], [1.5, 1.5]])",
    "SHEARS": "SHEARS = 0.08 * np.sin(np.arange(36.0) ** 2).reshape(3, 3, 4)",
    "MODES": "MODES = 0.05 * np.sin(np.arange(36.0) ** 2).reshape(3, 3, 4)\n"
    "MODES = MODES + MODES.transpose(1, 0, 2)",
    "RANDOM": "RANDOM = np.random.default_rng(0)",
    "CALLS": "CALLS = [0]",
    "HISTORY": "HISTORY = []",
    "LATEST": "LATEST = np.zeros(4)",
}
BASES = [
    "np.eye(3)",
    "np.eye(3)",
    "np.diag([1.0, 1.0, 1.4])",
    "np.diag([1.5, 0.9, 0.9])",
    "0.9 * np.eye(3) + np.outer([1, 2, 2], [1, 2, 2]) / 15",  # repeated only up to rounding
]
# Each with the kind of point at which it is zero.
LINEAR = {
    "x": "zeros",
    "(x - DATA)": "data",
    "(x - x[::-1])": "equal",
    "(x - np.roll(x, 1))": "equal",
}
BOUNDED = {"x": "zeros", "(1 - x)": "ones", "x * (1 - x)": "zeros"}  # for x from 0 to 1
SCALES = ["", "", "", "0.25 * ", "0.5 * ", "0.7 * ", "1.3 * ", "2 * ", "3 * "]
GLUE = [
    "y = y + u",
    "y += WEIGHTS * u",
    "y = 0.5 * y + u * np.cos(x)",
    "y *= 1 + 0.5 * np.tanh(u)",
    "y[1:] += (u * WEIGHTS)[:-1]",
    "y = y[::-1] - u",
    "y = y + np.sqrt(1 + (u + 0.5) ** 2)",
]
DRAW = "y = y * RANDOM.uniform(0.5, 1.5)"
EFFECTS = ["CALLS[0] += 1", "CALLS[0] += 1", "HISTORY.append(y[0])", "LATEST[:] += y", DRAW]
OVERWRITE = "x[:] = 0.5 * x + 0.3"
SEQUENCES = [  # of calls. Two with the same last word are at the same point.
    ("special", "generic"),
    ("generic", "special", "special"),
    ("special", "special", "generic"),
    ("plain special", "special", "another"),
    ("generic", "plain special", "special"),
    ("plain generic", "generic", "special"),
    ("generic", "generic", "special"),
    ("special", "another", "special"),
]


@dataclass(frozen=True)
class Stage:
    """One use of a part. It adds to `y`, and may read the `z` and `u` of the stage before."""

    label: str
    definitions: str
    lines: str


@dataclass(frozen=True)
class Call:
    kind: str
    point: tuple  # or a tuple of points, for `vmap`
    direction: tuple
    is_plain: bool


@dataclass(frozen=True)
class Program:
    stages: tuple[tuple[Stage, Stage], ...]  # each with its twin
    effects: tuple[str, ...]
    result: str
    operator: str
    engine: str
    calls: tuple[Call, ...]

    def source(self, is_twin=False):
        stages = [pair[is_twin] for pair in self.stages]
        lines = ["y = 0.5 * x + 0.2", "z = u = x", *(stage.lines for stage in stages)]
        lines += [line for line in self.effects if line == DRAW or not is_twin]
        lines += [f"return {self.result}"]
        blocks = [stage.definitions for stage in stages if stage.definitions]
        text = "\n\n\n".join([*blocks, _function("f(x)", "\n".join(lines))])
        used = [
            line for name, line in GLOBALS.items() if re.search(rf"(?<!\.)\b{name}\b", f"np {text}")
        ]
        return "\n".join(used) + f"\n\n\n{text}\n"

    def script(self):
        """Defines `f`, and `derive(x, v)` for its value and derivative."""
        operator, lines = OPERATORS[self.operator], ["import undertow as ut"]
        if wrapper := WRAPPERS.get(self.engine):
            name = wrapper.__name__
            lines += [f"from tests.support import {name}", f"f = {name}(f)"]
        lines += [f"operator = {operator.made}"] if operator.made else []
        lines += [f"derive = lambda x, v: ({operator.call})"]
        backend = f"backend={BACKENDS.get(self.engine, 'eager')!r}"
        return self.source() + "\n\n" + re.sub(r"\bON\b", backend, "\n".join(lines)) + "\n"

    def twin(self, draws, names):
        """Every call of it draws from a generator in the state `draws`."""
        space = define(self.source(is_twin=True), names)

        def drawing_the_same(x):
            space["RANDOM"].bit_generator.state = draws
            return space["f"](x)

        return drawing_the_same if draws else space["f"]

    def labels(self):
        """What a summary counts it under."""
        parts = {f"part: {stage.label}" for stage, _ in self.stages}
        families = {label.replace("part", "family", 1).split(",")[0] for label in parts}
        return {*parts, *families, f"operator: {self.operator}", f"engine: {self.engine}"}

    def __str__(self):
        lines = []
        if self.engine.endswith("parts"):
            lines += [
                "from undertow.runtime import partial_compilation",
                "partial_compilation.COMPILE_COST = 0",
            ]
        for call in self.calls:
            x, v = (f"np.array({numbers})" for numbers in (call.point, call.direction))
            text = f"f({x})" if call.is_plain else f"print(derive({x}, {v}))"
            lines.append(f"{text}  # {call.kind}")
        return self.script() + "\n".join(lines) + "\n"


def _indented(text):
    return textwrap.indent(text, "    ")


def _function(header, body):
    return f"def {header}:\n{_indented(body)}"


def _spelled(random, text):
    choice = re.compile(rf"\b({'|'.join(SPELLINGS)})\b|\{{([^{{}}]*)\}}")
    while found := choice.search(text):
        new = SPELLINGS[found[1]] if found[1] else random.choice(found[2].split("|"))
        text = text[: found.start()] + new + text[found.end() :]
    return text


def _argument(random, part, anchors):
    """A variable, and a line that sets it. It notes in `anchors` where that is zero.

    Near a removable singularity the program's own formula loses digits, and so must its derivative.
    So a "simple" argument is either zero or well away from it, at every point that is used. That
    holds for the differences within a "linear" one too, which is also the same in every engine.
    """
    if part.needs in ("anything", "simple") and anchors and random.random() < 0.35:
        return "z", random.choice(["", "", "z = np.tanh(z)", "z = -z[::-1]"])
    is_bounded = part.needs == "not negative" and random.random() < 0.7
    forms = BOUNDED if is_bounded else LINEAR
    form = random.choice(["x", *forms])
    anchors += [forms[form], *["bounded"] * is_bounded]
    square = " ** 2" if part.needs == "not negative" and not is_bounded else ""
    name = "w" if part.needs == "not negative" else "z"  # `z` stays simple, for the next stage
    return name, f"{name} = {random.choice(SCALES)}{form}{square}"


def _application(random, part, z):
    """Lines that set `u`, with `PART` for the function."""
    whole, i = [f"u = PART({z})"] * 3, random.randrange(4)
    by_number = [
        f"u = PART({z}[{i}])",
        f"u = np.array([PART(e) for e in {z}])",
        f"u = np.zeros_like(x)\nfor i in range(len(x)):\n    u[i] = PART({z}[i])",
    ]
    options = {"vector": whole, "number": by_number, "either": whole * 2 + by_number}
    return random.choice(options[part.takes])


def _stage(random, part, name, anchors):
    z, argument = _argument(random, part, anchors)
    if part.needs == "anything" and random.random() < 0.25:
        z = random.choice(["(z / (1 + u * u))", "(z * np.tanh(u))"])
        argument, z = f"{argument}\ninner = {z}", "inner"
    use, glue = _application(random, part, z), random.choice(GLUE)
    lines = f"{use}\n{glue}"
    if random.random() < 0.15:
        lines = f"for _ in range(2):\n{_indented(lines)}"
    if part.is_like_z and z == "z" and not re.search(r"\[\d\]", use):
        lines += "\nz = u"
    is_inline, base = use == f"u = PART({z})" and random.random() < 0.6, random.choice(BASES)

    def written(text):
        text = _spelled(random, text).replace("BASE", base)
        body = f"{argument}\n{lines}".strip()
        if "PART" not in text and "return" not in text:
            if is_inline:
                inline = re.sub(r"\bz\b", z, text)
                return Stage(f"{part.family}, {part.name}", "", body.replace(f"PART({z})", inline))
            text = f"return {text}"
        text = text if "PART" in text else _function("PART(z)", text)
        return Stage(
            f"{part.family}, {part.name}", *(x.replace("PART", name) for x in (text, body))
        )

    return written(part.text), written(part.twin)


def _generic(random, is_bounded):
    """No two of its numbers are close, and none is close to 0, 1 or the data.

    They are sixty-fourths, so that differences which should be equal are so to the last bit.
    """
    sizes = random.sample([8, 24, 40, 56], 4)
    signs = [1] if is_bounded else [1, -1]
    return [random.choice(signs) * (x + random.randint(-2, 2)) / 64 for x in sizes]


def _special(random, anchors):
    generic = _generic(random, "bounded" in anchors)
    kind = random.choice([x for x in anchors if x != "bounded"])
    points = {"zeros": [0.0] * 4, "ones": [1.0] * 4, "data": DATA, "equal": generic[:1] * 4}
    if random.random() < 0.65:
        return kind, points[kind]
    others = [points[x] for x in anchors if x in points]
    point = [random.choice([generic, *others])[i] for i in range(4)]
    i = random.randrange(4)
    point[i] = points[kind][i]
    return f"partly {kind}", point


def _calls(random, operator, anchors):
    points = {name: _special(random, anchors) for name in ("special", "another")}
    points["generic"] = "generic", _generic(random, "bounded" in anchors)
    for word in random.choice(SEQUENCES):
        kind, point = points[word.split()[-1]]
        direction = [round(random.choice([1, -1]) * random.uniform(0.2, 1), 2) for _ in point]
        if "bounded" in anchors and OPERATORS[operator].is_on_a_line:
            direction = [{0: abs(v), 1: -abs(v)}.get(x, v) for x, v in zip(point, direction)]
        is_plain, point = word.startswith("plain"), tuple(point)
        if operator.startswith("vmap") and not is_plain:
            point = point, tuple(random.choice(list(points.values()))[1])
        yield Call(kind, point, tuple(direction), is_plain)


def write_program(random):
    families = [weighted(random, FAMILIES) for _ in range(random.choice([2, 2, 2, 3, 3, 4]))]
    shares = {name: operator.share for name, operator in OPERATORS.items()}
    operator, anchors, stages = weighted(random, shares), [], []
    for k, family in enumerate(families):
        fit = [x for x in PARTS if x.family == family and x.order >= OPERATORS[operator].order]
        stages.append(_stage(random, random.choice(fit), f"part{k}", anchors))
    results = ["y @ WEIGHTS", "np.sum((y - DATA) ** 2)", "np.log(1 + y @ y) + y[1]"]
    results += ["y"] * 6 * OPERATORS[operator].takes_vectors
    effects = EFFECTS + [OVERWRITE] * OPERATORS[operator].passes_x_itself
    return Program(
        tuple(stages),
        tuple(dict.fromkeys(random.sample(effects, random.choice([0, 0, 0, 1, 1, 2])))),
        random.choice(results),
        operator,
        weighted(random, ENGINES),
        tuple(_calls(random, operator, anchors)),
    )


def _simpler(program):
    for name in ("stages", "calls", "effects"):
        items = getattr(program, name)
        for k in range(len(items)):
            yield replace(program, **{name: items[:k] + items[k + 1 :]})
    if program.engine != "eager":
        yield replace(program, engine="eager")


def shrink(program, fault_of):
    """Drops whole stages, calls and effects, so that the twin stays a twin."""
    fault = fault_of(program)
    while found := next((x for x in _simpler(program) if fault_of(x) == fault), None):
        program = found
    return program
