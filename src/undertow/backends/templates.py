"""A tree with some of its leaves taken out, to be filled with others."""

from __future__ import annotations

import functools
import operator
import pickle
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from undertow import trees
from undertow.backends.leaves import Leaves, is_generator

_SLOT = "\0slot "  # and a number. Compiled code is guarded on strings by their value


def slots(count: int) -> list[str]:
    return [f"{_SLOT}{k}" for k in range(count)]


def _is_slot(x: Any) -> bool:
    return type(x) is str and x.startswith(_SLOT)


def _filled(x: Any, leaves: Sequence[Any]) -> Any:
    return leaves[int(x[len(_SLOT) :])] if _is_slot(x) else x


def fill(tree: Any, leaves: Sequence[Any]) -> Any:
    return Leaves(None, _is_slot).copy(lambda x, _: _filled(x, leaves), tree, True)


class Emptied(NamedTuple):
    template: Template
    leaves: list[Any]
    are_varied: list[bool]  # false inside a constant field

    def is_unchanged(self, template: Template, leaves: Sequence[Any]) -> bool:
        return self.template == template and all(map(operator.is_, self.leaves, leaves))


class Template:
    """Equal templates have the same structure and equal constants."""

    def __init__(self, structure: trees.Structure, contents: list[Any]) -> None:
        self.structure, self.contents = structure, contents  # constants and slots

    @staticmethod
    def of(tree: Any, is_wanted: Callable[[Any], bool]) -> Emptied:
        leaves, are_varied = [], []

        def take(x: Any, is_varied: bool) -> Any:
            if not is_wanted(x):
                return x
            leaves.append(x)
            are_varied.append(is_varied)
            return f"{_SLOT}{len(leaves) - 1}"

        structure = (flat := Leaves(None, is_wanted)).take(tree)
        return Emptied(Template(structure, flat.mapped(take)), leaves, are_varied)

    def __call__(self, leaves: Sequence[Any]) -> Any:
        return self.structure.build([_filled(x, leaves) for x in self.contents])

    @functools.cached_property
    def tree(self) -> Any:
        """With its slots, as data that a capture can read."""
        return self.structure.build(self.contents)

    @functools.cached_property
    def key(self) -> Hashable:
        tokens: list[Any] = []
        pending, seen = [self.tree], dict[int, int]()
        while pending:
            x = pending.pop()
            parts = trees.children(x)
            if parts is None:
                can_change = is_generator(x) or not isinstance(x, Hashable)
                tokens.append((type(x), pickle.dumps(x) if can_change else x))
            elif parts and id(x) in seen:
                tokens.append(seen[id(x)])
            else:
                seen[id(x)] = len(tokens)
                tokens.append((type(x), *parts))
                pending += parts.values()
        return tuple(tokens)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Template) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)
