"""Writes `undertow/engines/llvm/vector_math/coefficients.py`. Run it from the repository's root.

Each polynomial interpolates, at Chebyshev nodes, what is left of a function after its first
Taylor terms. That is within a small factor of the best polynomial of its degree.
"""

from pathlib import Path

import mpmath as mp

TARGET = Path("src/undertow/engines/llvm/vector_math/coefficients.py")
mp.mp.dps = 120
SLACK = mp.mpf("1.001")  # a rounded quotient leaves a reduced argument slightly out of range
HALF_LN2 = SLACK * mp.ln2 / 2
ATANH_END = SLACK * (mp.sqrt(2) - 1) / (mp.sqrt(2) + 1)
QUARTER_PI = SLACK * mp.pi / 4
DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)


def in_square(function, end):
    return lambda z: function(mp.sqrt(z)), [0, end**2]


def exp_rest(r):
    return (mp.expm1(r) - r) / r**2 if abs(r) > 1e-40 else mp.mpf(0.5)


def scaled_erfc(u):
    x = 2 * (1 + u) / (1 - u)
    return mp.erfc(x) * mp.exp(x**2)


def balanced_erfc(u):
    x = 3.75 * (1 + u) / (1 - u)
    return mp.erfc(x) * mp.exp(x**2) * (x + 0.5) / 2


# name: (what is approximated, (function, interval), {accuracy: number of coefficients})
FITS = {
    "EXP": (
        "exp(r) = 1 + r + r^2 P(r)",
        (exp_rest, [-HALF_LN2, HALF_LN2]),
        {"double": 11, "single": 6, "widened": 6},
    ),
    "TANH": (
        "tanh(r) = r + r^3 P(r^2)",
        in_square(lambda r: (mp.tanh(r) - r) / r**3, HALF_LN2 / 2),
        {"double": 7, "single": 3},
    ),
    "LOG": (
        "2 atanh(s) = 2 s + s^3 P(s^2)",
        in_square(lambda s: 2 * (mp.atanh(s) - s) / s**3, ATANH_END),
        {"double": 7, "single": 3, "widened": 5},
    ),
    "LONG_LOG": (
        "2 atanh(s) = 2 s + 2 s^3 / 3 + s^5 P(s^2)",
        in_square(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5, ATANH_END),
        {"double": 8},
    ),
    "SIN": (
        "sin(r) = r + r^3 P(r^2)",
        in_square(lambda r: (mp.sin(r) - r) / r**3, QUARTER_PI),
        {"double": 7, "widened": 4},
    ),
    "COS": (
        "cos(r) = 1 - r^2 / 2 + r^4 P(r^2)",
        in_square(lambda r: (mp.cos(r) - 1 + r**2 / 2) / r**4, QUARTER_PI),
        {"double": 6, "widened": 3},
    ),
    "ERF": (
        "erf(x) = x + x P(x^2), up to 1",
        in_square(lambda x: mp.erf(x) / x - 1, mp.mpf(1)),
        {"double": 13, "single": 7},
    ),
    "ERFC": (
        "erfc(x) = exp(-x^2) P((x - 2) / (x + 2)), from 1 to 6",
        (scaled_erfc, [mp.mpf(-1) / 3, mp.mpf(0.5)]),
        {"double": 16, "single": 8},
    ),
    "ERFCX": (
        "erfcx(x) / 2 = P((x - 3.75) / (x + 3.75)) / (x + 1/2), from 0 on",
        (balanced_erfc, [-1, 1 - mp.mpf(1e-30)]),
        {"double": 25},
    ),
    "ARCTAN": (
        "arctan(t) = t + t^3 P(t^2), up to 1",
        in_square(lambda t: (mp.atan(t) - t) / t**3, mp.mpf(1)),
        {"double": 22, "single": 9},
    ),
    "GAMMALN": (
        "gammaln(2 + t) = t P(t), up to 1/2 either way",
        (lambda t: mp.loggamma(2 + t) / t, [-0.5, 0.5]),
        {"double": 20},
    ),
    "DIGAMMA": (
        "digamma(x) = (x - root) P(x - 3/2), from 1 to 2",
        (lambda t: mp.digamma(1.5 + t) / (1.5 + t - DIGAMMA_ROOT), [-0.5, 0.5]),
        {"double": 22},
    ),
}

# name: (the number, {accuracy: the significant bits of each piece})
SPLITS = {
    "LN2": (mp.ln2, {"double": (41, 53), "single": (15, 24), "widened": (41, 53)}),
    "HALF_PI": (mp.pi / 2, {"double": (33, 33, 33, 53), "widened": (33, 53)}),
    "DIGAMMA_ROOT": (DIGAMMA_ROOT, {"double": (53, 53)}),
}


def pieces(number, widths):
    for bits in widths:
        with mp.workprec(bits):
            piece = +number
        number -= piece
        yield piece


def table(name, comment, rows):
    yield f"\n# {comment}\n{name} = {{"
    for accuracy, numbers in rows.items():
        yield f'    "{accuracy}": ('
        yield from (f"        {float(number)!r}," for number in numbers)
        yield "    ),"
    yield "}"


def lines():
    yield '"""Written by tools/fit_polynomials.py. Polynomials start at the constant term."""'
    for name, (comment, fitted, counts) in FITS.items():
        rows = {key: mp.chebyfit(*fitted, count)[::-1] for key, count in counts.items()}
        yield from table(name, comment, rows)
    for name, (number, widths) in SPLITS.items():
        rows = {key: pieces(+number, bits) for key, bits in widths.items()}
        yield from table(
            name, "A sum. Pieces before the last are short, to multiply exactly.", rows
        )


if __name__ == "__main__":
    TARGET.write_text("\n".join(lines()) + "\n")
