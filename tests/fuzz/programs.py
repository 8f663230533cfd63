"""Writes a whole random program, and plans how to call and check it."""

import linecache
import re
import zlib
from dataclasses import dataclass

from hypothesis import strategies

from tests.fuzz import along
from tests.fuzz.patterns import Patterns
from tests.fuzz.statements import indented
from tests.fuzz.world import LAYOUTS, PRELUDE, Plan

FEATURES = {  # and the share of programs that may use each
    "objects": 0.15,
    "lists": 0.15,
    "outside": 0.25,
    "parameters": 0.12,
    "helpers": 0.15,
    "closures": 0.06,
    "generators": 0.1,
    "inner derivatives": 0.04,
    "single": 0.1,
    "complex": 0.04,
    "opaque": 0.06,
    "errors": 0.08,
    "unstageable": 0.07,
}
IMPURE = ("objects", "outside", "opaque", "errors", "single")  # for `along`
FIRST_VALUES = {  # each may use those after it
    "box": ["Box(x * 0.5, 0.3)", "Box(a, x[1])"],
    "state": ["{'v': x[::-1], 's': 0.2}", "{'v': x * x, 's': x[2]}"],
    "kept": ["[x * 0.5]", "[a, b]"],
    "terms": ["[x[1]]", "[0.5, x[0]]"],
    "z": ["x.astype(single)", "np.ones(len(x), single)"],
    "c": ["np.ones(len(x))", "np.zeros_like(x)", "x[::-1]", "a"],
    "b": ["x * x", "0.9 - x", "y[1]", "WEIGHTS.copy()"],
    "a": ["x", "x.copy()", "x.copy()"],
    "q": ["np.zeros((h, len(x)))", "y * x", "y * y"],
    "m": ["y", "y.copy()", "y.copy()"],
    "s": ["x[0]", "x[0]", "0.0"],
    "t": ["0.5", "y[0, 1]", "0.0"],
    "k": ["1", "n % 3"],
    "h": ["len(y)"],
}
# Unlike a plain sum, these tell every position from every other.
SUMMARIES = {
    **{name: f"{name} @ WEIGHTS" for name in ("a", "c", "x", "z", "TABLE")},
    "b": "(b * b) @ WEIGHTS",
    **{name: f"({name} * GRID).sum()" for name in "my"},
    "q": "(q * q * GRID).sum()",
    "s": "s * x[1]",
    "t": "0.7 * t",
    "k": "k",
    "box": "box.v @ WEIGHTS + box.total",
    "BOX": "BOX.v @ WEIGHTS * BOX.total",
    "state": "state['v'] @ WEIGHTS * state['s']",
    "kept": "(kept[-1] * kept[len(kept) // 2]) @ WEIGHTS",
    "terms": "terms[-1] * terms[len(terms) // 2]",
    "p": "p.weights @ WEIGHTS * p.gain",
}
# One compilation is most of a program's cost, so each has one, and a second opinion without any.
COMPILED = {
    "gradient native": 51,
    "gradient threads": 15,
    "limited native": 7,
    "pullback native": 5,
    "forward native": 8,
    "value native": 8,
    "second native": 3,
    "gradient parts": 3,
}
OCCASIONAL = {
    None: 60,
    "gradient eager": 5,
    "forward eager": 2,
    "value eager": 2,
    "pullback eager": 3,
    "limited eager": 6,
    "second eager": 5,
    "gradient concrete": 4,
    "forward concrete": 1,
    "gradient eager-parts": 5,
    "forward eager-parts": 1,
    "gradient nested": 3,
    "forward nested": 1,
    "pullback nested": 1,
    "second_in_reverse eager": 3,
}


@dataclass(frozen=True)
class Program:
    source: str
    plan: Plan

    def __str__(self):
        return self.source.replace("def f(", f"@case({self.plan})\ndef f(")

    def define(self):
        return define(self.source, PRELUDE)["f"]


def define(source, names=()):
    """The globals that `source` leaves. Its text is put where a notebook would put it."""
    name = f"<random program {zlib.crc32(source.encode())}>"
    linecache.cache[name] = len(source), None, source.splitlines(True), name
    namespace = dict(names)
    exec(compile(source, name, "exec"), namespace)
    return namespace


def _names(lines):
    return set(re.findall(r"(?<![.'\w])[A-Za-z]\w*", "\n".join(lines)))


def _function(writer, header, body, result):
    """Declares the variables that the lines use."""
    lines = [line.replace("RESULT", result) for line in [*body, "return RESULT"]]
    for name, options in FIRST_VALUES.items():
        if name in _names(lines):
            lines.insert(0, f"{name} = {writer.pick(*options)}")
    if rebound := sorted(_names(lines) & {"RATE", "CALLS"}):
        lines.insert(0, f"global {', '.join(rebound)}")
    return [header, *indented(lines)]


def _helper(random, features, half, name):
    writer = Patterns(random, features - {"parameters", "closures"}, half, [])
    writer.trips = 16
    body = writer.block(1, 2)
    result = f"{writer.expression(('V',), writer.pick(0, 1))}, {writer.leaf(())}"
    return [*_function(writer, f"def {name}(x, y, n):", body, result), "", ""]


def _result(writer, body, has_extras):
    used = [name for name in SUMMARIES if name in _names(body)]
    # Each term takes time to compile, and those for what is only read rarely show a fault.
    changed = _names(re.split(r"\[|= ", line.split("out=")[-1])[0] for line in body)
    terms = [SUMMARIES[x] for x in used if writer.chance(0.9 if x in changed else 0.2)]
    objective = " + ".join(terms or ["x @ WEIGHTS"])
    if not has_extras:
        return objective
    extras = [name for name in used if name in FIRST_VALUES and name != "box"] + ["x[1:]"]
    chosen = writer.random.sample(extras, min(len(extras), writer.pick(1, 2)))
    if "single" in writer.features:  # by convention, `0.0` comes out as the type it may become
        chosen = [f"float({x})" if x in ("s", "t") else x for x in chosen]
    return f"{objective}, ({', '.join(chosen)},)"


def weighted(random, weights):
    return random.choices(list(weights), list(weights.values()))[0]


def _ways(random):
    compiled = weighted(random, COMPILED)
    is_forward = compiled.startswith("forward")
    ways = [compiled, "pullback unoptimised"] if is_forward else ["forward unoptimised", compiled]
    if compiled.startswith(("value", "second")):
        ways.insert(1, "gradient eager")
    return tuple(dict.fromkeys(filter(None, [*ways, weighted(random, OCCASIONAL)])))


def write_program(random):
    features = {name for name, share in FEATURES.items() if random.random() < share}
    half = random.choice([3, 3, 3, 3, 4, 4, 4, 5, 5, 7, 8, 9, 18, 19, 19, 32])
    half = min(half, 9) if "unstageable" in features else half  # these run one number at a time
    helpers = ["helper"] if features & {"helpers", "inner derivatives"} else []
    lines = [line for name in helpers for line in _helper(random, features, half, name)]
    writer = Patterns(random, features, half, helpers)
    if writer.chance(0.5):
        body = [*writer.spoiler(), *writer.pattern(), *writer.spoiler()]
        body += writer.pattern() if writer.chance(0.15) else []
    else:
        body = [*writer.block(3, 2), *writer.statement(2)]
    body += writer.call() if helpers and "helper" not in _names(body) else []
    body = [f"t *= {writer.draw(())}", *body] if "opaque" in features else body
    if "opaque" in features and writer.chance(0.3):  # Python takes over, and must repeat no call
        body.append("t += int(x[0] > -99) * 2**62 * 4 % 7")
    # What is not a parameter is a global, and so is not differentiated.
    parameters = ["x", *["y"] * writer.chance(0.7), *writer.when("parameters", "p", "r"), "n"]
    ways, layout = _ways(random), random.choice(LAYOUTS) if writer.chance(0.25) else "plain"
    if "unstageable" in features:  # so that its loops and calls are compiled one by one
        body = ["eval('0')", *body, *writer.write()]
        engine = writer.pick("parts", "nested", *["eager-parts"] * 3)
        ways = ("forward concrete", f"gradient {engine}")
    is_pure = features.isdisjoint(IMPURE) and parameters == ["x", "y", "n"] and layout == "plain"
    if is_pure and half < 8:
        for name in random.sample(list(along.OPERATORS), 2):
            ways += (f"{name} {'native' if writer.chance(0.1) else 'eager'}",)
    has_extras = any("jacobian" in way for way in ways) or writer.chance(0.22)
    result = _result(writer, body, has_extras=has_extras)
    lines += _function(writer, f"def f({', '.join(parameters)}):", body, result)
    changes = [name for name in ("lengths", "integers") if writer.chance(0.25)]
    plan = Plan(
        ways,
        half=half,
        n=random.choice([0, 1, 2, 3, 3, 4, 4, 5]),
        layout=layout,
        changes=(*changes, *["code"] * ("outside" in features and writer.chance(0.15))),
        is_foreseen=writer.chance(0.9),
        is_single="single" in features and writer.chance(0.3),
        shares_repeats=writer.chance(0.4),
    )
    return Program("\n".join(lines) + "\n", plan)


# Hypothesis picks the seeds. `shrinking` cuts a failure down in far fewer compilations than it can.
programs = strategies.randoms(use_true_random=True).map(write_program)
