"""Smooth functions of `z`, written as users write them, each with a twin that is plainly smooth.

Most have their special point at `z = 0`. In the text, `{a|b}` is a random choice, and the words of
`SPELLINGS` stand for such choices. A twin runs on complex numbers, with the names of `twins.NAMES`.
"""

import textwrap
from dataclasses import dataclass

SPELLINGS = {
    "IS_ZERO": "{z == 0|z == 0.0|abs(z) < TINY|abs(z) <= TINY|np.isclose(z, 0)}",
    "ALL_ZERO": "{not z.any()|np.all(z == 0)|np.allclose(z, 0)|np.max(np.abs(z)) < TINY}",
    "IS_LAST": "{np.array_equal(z, last)|(z == last).all()|np.allclose(z, last)"
    "|np.abs(z - last).max() < TINY}",
    "TINY": "{1e-15|1e-12|1e-12|1e-10|1e-8|1e-6}",
    "RELU": "{np.maximum(z, 0)|np.maximum(0, z)|np.where(z > 0, z, 0)|np.clip(z, 0, None)"
    "|z * (z >= 0)}",
    "NEGATIVE": "{np.minimum(z, 0)|np.minimum(0, z)|-np.maximum(-z, 0)|np.where(z < 0, z, 0)}",
    "ABS": "{abs|np.abs|np.abs|np.fabs}",
    "LENGTH": "{np.linalg.norm(z)|np.sqrt(z @ z)|np.sum(z**2) ** 0.5}",
    "COSTLY": "np.sin(z) + 0.3 * z * z[::-1]",
}


@dataclass(frozen=True)
class Part:
    family: str
    name: str
    text: str  # an expression, the body of a function, or definitions that end with `PART`
    twin: str
    takes: str  # "number", "vector" of four, or "either"
    order: int  # of the highest derivative that it has everywhere, up to 3
    needs: str  # what `z` may be: see `programs._argument`
    is_like_z: bool  # whether it rises through zero with `z`, so that another part can take it


PARTS = []


def _family(family, usually_needs):
    def add(name, text, twin, takes="either", order=3, needs=usually_needs, is_like_z=False):
        text, twin = (textwrap.dedent(x).strip() for x in (text, twin))
        PARTS.append(Part(family, name, text, twin, takes, order, needs, is_like_z))

    return add


kink = _family("kink", "anything")
kink("two ramps", "RELU + NEGATIVE", "z", is_like_z=True)
kink("sign times abs", "{np.sign(z) * ABS(z)|np.copysign(ABS(z), z)}", "z", is_like_z=True)
kink("ramp less abs", "2 * (RELU) - ABS(z)", "z", is_like_z=True)
kink("builtin ramps", "{max(z, 0.0)|max(0.0, z)} + {min(z, 0.0)|min(0, z)}", "z", "number")
kink(
    "abs squared",
    "{ABS(z) ** 2|ABS(z) * ABS(z)|np.square(ABS(z))|(RELU) ** 2 + (NEGATIVE) ** 2}",
    "z * z",
)
kink("even of abs", "np.cos({ABS(z)|np.maximum(z, -z)|np.copysign(z, 1.0)})", "np.cos(z)")
kink("odd of abs", "np.sign(z) * np.tanh(ABS(z))", "np.tanh(z)", is_like_z=True)
kink("two clips", "np.clip(z, -9, 0) + np.clip(z, 0, 9)", "z", is_like_z=True)
kink("softplus", "RELU + np.log1p(np.exp(-ABS(z)))", "softplus(z)")
kink("log sigmoid", "NEGATIVE - np.log1p(np.exp(-ABS(z)))", "-softplus(-z)")
kink("cross-entropy", "RELU - 0.3 * z + np.log(1 + np.exp(-ABS(z)))", "softplus(z) - 0.3 * z")
kink("log cosh", "ABS(z) + np.log1p(np.exp(-2 * ABS(z)))", "z + softplus(-2 * z)")
kink(
    "sigmoid",
    """
    e = np.exp(-ABS(z))
    return np.where(z {>|>=} 0, 1 / (1 + e), e / (1 + e))
    """,
    "1 / (1 + np.exp(-z))",
)
kink(
    "softplus with if",
    """
    if z {>|>=} 0:
        return z + math.log1p(math.exp(-abs(z)))
    return math.log1p(math.exp({z|-abs(z)}))
    """,
    "softplus(z)",
    "number",
)
kink(
    "sign with if",
    """
    if z > 0:
        return np.tanh(z)
    if z < 0:
        return -np.tanh(-z)
    return 0.0
    """,
    "np.tanh(z)",
    "number",
)
kink("symlog", "np.sign(z) * np.log1p(ABS(z))", "side(z) * np.log(1 + side(z) * z)", order=1)
kink("signed square", "{z * ABS(z)|np.sign(z) * z**2}", "side(z) * z * z", order=1)
kink("abs cubed", "ABS(z) ** 3", "side(z) * z**3", order=2)
kink("ramp cubed", "(RELU) ** 3", "(side(z) > 0) * z**3", order=2)
kink("elu", "RELU + np.expm1(NEGATIVE)", "np.where(side(z) > 0, z, np.exp(z) - 1)", order=1)
_HUBER = """
    size = ABS({0})
    inner = {{np.minimum(size, {1})|np.minimum({1}, size)|np.clip(size, 0, {1})}}
    return {{inner * (size - inner / 2)|np.where(size < {1}, size**2 / 2, {1} * (size - {1} / 2))}}
    """
kink("Huber", _HUBER.format("z", 1.345), "huber(z, 1.345)", needs="linear")
kink("Huber at its joint", _HUBER.format("z + 1", 1.0), "huber(z + 1, 1.0)", order=1)
kink(
    "larger and smaller",
    "np.sin(np.maximum({z, z[::-1]|z[::-1], z})) + np.sin(np.minimum({z, z[::-1]|z[::-1], z}))",
    "np.sin(z) + np.sin(z[::-1])",
    "vector",
)
kink(
    "logaddexp",
    "np.maximum(z, z[::-1]) + np.log1p(np.exp(-ABS(z - z[::-1])))",
    "z + softplus(z[::-1] - z)",
    "vector",
)
kink(
    "max plus min", "{np.max(z[:2])|max(z[:2])} + {z[:2].min()|min(z[:2])}", "z[0] + z[1]", "vector"
)
kink(
    "range squared",
    "{np.ptp(z[1:3])|(z[1:3].max() - z[1:3].min())} ** 2",
    "(z[1] - z[2]) ** 2",
    "vector",
)
kink(
    "median of three",
    "{np.median(z[:3])|np.sort(z[:3])[1]} + z[:3].max() + z[:3].min()",
    "z[:3].sum()",
    "vector",
)
kink(
    "sum in order",
    "np.sum(np.sin({np.sort(z)|z[np.argsort(z)]|np.array(sorted(z))}))",
    "np.sum(np.sin(z))",
    "vector",
)
kink(
    "shifted logsumexp",
    """
    top = {z.max()|np.max(z)|z[np.argmax(z)]}
    return top + np.log(np.sum(np.exp(z - top)))
    """,
    "np.log(np.sum(np.exp(z)))",
    "vector",
)
kink("norm squared", "(LENGTH) ** 2", "z @ z", "vector", needs="simple")
kink("even of norm", "np.cos(LENGTH)", "np.cos(np.sqrt(z @ z))", "vector", needs="simple")
kink("spread squared", "np.std(z) ** 2", "np.mean((z - z.mean()) ** 2)", "vector", needs="linear")
kink(
    "even of hypot",
    "np.cos({np.hypot(z, z[::-1])|np.abs(z + 1j * z[::-1])})",
    "np.cos(np.sqrt(z * z + z[::-1] ** 2))",
    "vector",
    needs="simple",
)
kink("hypot of abs", "np.hypot(1.0, ABS(z))", "np.sqrt(1 + z * z)")

edge = _family("zero times infinity", "not negative")
edge("cbrt cubed", "np.cbrt(z) ** 3", "z", needs="simple", is_like_z=True)
edge("signed root squared", "np.sign(z) * np.sqrt(ABS(z)) ** 2", "z", needs="simple")
edge("cos of root", "np.cos({np.sqrt(z)|z**0.5})", "np.cos(np.sqrt(z))")
edge("cosh of root", "math.cosh(math.sqrt(z))", "np.cosh(np.sqrt(z))", "number")
edge("root times its sine", "np.sqrt(z) * np.sin(np.sqrt(z))", "z * sinc(np.sqrt(z))")
edge("root squared", "{np.sqrt(z) ** 2|np.sqrt(z) * np.sqrt(z)|(z**0.25) ** 4}", "z")
edge("variance component", "np.log(np.hypot(0.5, np.sqrt(z)))", "np.log(0.25 + z) / 2")
edge("exp of log", "np.exp(np.log(z) - z)", "z * np.exp(-z)")
edge("Poisson", "np.exp({2 * np.log(z)|special.xlogy(2, z)} - z)", "z * z * np.exp(-z)")
edge("logaddexp of log", "np.logaddexp(np.log(z), 0.5)", "np.log(z + np.exp(0.5))")
edge("odds", "{special.expit(np.log(z))|1 / (1 + np.exp(-np.log(z)))}", "z / (1 + z)")
edge("resistors in parallel", "1 / (np.reciprocal(z) + 2)", "z / (1 + 2 * z)")
edge(
    "mixture",
    """
    terms = np.log(np.append(z, 0.5)) + np.linspace(-1, 1, 5)
    return {special.logsumexp(terms)|terms.max() + np.log(np.exp(terms - terms.max()).sum())}
    """,
    "np.log(np.append(z, 0.5) @ np.exp(np.linspace(-1, 1, 5)))",
    "vector",
)

arm = _family("arm", "simple")
arm("sinc with where", "np.where(IS_ZERO, 1.0, np.sin(z) / z)", "sinc(z)")
arm("exprel with where", "np.where(IS_ZERO, 1.0, np.expm1(z) / z)", "exprel(z)")
arm("library", "np.sinc(z) + special.exprel(z)", "sinc(np.pi * z) + exprel(z)")
arm("exprel with truth", "np.expm1(z) / z if {z|z != 0} else 1.0", "exprel(z)", "number")
arm(
    "Box-Cox",
    "math.log(2.5) if IS_ZERO else (2.5**z - 1) / z",
    "np.log(2.5) * exprel(np.log(2.5) * z)",
    "number",
)
arm(
    "safe divisor",
    """
    is_small = IS_ZERO
    safe = np.where(is_small, 1.0, z)
    return np.where(is_small, 0.5, (1 - np.cos(safe)) / safe**2)
    """,
    "sinc(z / 2) ** 2 / 2",
)
arm(
    "Bernoulli",
    """
    if {IS_ZERO|not z|math.isclose(z, 0, abs_tol=TINY)|-1e-9 < z < 1e-9}:
        return {1.0|1.0|1 - z / 2}
    return z / {np|math}.expm1(z)
    """,
    "1 / exprel(z)",
    "number",
)
arm(
    "masked write",
    """
    out, rest = np.ones(len(z)), ~(IS_ZERO)
    out[rest] = np.tanh(z[rest]) / z[rest]
    return out
    """,
    "sinc(1j * z) / np.cosh(z)",
    "vector",
)
arm(
    "divide where",
    "np.divide(np.expm1(z), z, out=np.ones_like(z), where=z != 0)",
    "exprel(z)",
    "vector",
)
arm("flush to zero", "np.where(IS_ZERO, 0.0, np.tanh(z))", "np.tanh(z)", is_like_z=True)
arm(
    "nothing to do",
    """
    if ALL_ZERO:
        return WEIGHTS
    return WEIGHTS * np.exp(0.3 * z) + z[::-1]
    """,
    "WEIGHTS * np.exp(0.3 * z) + z[::-1]",
    "vector",
)
arm(
    "skipped terms",
    """
    total = 0.0
    for i in range(len(z)):
        if {z[i] == 0|not z[i]|abs(z[i]) < TINY}:
            continue
        total += WEIGHTS[i] * np.sin(z[i])
    return total
    """,
    "WEIGHTS @ np.sin(z)",
    "vector",
)
arm(
    "factor of one",
    """
    factor = 1 + z
    if {factor == 1|abs(factor - 1) < TINY|math.isclose(factor, 1)}:
        return math.sin(0.7)
    return math.sin(0.7 * factor)
    """,
    "np.sin(0.7 * (1 + z))",
    "number",
)
arm(
    "divided difference",
    """
    a, b = z[0], z[1]
    if {a == b|abs(a - b) < TINY|np.isclose(a, b)}:
        return np.cos({a|b})
    return (np.sin(a) - np.sin(b)) / (a - b)
    """,
    "np.cos((z[0] + z[1]) / 2) * sinc((z[0] - z[1]) / 2)",
    "vector",
    needs="linear",
)
arm(
    "Rodrigues",
    """
    z, v = z[:3], WEIGHTS[:3]
    angle = LENGTH
    if {angle == 0|not angle|angle < TINY|angle < TINY}:
        return v[0]
    axis = z / angle
    turned = v * np.cos(angle) + np.cross(axis, v) * np.sin(angle)
    return (turned + axis * (axis @ v) * (1 - np.cos(angle)))[0]
    """,
    "(linalg.expm(np.cross(np.eye(3), z[:3])) @ WEIGHTS[:3])[0]",
    "vector",
)
arm(
    "quaternion",
    """
    angle = LENGTH
    return np.sin(angle / 2) * z / angle if {angle > TINY|z @ z > 1e-12} else {np.zeros(4)|z / 2}
    """,
    "z / 2 * sinc(np.sqrt(z @ z) / 2)",
    "vector",
)

memory = _family("memory", "linear")
memory(
    "last in an attribute",
    """
    class Model_PART:
        def __init__(self):
            self.last, self.value, self.runs = {None|np.full(4, 9.0)}, np.zeros(4), 0

        def __call__(self, z):
            last = self.last
            if last is None or not IS_LAST:
                self.last, self.value = z.copy(), COSTLY
                self.runs += 1
            return self.value


    PART = Model_PART()
    """,
    "COSTLY",
    "vector",
)
memory(
    "last in a closure",
    """
    def make_PART():
        last, value = np.full(4, 9.0), np.zeros(4)

        def remembering(z):
            nonlocal last, value
            if IS_LAST:
                return value
            last, value = np.array(z), COSTLY
            return value

        return remembering


    PART = make_PART()
    """,
    "COSTLY",
    "vector",
)
memory(
    "last in a dict",
    """
    seen_PART = dict()


    def PART(z):
        last = seen_PART.get("z")
        if last is None or not IS_LAST:
            seen_PART["z"], seen_PART["value"] = z.copy(), COSTLY
        return seen_PART["value"]
    """,
    "COSTLY",
    "vector",
)
memory(
    "last in buffers",
    """
    last_PART, value_PART = np.full(4, 9.0), np.zeros(4)


    def PART(z):
        last = last_PART
        if not IS_LAST:
            last[:] = z
            value_PART[:] = COSTLY
        return value_PART.copy()
    """,
    "COSTLY",
    "vector",
)
memory(
    "only what moved",
    """
    last_PART, value_PART = np.full(4, 9.0), np.zeros(4)


    def PART(z):
        for i in range(len(z)):
            if z[i] != last_PART[i]:
                last_PART[i], value_PART[i] = z[i], np.sin(z[i])
        return value_PART.copy()
    """,
    "np.sin(z)",
    "vector",
)
memory(
    "last in a global",
    """
    last_PART, value_PART = 9.0, 0.0


    def PART(z):
        global last_PART, value_PART
        if {z != last_PART|abs(z - last_PART) > TINY}:
            last_PART, value_PART = z, np.sin(z + 0.5)
        return value_PART
    """,
    "np.sin(z + 0.5)",
    "number",
)
memory(
    "table of results",
    """
    seen_PART = []


    def PART(z):
        for last, value in seen_PART:
            if IS_LAST:
                return value
        seen_PART.append((z.copy(), COSTLY))
        return seen_PART[-1][1]
    """,
    "COSTLY",
    "vector",
)
memory(
    "lru_cache",
    """
    @functools.lru_cache
    def PART(z):
        return np.sin(z + 0.5)
    """,
    "np.sin(z + 0.5)",
    "number",
)
# A loop that stops on its value has third derivatives that lag behind those of its root.
memory(
    "warm Newton",
    """
    start_PART = dict(root={0.0|1.0})


    def PART(z):
        root = start_PART["root"]
        while abs(root**3 + root - z) > 1e-13:
            root = root - (root**3 + root - z) / (3 * root**2 + 1)
        start_PART["root"] = root
        return root
    """,
    "cubic_root(z)",
    "number",
    order=2,
)
memory(
    "warm Newton in place",
    """
    root_PART = np.{zeros|ones}(4)


    def PART(z):
        root = root_PART
        for _ in range(50):
            residual = root**3 + root - z
            if {np.abs(residual).max()|np.linalg.norm(residual)} < 1e-13:
                break
            root -= residual / (3 * root**2 + 1)
        return root.copy()
    """,
    "cubic_root(z)",
    "vector",
    order=2,
)
memory(
    "warm fixed point",
    """
    start_PART = [np.zeros(4)]


    def PART(z):
        guess = start_PART[0]
        while True:
            better = z + 0.05 * guess[::-1]
            if np.max(np.abs(better - guess)) < 1e-13:
                break
            guess = better
        start_PART[0] = {guess|better}
        return start_PART[0]
    """,
    "(z + 0.05 * z[::-1]) / (1 - 0.05**2)",
    "vector",
)

# `a` is symmetric and `g` is not. Both are `BASE` at zero, which has a repeated eigenvalue.
_SYMMETRIC, _GENERAL = "a = BASE + MODES @ np.tanh(z)", "g = BASE + SHEARS @ np.tanh(z)"
_EIGH = "w, v = {np.linalg|np.linalg|linalg}.eigh(a)"
_VALUES = "w = {np.linalg.eigvalsh(a)|np.linalg.eigh(a)[0]|linalg.eigvalsh(a)}"
_SINGULAR = "s = {np.linalg.svd(g, compute_uv=False)|np.linalg.svd(g)[1]|linalg.svdvals(g)}"
_SVD = "left, s, right = np.linalg.svd(g)"
_spectrum = _family("spectrum", "simple")


def spectrum(name, matrix, factors, result, twin):
    _spectrum(name, f"{matrix}\n{factors}\nreturn {result}", f"{matrix}\nreturn {twin}", "vector")


def _entries(matrix):
    return f"({matrix})[:2, :2].ravel()"


for _name, _values, _twin in [
    ("matrix log", "np.log(w)", "logm(a)"),
    ("matrix root", "np.sqrt(w)", "sqrtm(a)"),
    ("matrix exp", "np.exp(w - 1)", "linalg.expm(a - np.eye(3))"),
    ("matrix inverse", "(1 / w)", "np.linalg.inv(a)"),
    ("matrix clipped", "np.maximum(w, 0.01)", "a"),
]:
    _product = f"{{v @ np.diag({_values})|(v * {_values})}} @ v.T"
    spectrum(_name, _SYMMETRIC, _EIGH, _entries(_product), _entries(_twin))
spectrum("Hencky", _SYMMETRIC, _VALUES, "np.sum(np.log(w) ** 2)", "np.sum(logm(a) ** 2)")
spectrum("cubes", _SYMMETRIC, _VALUES, "w[0] ** 3 + w[1] ** 3 + w[2] ** 3", "np.trace(a @ a @ a)")
spectrum("determinant", _SYMMETRIC, _VALUES, "{np.prod(w)|w[0] * w[1] * w[2]}", "np.linalg.det(a)")
spectrum("entropy", _SYMMETRIC, _VALUES, "w @ np.log(w)", "np.sum(a * logm(a))")
spectrum(
    "von Mises",
    _SYMMETRIC,
    _VALUES,
    "np.sum((w - np.roll(w, 1)) ** 2)",
    "3 * np.sum(a * a) - np.trace(a) ** 2",
)
spectrum(
    "corotated",
    _GENERAL,
    _SINGULAR,
    "np.sum((s - 1) ** 2)",
    "np.sum((sqrtm(g.T @ g) - np.eye(3)) ** 2)",
)
spectrum("nuclear norm", _GENERAL, _SINGULAR, "s.sum()", "np.trace(sqrtm(g.T @ g))")
spectrum(
    "polar rotation",
    _GENERAL,
    _SVD,
    _entries("left @ right"),
    _entries("g @ np.linalg.inv(sqrtm(g.T @ g))"),
)
spectrum(
    "pseudoinverse", _GENERAL, _SVD, _entries("right.T / s @ left.T"), _entries("np.linalg.inv(g)")
)

lasting = _family("lasting tie", "simple")
lasting(
    "distance matrix",
    """
    p = SITES + 0.3 * np.tanh(z)[:, None]
    d = p[:, None] - p
    return np.exp(-{np.sqrt(np.sum(d**2, axis=-1))|np.linalg.norm(d, axis=-1)}) @ WEIGHTS
    """,
    """
    p = SITES + 0.3 * np.tanh(z)[:, None]
    d = np.sqrt(np.sum((p[:, None] - p) ** 2, axis=-1) + np.eye(4)) - np.eye(4)
    return np.exp(-d) @ WEIGHTS
    """,
    "vector",
)
lasting(
    "Gaussian kernel",
    "np.exp(-{np.abs(z[:, None] - z)|np.sqrt((z[:, None] - z) ** 2)} ** 2) @ WEIGHTS",
    "np.exp(-((z[:, None] - z) ** 2)) @ WEIGHTS",
    "vector",
    needs="linear",
)
lasting(
    "Matern kernel",
    """
    r = {np.abs(z[:, None] - z)|np.sqrt((z[:, None] - z) ** 2)}
    return ((1 + r) * np.exp(-r)) @ WEIGHTS
    """,
    """
    r = side(z[:, None] - z) * (z[:, None] - z)
    return ((1 + r) * np.exp(-r)) @ WEIGHTS
    """,
    "vector",
    order=2,
    needs="linear",
)
lasting(
    "guarded kernel",
    """
    z = z[:, None] - z
    return np.where(IS_ZERO, 1.0, np.expm1(0.3 * z) / (0.3 * z)) @ WEIGHTS
    """,
    "exprel(0.3 * (z[:, None] - z)) @ WEIGHTS",
    "vector",
    needs="linear",
)
lasting(
    "dead layer",
    """
    dead = np.maximum(-1 - z * z, 0)
    return z + {np.maximum(dead * z, 0)|np.abs(dead)|np.sqrt(dead)|np.maximum(0, dead)}
    """,
    "z",
    is_like_z=True,
)
lasting(
    "padded ramps",
    """
    z = z * PADDING
    return RELU + NEGATIVE
    """,
    "z * PADDING",
    "vector",
)
lasting(
    "padded roots",
    "np.cos(np.sqrt(z * PADDING))",
    "np.cos(np.sqrt(z * PADDING))",
    "vector",
    needs="not negative",
)
lasting("tied with itself", "{np.maximum(z, z)|np.max(np.array([z, z]), axis=0)} + ABS(z - z)", "z")
