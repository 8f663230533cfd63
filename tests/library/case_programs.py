"""Writes the cases of an overlay or a primitive out as the program that a user would write."""

import copy
import inspect

import numpy as np

from undertow.library.samples import Expression, Fixed

# Functions with equal code share their staged programs, which the docstrings prevent.
TEMPLATE = '''\
def calls({parameters}):
    """{identity}"""
{body}
    return [{results}]


def weighted({parameters}):
    """{identity}"""
    results = calls({parameters})
    return {total}, results


def scalar({parameters}):
    """{identity}"""
    return weighted({parameters})[0]


def concretely({parameters}):
    """{identity}"""
    eval("0")  # which cannot be staged
    return weighted({parameters})
'''


def is_inexact(x):
    is_numeric = isinstance(x, float | complex | np.ndarray | np.generic)
    return is_numeric and np.result_type(x).kind in "fc"


def leaves(tree, path=""):
    """Each item of nested containers, after the subscripts that reach it."""
    if not isinstance(tree, tuple | list | dict):
        yield path, tree
        return
    for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield from leaves(item, f"{path}[{key!r}]")


def random_like(x, generator):
    noise = generator.uniform(0.5, 1.0, (2, *np.shape(x))) * generator.choice([-1, 1], np.shape(x))
    return noise[0] + 1j * noise[1] if np.iscomplexobj(x) else noise[0]


class Program:
    """Arrays and floats become parameters. `calls` returns the results and the changed arrays."""

    def __init__(self, target, cases, folder):
        self.inputs, self.folder = [], folder
        self.names = {"np": np, "target": target}
        self.body = [f"    r{k} = {self._call(target, case)}" for k, case in enumerate(cases)]
        results = [f"r{k}" for k in range(len(cases))]
        self._load(results, "0.0")
        after = self.arguments()
        self.calls(*after)
        results += [
            f"x{k}"
            for k, pair in enumerate(zip(self.inputs, after))
            if not np.array_equal(*pair, equal_nan=True)
        ]
        self._load(results, "0.0")
        self._load(results, " + ".join(self._terms()) or "0.0")

    def arguments(self):
        return [copy.deepcopy(x) for x in self.inputs]

    def _call(self, target, case):
        if isinstance(case, Expression):
            values = ", ".join(map(self._spelled, case.kwargs.values()))
            return f"(lambda {', '.join(case.kwargs)}: ({case.source}))({values})"
        arguments = [self._spelled(x) for x in case.args]
        if inspect.isgetsetdescriptor(target) or inspect.ismemberdescriptor(target):
            return f"{arguments[0]}.{target.__name__}"
        arguments += [f"{name}={self._spelled(x)}" for name, x in case.kwargs.items()]
        return f"target({', '.join(arguments)})"

    def _spelled(self, x):
        if type(x) in (tuple, list):
            items = "".join(f"{self._spelled(item)}, " for item in x)
            return f"({items})" if type(x) is tuple else f"[{items}]"
        if type(x) is Fixed or (type(x) is float and not np.isfinite(x)):
            return repr(float(x)) if np.isfinite(x) else f"float('{float(x)}')"
        if type(x) is np.ndarray or is_inexact(x):
            self.inputs.append(x)
            return f"x{len(self.inputs) - 1}"
        if x is None or x is ... or type(x) in (bool, int, str, slice):
            return repr(x)
        return self._named(x)

    def _named(self, x):
        name = f"c{len(self.names)}"
        self.names[name] = x
        return name

    def _terms(self):
        generator = np.random.default_rng(0)
        for path, leaf in leaves(self.calls(*self.arguments()), "results"):
            if is_inexact(leaf):
                finite = np.isfinite(leaf)
                kept = path if finite.all() else f"np.where({self._named(finite)}, {path}, 0)"
                term = f"np.sum({kept} * {self._named(random_like(leaf, generator))})"
                yield f"{term}.real" if np.iscomplexobj(leaf) else term

    def _load(self, results, total):
        self.source = TEMPLATE.format(
            identity=self.folder.name,
            parameters=", ".join(f"x{k}" for k in range(len(self.inputs))),
            body="\n".join(self.body),
            results=", ".join(results),
            total=total,
        )
        path = self.folder / f"program{len(list(self.folder.iterdir()))}.py"
        path.write_text(self.source)
        namespace = {**self.names, "__name__": path.stem}
        exec(compile(self.source, str(path), "exec"), namespace)
        for name in ("calls", "weighted", "scalar", "concretely"):
            setattr(self, name, namespace[name])
