"""`Structure` as the general way to take a value apart and to build it again."""

import dataclasses
import functools
from collections import namedtuple

import numpy as np
import pytest

from undertow.trees import Mismatch, Structure, Tangent, constant_field, flatten

Pair = namedtuple("Pair", "left right")


@dataclasses.dataclass
class Spring:
    stiffness: float
    rest: float = constant_field(default=1.0)

    def force(self, x):
        return self.stiffness * (x - self.rest)


def never(x):
    return False


def test_a_tree_is_built_again_with_other_leaves():
    leaves = []
    structure = flatten({"a": [1.0, "text"], "b": Pair(Spring(2.0), 3 + 4j)}, leaves, never)
    assert leaves == [1.0, "text", 2.0, 1.0, 3.0, 4.0]
    built = structure.build([5.0, "more", 6.0, 7.0, 8.0, 9.0])
    assert built == {"a": [5.0, "more"], "b": Pair(Spring(6.0, 7.0), 8 + 9j)}
    assert structure.paths("x")[3] == "x['b'][0].rest"


def test_the_caller_says_what_is_a_leaf():
    leaves, spring = [], Spring(2.0)
    flatten((spring, 1j, [spring]), leaves, lambda x: x is spring, unpacks=False)
    assert leaves == [spring, 1j, spring]


def test_methods_and_partials_are_built_but_have_no_tangent():
    leaves = []
    structure = flatten((functools.partial(Spring(2.0).force, 4.0), 0.5), leaves, never)
    assert structure.build([x * 2 if type(x) is float else x for x in leaves])[0]() == 24.0
    assert structure.tangent(iter([9.0])) == (None, 9.0)


def test_a_constant_field_has_no_place_in_the_tangent():
    structure = flatten(Spring(2.0), [], never)
    assert structure.places() == [0]
    assert structure.tangent(iter([3.0])) == Tangent(stiffness=3.0, rest=None)


def test_equal_structures_hash_alike():
    trees = {"a": (1.0,)}, {"a": (np.ones(2),)}, {"a": [1.0]}, {"b": (1.0,)}
    first, second, *others = (flatten(x, [], never) for x in trees)
    assert first == second and len({first, second, *others}) == 3


def test_cycles():
    ring, other = [1.0], [2.0]
    ring.append(ring), other.append(other)
    assert len({Structure.of(ring, []), Structure.of(other, []), Structure.of([1.0, []], [])}) == 2
    with pytest.raises(Mismatch, match="a list of 2 contains itself"):
        flatten(ring, [], never)
