"""Whatever a function reads from outside is read anew by every call."""

import collections
import math
import sys
import types
from unittest import mock

import numpy as np
import pytest
import scipy.constants
import scipy.sparse
import scipy.special

import undertow as ut

MODULE = """
import enum, functools, itertools, math, os
import numpy as np

number, whole, flag, text, nothing = 2.0, 2, True, "ab", None
vector, items, table, pair, members = np.ones(2), [1.0], {"a": 1.0}, (1.0, 2.0), {1}
activation = math.sin

def helper(scale=2.0, *, shift=0.0):
    return scale + shift

def make_cell():
    value = 2.0
    return lambda: value

class Base:
    rate = 2.0
    def method(self):
        return 2.0
    @property
    def doubled(self):
        return 2 * self.rate
    def __getitem__(self, key):
        return number
    def __rmul__(self, other):
        return other * number
    def __len__(self):
        return whole
    def __float__(self):
        return number

class Model(Base):
    pass

class Other(Base):
    rate = 7.0

class Lookup:
    def __getattr__(self, name):
        return table[name]

class Material(enum.Enum):
    STEEL = {"stiffness": 2.0}

class Label(str):
    pass

class Meta(type):
    @property
    def computed(cls):
        return number

class Settings(metaclass=Meta):
    rate = 2.0

label, steel, species = Label("a"), Material.STEEL, Model()
label.weight = steel.density = 2.0
amounts, pairs, frozen, by_number = {species: 1.0}, {(1, species): 1}, frozenset([species]), {3: 1}
row, span = np.array([(2.0,)], [("mass", float)])[0], np.timedelta64(1, "m")
groups, draw = [{1}], itertools.repeat(2.0).__next__
np.savetxt(__file__ + ".txt", [2.0])
cell, model, lookup, bound = make_cell(), Model(), Lookup(), functools.partial(helper, shift=1.0)
helper.weight, tail = 2.0, vector[1:]
"""
CHANGES = [  # what the function reads, and what happens between two calls
    ("number", "number = 3.0"),
    ("math.copysign(1, number - 2)", "number = 1.0"),
    ("np.ones(whole).sum()", "whole = 5"),
    ("(whole // 2)", "whole = 7.0"),
    ("(2 if flag else 3)", "flag = False"),
    ("len(text)", "text = 'abc'"),
    ("(2 if nothing is None else 3)", "nothing = 0"),
    ("vector.sum()", "vector[0] = 5"),
    ("vector.sum()", "vector = np.ones(5, np.float32)"),
    ("vector.ndim", "vector.shape = (1, 2)"),
    ("tail[0]", "vector[1] = 5"),
    ("sum(items)", "items.append(4.0)"),
    ("sum(table.values())", "table['b'] = 4.0"),
    ("table.get('b', 2.0)", "table['b'] = 4.0"),
    ("pair[-1]", "pair = (1.0, 2.0, 3.0)"),
    ("(2 in members)", "members.add(2)"),
    ("activation(1.0)", "activation = math.cos"),
    ("abs(-2.0)", "abs = lambda x: 9.0"),
    ("helper()", "helper = lambda: 5.0"),
    ("helper()", "helper.__defaults__ = (5.0,)"),
    ("helper()", "helper.__kwdefaults__['shift'] = 5.0"),
    ("helper()", "helper.__code__ = (lambda scale, *, shift: 9.0).__code__"),
    ("helper.weight", "helper.weight = 5.0"),
    ("bound()", "bound.keywords['shift'] = 5.0"),
    ("cell()", "cell.__closure__[0].cell_contents = 5.0"),
    ("model.rate", "Base.rate = 5.0"),
    ("model.rate", "Model.rate = 5.0"),
    ("model.rate", "model.rate = 5.0"),
    ("model.rate", "model.__class__ = Other"),
    ("Model().doubled", "Base.rate = 5.0"),
    ("model.method()", "Model.method = lambda self: 5.0"),
    ("model.method()", "model.method = lambda: 5.0"),
    ("getattr(model, 'extra', 2.0)", "model.extra = 5.0"),
    ("hasattr(Model, 'extra')", "Base.extra = 5.0"),
    ("len(vars(model))", "model.extra = 5.0"),
    ("model[0]", "number = 5.0"),
    ("(1.0 * model)", "number = 5.0"),
    ("len(model)", "whole = 5"),
    ("math.exp(model)", "number = 1.0"),
    ("lookup.a", "table['a'] = 5.0"),
    ("max([1, 2], key=lambda k: k * number)", "number = -1.0"),
    ("len(f'{whole}')", "whole = 500"),
    ("sum(key.rate * n for key, n in amounts.items())", "species.rate = 5.0"),
    ("sum(key[1].rate for key in pairs)", "species.rate = 5.0"),
    ("sum(member.rate for member in frozen)", "species.rate = 5.0"),
    ("sum(len(str(key)) for key in by_number)", "by_number = {3.0: 1}"),
    ("row['mass']", "row['mass'] = 5.0"),
    ("span.astype(int)", "span = np.timedelta64(60, 's')"),
    ("Material.STEEL.value['stiffness']", "steel.value['stiffness'] = 5.0"),
    ("steel.density", "steel.density = 5.0"),
    ("label.weight", "label.weight = 5.0"),
    ("Settings.computed", "number = 5.0"),
    ("Settings.__dict__['rate']", "Settings.rate = 5.0"),
    ("model.__dict__.get('rate', 2.0)", "model.rate = 5.0"),
    ("({1} in groups)", "groups[0].add(2)"),
    ("draw()", "draw = itertools.repeat(5.0).__next__"),
    ("np.loadtxt(__file__ + '.txt')", "np.savetxt(__file__ + '.txt', [5.0])"),
    ("model.rate", "Model.__bases__ = (Other,)"),
    ("(2 + isinstance(model, Other))", "Model.__bases__ = (Other,)"),
    ("(2 + issubclass(Model, Other))", "Model.__bases__ = (Other,)"),
    ("float(os.environ['UNDERTOW_TEST_SCALE'])", "os.environ['UNDERTOW_TEST_SCALE'] = '5'"),
]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("has_source", [True, False], ids=["file", "no source"])
@pytest.mark.parametrize(("reading", "change"), CHANGES)
def test_a_change_between_calls_is_seen(reading, change, has_source, tmp_path, monkeypatch):
    monkeypatch.setenv("UNDERTOW_TEST_SCALE", "2")
    path, source = tmp_path / "model.py", f"{MODULE}\ndef f(x):\n    return x * {reading}\n"
    if has_source:
        path.write_text(source)
    module = {"__name__": "model", "__file__": str(path)}
    exec(compile(source, str(path), "exec"), module)
    f = module["f"]
    gradient, before = ut.grad(f, backend="eager"), f(1.0)
    assert gradient(1.0) == pytest.approx(before)
    exec(change, module)
    assert f(1.0) != before
    assert gradient(1.0) == pytest.approx(f(1.0))


PATCHES = [  # a function, a name that it reads, and another value for that name
    (lambda x: scipy.constants.g * x, "scipy.constants.g", 1.62),
    (lambda x: np.pi * x, "numpy.pi", 3.0),
    (lambda x: np.exp(x), "numpy.exp", np.sin),
    (lambda x: np.sin(x) + np.cos(x), "numpy.cos", np.tanh),  # the slope of `sin` stays as it is
    (lambda x: math.erf(x), "math.erf", lambda x: x * x),
    (lambda x: x * scipy.special.factorial(3), "scipy.special.factorial", lambda n: n),
    (lambda x: x * ord("a"), "builtins.ord", lambda _: 2),
    (lambda x: x * collections.UserList([1]).count(1), "collections.UserList.count", lambda *_: 5),
]


@pytest.mark.parametrize(("f", "name", "value"), PATCHES, ids=[case[1] for case in PATCHES])
def test_a_change_to_a_library_is_seen(f, name, value):
    gradient = ut.value_and_grad(f, backend="eager")
    before = gradient(0.7)
    with mock.patch(name, value):
        found, wanted = gradient(0.7), (f(0.7), (f(0.7 + 1e-6) - f(0.7 - 1e-6)) / 2e-6)
    assert found == pytest.approx(wanted)
    assert gradient(0.7) == before != found


def test_a_change_to_a_table_of_constants_is_seen():
    gradient = ut.grad(lambda x: x * scipy.constants.value("standard atmosphere"), backend="eager")
    assert gradient(1.0) == 101325
    with mock.patch.dict(scipy.constants.physical_constants, {"standard atmosphere": (9.0, "", 0)}):
        assert gradient(1.0) == 9


def imports_a_module(x):
    import settings_of_a_test

    return settings_of_a_test.rate * x


def imports_a_name(x):
    from settings_of_a_test import rate

    return rate * x


@pytest.mark.parametrize("f", [imports_a_module, imports_a_name])
def test_a_module_that_is_replaced_is_imported_anew(f, monkeypatch):
    for rate in (2.0, 5.0):
        module = types.ModuleType("settings_of_a_test")
        module.rate = rate
        monkeypatch.setitem(sys.modules, module.__name__, module)
        assert ut.grad(f, backend="eager")(1.0) == rate


def test_a_library_function_draws_anew():
    def f(x):
        return np.sum(scipy.sparse.random_array((2, 2), density=1.0).toarray() @ x)

    assert len({ut.grad(f)(np.ones(2))[0] for _ in range(4)}) == 4


def test_closures_of_one_function_are_told_apart(backend):
    def scaled(by, activation):
        return lambda x: by * activation(x)

    for by, activation, slope in [(2, math.sin, 1), (3.0, math.sin, 1), (3.0, math.cos, 0)]:
        assert ut.grad(scaled(by, activation), backend=backend)(0.0) == by * slope


def test_arguments_that_begin_to_share_memory(way):
    def f(a, b):
        a *= 3
        return b.sum()

    gradient, x = way(ut.value_and_grad, f), np.ones(4)
    assert gradient(np.ones(3), np.ones(3))[0] == 3
    value, slopes = gradient(x[:3], x[1:])
    assert (value, list(slopes)) == (7, [0, 3, 3])
