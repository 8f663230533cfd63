"""The walker finds an object wherever code could, and says so when it has given up."""

import collections
import functools
import types
import weakref

import numpy as np
import pytest

from undertow.trees.reach import Answer, Sealed, Walk


class Target:
    pass


class Box(Sealed):
    def __init__(self, content):
        self.content = content


TARGET = Target()
settings = types.ModuleType("settings")
settings.wanted, settings.other = TARGET, Target()


def is_target(x):
    return x is TARGET


def nested(x, depth):
    return functools.reduce(lambda inner, _: [inner], range(depth), x)


def with_attribute(x):
    def function():
        pass

    function.stored = x
    return function


HOLDERS = {
    "a deep list": lambda x: nested(x, 500),
    "a wide list": lambda x: [[x], *([k] for k in range(30_000)), [x]],
    "a deque": lambda x: collections.deque([x]),
    "a key": lambda x: {x: 1},
    "a closure": lambda x: lambda: x,
    "a default": lambda x: lambda y=x: y,
    "a keyword default": lambda x: lambda *, y=x: y,
    "a function's attribute": with_attribute,
    "a partial": lambda x: functools.partial(print, x),
    "an object array": lambda x: np.array([x]),
    "a masked array": lambda x: np.ma.array([x]),
    "a record": lambda x: np.array([(1.0, x)], "f8, O")[0],
    "a weak reference": weakref.ref,
    "a weak proxy": weakref.proxy,
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_it_looks_inside(hold):
    assert Walk(hold(TARGET)).finds(is_target) is Answer.YES
    assert Walk(hold(settings.other)).finds(is_target) is Answer.NO


def reads_a_global():
    return TARGET


def reads_a_module():
    return settings.wanted


def passes_a_module():
    return takes_a_module(settings)


def takes_a_module(module):
    return module.wanted


def reads_any_global(name):
    return globals()[name]


def reads_something_else():
    return settings.other


class Shared:
    stored = TARGET


class Derived(Shared):
    pass


@pytest.mark.parametrize(
    "root", [reads_a_global, reads_a_module, passes_a_module, reads_any_global, Derived()]
)
def test_globals_are_followed_on_request(root):
    assert Walk(root).finds(is_target) is Answer.NO
    assert Walk(root, through_globals=True).finds(is_target) is Answer.YES


def test_a_variable_that_no_code_names_is_not_reached():
    walk = Walk(reads_something_else, through_globals=True)
    assert list(walk.of_type(Target)) == [settings.other]
    assert (id(vars(settings)), "other") in walk.variables


def test_a_search_that_gives_up_counts_as_yes():
    answer = Walk(nested(TARGET, 50)).finds(is_target, budget=10)
    assert answer is Answer.UNKNOWN
    assert answer
    assert Walk(nested(None, 10)).finds(is_target, budget=10) is Answer.NO


def test_each_object_is_listed_once():
    cycle = [TARGET, 1.0, "text", Box([TARGET])]
    cycle += [cycle, TARGET]
    assert [type(x) for x in Walk(cycle)] == [list, Target, Box]
