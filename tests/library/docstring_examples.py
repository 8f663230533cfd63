"""The calls that the docstrings of the installed NumPy and SciPy make, and variants at edges."""

import ast
import collections
import contextlib
import copy
import dataclasses
import doctest
import inspect
import io
import re
import sys
import warnings

import numpy as np
from scipy import linalg, sparse, special

from undertow.ir.arithmetic import UFUNCS
from undertow.library.samples import Expression, Fixed

LARGEST = 3000  # elements in one argument

# A statement that would download, draw, touch a file or change a setting is never run.
_OUT_OF_BOUNDS = re.compile(
    r"\b(datasets|pooch|urllib|https?|matplotlib|mpl_toolkits|plt|pylab|timeit|tempfile|os|sys|io"
    r"|open|input|help|save\w*|load\w*|tofile|fromfile|dump|memmap|set_?err\w*|set_printoptions)\b"
)
# These can loop for ever on a matrix with an infinity.
_NEED_FINITE_MATRICES = (
    *(getattr(np.linalg, name) for name in "svd svdvals pinv lstsq matrix_rank cond".split()),
    linalg.logm,
)
# These would take their indices or counts as floats too, and trust them.
_TAKE_INDICES = (
    *(getattr(sparse, f"{a}_{b}") for a in ("csr", "csc", "coo") for b in ("array", "matrix")),
    sparse.spdiags,
    sparse.diags,
    sparse.diags_array,
    linalg.lu_solve,
    np.cov,
    np.repeat,
    np.ndarray.repeat,
)
_MAY_BE_IMPORTED = ("numpy", "scipy", "math", "functools", "itertools")


@dataclasses.dataclass(frozen=True)
class Example:
    """A call. `then` is a method to call on the object that it makes, with its arguments."""

    function: object
    arguments: tuple  # (args, kwargs), and the same again for `then`
    source: str
    then: str | None = None


def _is_harmless(statement):
    imported = [
        getattr(node, "module", None) or alias.name
        for node in ast.walk(statement)
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    ]
    is_local = all(name.partition(".")[0] in _MAY_BE_IMPORTED for name in imported)
    return is_local and not _OUT_OF_BOUNDS.search(ast.unparse(statement))


class _Intercepted(ast.NodeTransformer):
    def visit_Call(self, node):
        source = ast.Constant(ast.unparse(node))
        self.generic_visit(node)
        return ast.Call(
            ast.Name("_call", ast.Load()), [source, node.func, *node.args], node.keywords
        )


class _Recorder:
    def __init__(self, owner):
        self.owner, self.examples, self.made = owner, [], {}

    def __call__(self, source, function, /, *args, **kwargs):
        if function is np.random.default_rng and not (args or kwargs):
            return function(0)
        target, given = function, args
        name, bound = getattr(function, "__name__", "__call__"), getattr(function, "__self__", None)
        instance = function if id(function) in self.made else bound
        if id(instance) in self.made:
            _, made = self.made[id(instance)]
            arguments = made.arguments + copy.deepcopy((args, kwargs))
            self.examples.append(
                Example(made.function, arguments, f"{made.source}; {source}", name)
            )
            return function(*args, **kwargs)
        if isinstance(bound, np.ndarray | np.ufunc) or sparse.issparse(bound):
            target, given = getattr(type(bound), name), (bound, *args)
        if name != getattr(self.owner, "__name__", None) or not _is_traceable((given, kwargs)):
            return function(*args, **kwargs)
        example = Example(target, copy.deepcopy((given, kwargs)), source)
        result = function(*args, **kwargs)
        if not callable(result):
            self.examples.append(example)
        else:
            self.made[id(result)] = result, example
        return result


def documented_by(target):
    """The object whose docstring shows this one in use."""
    name = getattr(target, "__name__", "")
    if name in ("__init__", "__call__") and inspect.isfunction(target):
        return getattr(sys.modules[target.__module__], target.__qualname__.partition(".")[0])
    if getattr(target, "__objclass__", None) is np.ndarray and ">>>" not in (target.__doc__ or ""):
        return getattr(np, name, target)
    return target


def from_docstring(owner):
    recorder = _Recorder(owner)
    names, state = {"np": np, "_call": recorder}, np.random.get_state()
    np.random.seed(0)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        for example in doctest.DocTestParser().get_examples(inspect.getdoc(owner) or ""):
            with contextlib.suppress(Exception):  # some show an error, or need a skipped line
                for statement in filter(_is_harmless, ast.parse(example.source).body):
                    module = ast.Module([_Intercepted().visit(statement)], [])
                    exec(compile(ast.fix_missing_locations(module), "<example>", "exec"), names)
    np.random.set_state(state)
    calls = collections.Counter()  # some lines are in a loop, to be timed
    found = (x for x in recorder.examples if calls.update([x.source]) or calls[x.source] <= 3)
    return [example for example in found if _is_traceable(example.arguments)]


def from_cases(target, cases):
    """The overlay's own cases, which also serve where a docstring has no example."""
    return [
        Example(target, without_markers((case.args, case.kwargs)), f"case {k}")
        for k, case in enumerate(cases)
        if callable(target)
        and not isinstance(case, Expression)
        and _is_traceable((case.args, case.kwargs))
    ]


def _is_traceable(x):
    """Text, dates, records, subclasses and functions without a source file are left out."""
    if type(x) in (tuple, list, dict):
        return len(x) <= LARGEST and all(map(_is_traceable, x.values() if type(x) is dict else x))
    if type(x) is np.ndarray or isinstance(x, np.generic) or (sparse.issparse(x) and x.ndim == 2):
        return x.dtype.char in "?bhilBHILfdFD" and x.size <= LARGEST
    if isinstance(x, type | np.dtype):
        return np.dtype(x).char in "?bhilBHILfdFD"
    plain = bool | int | float | complex | str | slice | range | np.ufunc | None
    return isinstance(x, plain) or x is ... or type(x) is type(np.sum)


def _places(x, path=()):
    """The path to each number and array. A list of numbers counts as one array."""
    if type(x) in (int, float, complex, np.ndarray) or isinstance(x, np.number):
        yield path
    elif sparse.issparse(x) and x.format in ("csr", "csc", "coo"):
        yield path
    elif type(x) is list and x and _is_rectangular(x):
        yield path
    elif type(x) in (tuple, list, dict):
        for key, item in x.items() if type(x) is dict else enumerate(x):
            yield from _places(item, (*path, key))


def _is_rectangular(x):
    try:
        return np.array(x).dtype.kind in "ifc" and not any(type(y) is np.ndarray for y in x)
    except ValueError:
        return False


def _at(x, path):
    return _at(x[path[0]], path[1:]) if path else x


def _changed(x, paths, change):
    if () in paths:
        if not sparse.issparse(x):
            result = change(np.array(x))
            if isinstance(x, list | np.ndarray):
                return np.asarray(result)
            return result.item() if result.dtype.char in "dD" else result[()]
        if change is _no_rows:
            return x.tocsr()[:0].asformat(x.format)
        x = x.copy()
        x.data = change(x.data)
        return x
    if type(x) not in (tuple, list, dict):
        return x
    items = {
        key: _changed(item, [path[1:] for path in paths if path[0] == key], change)
        for key, item in (x.items() if type(x) is dict else enumerate(x))
    }
    return items if type(x) is dict else type(x)(items.values())


def _kind(x):
    return x.dtype.kind if hasattr(x, "dtype") else np.array(x).dtype.kind


def floats_in(x):
    return [path for path in _places(x) if _kind(_at(x, path)) in "fc"]


def _is_array(x):
    return isinstance(x, list | np.ndarray) or sparse.issparse(x)


def _with(number, position):
    def change(x):
        x = x.copy()
        if x.size:
            x.flat[int(position * (x.size - 1))] = number
        return x

    return change


def _no_rows(x):
    return x[:0] if x.ndim else x


def has_parameters(function):
    """Whether it has a derivative by its last argument alone."""
    others = (special.zeta, special.polygamma, special.spherical_jn, special.spherical_yn)
    return function in others or getattr(UFUNCS.get(function), "jvp", None) is not None


def _data(example):
    """The places of what is to vary. Beside an array, a single number is mostly a setting."""
    function, arguments = example.function, example.arguments
    places = list(_places(arguments))
    if has_parameters(function):
        return [path for path in places if path == (0, len(arguments[0]) - 1)]
    if isinstance(function, np.ufunc) or getattr(function, "__module__", None) in ("math", "cmath"):
        return places
    arrays = [path for path in places if _is_array(_at(arguments, path))]
    if function in _TAKE_INDICES:
        return arrays[:1]
    return arrays or floats_in(arguments)


def _in_floats(example, works):
    """Most examples show integers, which have no derivative. Those that may be floats become so."""
    arguments = example.arguments
    for path in _data(example):
        trial = _changed(arguments, [path], lambda x: x * 1.0)
        arguments = trial if works(trial) else arguments
    return arguments


def _in_single_precision(x):
    return x.astype(np.complex64 if x.dtype.kind == "c" else np.float32)


def _returns_at_infinity(example):
    function, (args, options) = example.function, example.arguments[:2]
    if function in (np.linalg.norm, np.linalg.matrix_norm):
        order = args[1] if len(args) > 1 else options.get("ord")
        return np.ndim(args[0]) < 2 or order not in (2, -2, "nuc")
    return function not in (*_NEED_FINITE_MATRICES, special.hyp1f1)


def variants(example, works):
    """Pairs of a name and arguments. `works` says whether the real function accepts some."""
    yield "as written", example.arguments
    base = _in_floats(example, works)
    data = [path for path in _data(example) if _kind(_at(base, path)) in "fc"]
    if not data:
        return
    if repr(base) != repr(example.arguments):
        yield "in floats", base
    for k, path in enumerate(data[:3]):
        yield f"a NaN in argument {k}", _changed(base, [path], _with(np.nan, 0.5))
        if _returns_at_infinity(example):
            yield f"inf in argument {k}", _changed(base, [path], _with(np.inf, 1))
            yield f"-inf in argument {k}", _changed(base, [path], _with(-np.inf, 0))
        yield f"zeros in argument {k}", _changed(base, [path], np.zeros_like)
    if len(data) > 1:
        yield "all zeros", _changed(base, data, np.zeros_like)
    for factor in (1e-170,) if example.function is special.hyp1f1 else (1e170, 1e-170):
        yield f"times {factor}", _changed(base, data, lambda x: x * np.float64(factor))
    if example.function is np.lib.stride_tricks.as_strided:  # it would read past the end
        return
    yield "float32", _changed(base, data, _in_single_precision)
    is_diagonal = example.function is np.einsum and len(data) == 1  # so would this
    if any(_is_array(_at(base, path)) for path in data) and not is_diagonal:
        yield "no rows", _changed(base, data, _no_rows)


def rounded_differently(example, arguments):
    """The same arguments but for their last bits: in all of them, and in one at a time."""
    generator, paths = np.random.default_rng(0), [*floats_in(arguments), *_data(example)]

    def change(x):
        x = x * 1.0
        noise = 4 * np.finfo(x.dtype).eps * generator.uniform(-1, 1, x.shape)
        return np.where(np.isfinite(x), x * (1 + noise), x).astype(x.dtype)

    for chosen in [paths] * 6 + [[path] for path in paths]:
        yield _changed(arguments, chosen, change)


def without_markers(x):
    """`Fixed` only tells another test not to differentiate."""
    if type(x) in (tuple, list):
        return type(x)(map(without_markers, x))
    if type(x) is dict:
        return {key: without_markers(item) for key, item in x.items()}
    return float(x) if type(x) is Fixed else x
