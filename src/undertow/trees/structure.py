"""A tree without its leaves. It builds the tree again, and builds and reads its tangents."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MethodType
from typing import Any, NoReturn

import numpy as np

from undertow.trees.leaves import (
    as_numpy,
    describe,
    differentiable_parts,
    is_float,
    no_tangent,
)
from undertow.trees.nodes import (
    CONTAINERS,
    Cycles,
    blank,
    children,
    is_constant_field,
    is_object,
    own_attributes,
    rebuild,
    refill,
    step,
)
from undertow.trees.packings import Packing, is_packed_type, unpack
from undertow.trees.subclasses import plain_array
from undertow.trees.tangent import Tangent

Entries = list[tuple[str, Any]]  # values with their paths
Built = dict[int, Any]  # by the id of a structure, what was made for it
MISSING: Any = object()  # an attribute that a tangent lacks, which matters only for a float
_BOUND = {MethodType: ("__func__", "__self__"), functools.partial: ("func", "args", "keywords")}
_TEMPLATES: dict[type, Any] = {tuple: (), list: [], dict: {}, **dict.fromkeys(_BOUND)}


class Mismatch(Exception):
    """A value or a tangent does not have the structure that it should."""


@dataclass(eq=False, slots=True)
class Structure:
    """A leaf has an `index`, and a node has `parts`. With neither, it keeps a constant's place.

    A node is a container, an object, a bound method, a partial, or a value with a `packing`.
    """

    index: int | None = None  # in the list of leaves
    cls: Any = None  # of a node, or the type to which a leaf's tangent is converted
    parts: dict[Any, Structure] | None = field(default=None, repr=False)
    template: Any = None  # an emptied container, or a `Tangent` for an object
    packing: Packing | None = None
    has_leaves: bool = False
    is_varied: bool = True  # false in a constant field
    is_shared: bool = False  # it occurs twice, or a cycle leads back to it
    is_integer: bool = False  # or a bool, or an array or a matrix of them

    @staticmethod
    def of(x: Any, leaves: list[Any]) -> Structure:
        """Appends only the leaves that have tangents, so it cannot `build` the tree."""
        return _Floats(leaves).take(x)

    @staticmethod
    def of_leaf(index: int) -> Structure:
        return Structure(index, has_leaves=True)

    @staticmethod
    def of_tuple(*parts: Structure) -> Structure:
        return Structure(None, tuple, dict(enumerate(parts)), (), None, bool(parts))

    def __getitem__(self, key: Hashable) -> Structure:
        assert self.parts is not None
        return self.parts[key]

    def walk(self, path: str = "", seen: set[int] | None = None) -> Iterator[tuple[Structure, str]]:
        """Itself and all below it, each once, with the path by which a message names it."""
        seen = set() if seen is None else seen
        if id(self) not in seen:
            seen.add(id(self))
            yield self, path
            for key, part in (self.parts or {}).items():
                yield from part.walk(
                    path if self.packing else path + step(self.template, key), seen
                )

    def paths(self, path: str) -> dict[int, str]:
        """Of each leaf, by its index."""
        return {x.index: place for x, place in self.walk(path) if x.index is not None}

    def places(self) -> list[int]:
        """The leaves that a tangent has a place for, in its order."""
        return [x.index for x, _ in self.walk() if x.index is not None and x.is_varied]

    @property
    def key(self) -> Hashable:
        """Equal if two differ at most in the numbers of leaves and the details of packings."""
        return self._key({}, False)

    def _key(self, shared: dict[int, int], is_exact: bool) -> Hashable:
        if self.is_shared:
            if id(self) in shared:
                return "again", shared[id(self)]
            shared[id(self)] = len(shared)
        if self.parts is None:
            return self.cls, self.index if is_exact else self.has_leaves
        kind = self.cls or (self.packing if is_exact else str(self.packing))
        return kind, tuple(self.parts), *[x._key(shared, is_exact) for x in self.parts.values()]

    def __eq__(self, other: object) -> bool:
        return type(other) is Structure and self._key({}, True) == other._key({}, True)

    def __hash__(self) -> int:
        return hash(self.key)

    def build(self, leaves: Sequence[Any], built: Built | None = None) -> Any:
        """A new tree with these leaves. Trees that are given one `built` share their nodes."""
        if self.parts is None:
            return leaves[self.index]  # type: ignore[index]
        built = {} if built is None else built
        if id(self) in built:
            return built[id(self)]
        is_early = self.is_shared and not isinstance(self.template, tuple | None)
        if is_early:  # its parts may refer to it
            built[id(self)] = self._node({})
        parts = {key: part.build(leaves, built) for key, part in self.parts.items()}
        if is_early:
            return refill(built[id(self)], parts)
        return built.setdefault(id(self), self._node(parts))

    def _node(self, parts: dict[Any, Any]) -> Any:
        cls = self.cls
        if cls is tuple or cls is list:
            return cls(parts.values())
        if cls is dict:
            return parts
        if self.packing is not None:
            return self.packing.build(list(parts.values()))
        if cls is MethodType:
            return MethodType(*parts.values())
        if cls is functools.partial:
            return cls(parts["func"], *parts["args"], **parts["keywords"])
        if type(self.template) is Tangent:
            return refill(blank(cls), parts)
        return rebuild(self.template, parts)

    def tangent(self, leaves: Iterator[Any], built: Built | None = None) -> Any:
        """The tangent that has one of these in each of its `places`."""
        cls, parts = self.cls, self.parts
        if not self.is_varied:
            return None
        if self.index is not None:
            x = next(leaves)
            return x if cls is None or hasattr(type(x), "__packed__") else cls(x)
        if parts is None or cls in _BOUND:
            return None
        built = {} if built is None else built
        if cls is tuple:
            return tuple([part.tangent(leaves, built) for part in parts.values()])
        if self.is_shared:
            if id(self) in built:
                return built[id(self)]
            built[id(self)] = rebuild(self.template, {})
        made = {key: part.tangent(leaves, built) for key, part in parts.items()}
        if self.packing is not None:
            return self.packing.tangent([*made.values()])
        return refill(built[id(self)], made) if self.is_shared else rebuild(self.template, made)

    def read(
        self, tangent: Any, path: str, strays: Entries | None = None, seen: set[int] | None = None
    ) -> Iterator[tuple[str, Any]]:
        """The leaves of a tangent that the user gave, each with its path.

        What it has in the places of integers is appended to `strays`.
        """
        seen = set() if seen is None else seen
        if self.index is not None:
            yield path, tangent
        elif self.parts is None:
            if self.is_integer and tangent is not None and strays is not None:
                strays += [(path, x) for x in (unpack(tangent) or (None, [tangent]))[1]]
        elif id(self) not in seen and (tangent is not None or self.has_leaves):
            seen.add(id(self))
            if type(self.template) is Tangent:
                given = self._attributes(tangent, path, strays is not None)
            else:
                given = self._items(tangent, path, unlike_primal)
            for key, x in given.items():
                yield from self.parts[key].read(x, self._path(path, key), strays, seen)

    def align(self, given: Any, path: str) -> Iterator[tuple[int, str, Any]]:
        """What a rule gave in the place of each leaf. Here None may stand for a whole part."""
        if self.index is not None:
            yield self.index, path, given
        elif given is MISSING:
            yield from ((k, place, MISSING) for k, place in self.paths(path).items())
        elif self.parts is not None and given is not None and self.cls not in _BOUND:
            if type(self.template) is not Tangent:
                is_rows = isinstance(given, np.ndarray) and given.ndim
                if is_rows and isinstance(self.template, tuple | list):
                    given = list(given)
                given = dict(given) if isinstance(given, Mapping) else given
                items = self._items(as_numpy(given) if self.packing else given, path, _mismatch)
            elif is_object(given):
                items = {name: getattr(given, name, MISSING) for name in self.parts}
            else:
                _mismatch(path, f"an object with the attributes {list(self.parts)}", given)
            for key, x in items.items():
                yield from self.parts[key].align(x, self._path(path, key))

    def _path(self, path: str, key: Any) -> str:
        return self.packing.path_of(path, key) if self.packing else path + step(self.template, key)

    def _items(self, given: Any, path: str, fail: Callable[..., NoReturn]) -> dict[Any, Any]:
        """Those of the tangent of a container or of a packed value."""
        assert self.parts is not None
        if self.packing is not None:
            if (parts := self.packing.tangent_parts(given)) is None:
                fail(path, str(self.packing), given)
            return dict(enumerate(parts))
        is_dict, is_array = isinstance(self.template, dict), self.cls is np.ndarray
        kinds = dict if is_dict else np.ndarray if is_array else (tuple, list)
        is_fit = isinstance(given, kinds)
        items = (dict(np.ndenumerate(given)) if is_array else children(given)) if is_fit else None
        if items is None or items.keys() != self.parts.keys():
            size = f"with the keys {list(self.parts)}" if is_dict else f"of {len(self.parts)}"
            fail(path, f"a {self.cls.__name__} {size}", given)
        fields = () if is_dict else getattr(self.cls, "_fields", ())
        if fields and (own := getattr(type(given), "_fields", fields)) != fields:
            if set(own) == set(fields):
                return {k: items[own.index(name)] for k, name in enumerate(fields)}
            if any(name in own and name != other for name, other in zip(fields, own)):
                fail(path, f"a named tuple with the fields {list(fields)}", given)
        return {key: items[key] for key in self.parts}

    def _attributes(self, tangent: Any, path: str, with_integers: bool) -> dict[str, Any]:
        assert self.parts is not None
        names = [name for name, part in self.parts.items() if part.has_leaves]
        if missing := [name for name in names if not hasattr(tangent, name)]:
            unlike_primal(path, f"an object with the attribute `{missing[0]}`", tangent)
        if with_integers and len(names) < len(self.parts):
            names += [name for name, part in self.parts.items() if part._moves(tangent, name)]
        return {name: getattr(tangent, name) for name in names}

    def _moves(self, tangent: Any, name: str) -> bool:
        """Of an attribute. The user's own class may need its integers, so there floats count."""
        if self.has_leaves or not (self.is_integer or self.parts):
            return False
        x = getattr(tangent, name, None)
        return x is not None and (type(tangent) is Tangent or is_float(x) or is_plain(x))


def _mismatch(path: str, wanted: str, found: Any) -> NoReturn:
    raise Mismatch(f"{path} must be {wanted}, but it is {describe(found)}")


def unlike_primal(path: str, wanted: str, found: Any) -> NoReturn:
    raise TypeError(f"{path} must be {wanted}, like its primal, but it is {describe(found)}")


def is_plain(x: Any, inside: tuple[int, ...] = ()) -> bool:
    """Whether this is only floats and their arrays in built-in containers, with no cycle.

    An optimiser ravels such a tree at every step, so it skips the general walk.
    """
    kind: Any = type(x)
    if kind is np.ndarray:
        return bool(x.dtype.kind == "f")
    if kind not in (list, dict) and tuple not in kind.__mro__:
        return kind in (float, np.float64, np.float32)
    if not x or id(x) in inside or own_attributes(x):
        return False
    inside += (id(x),)
    return all(is_plain(part, inside) for part in (x.values() if kind is dict else x))


class Flattener:
    """Takes trees apart. A subclass says in `take` what is a leaf, a node or packed."""

    def __init__(self, leaves: list[Any]) -> None:
        self.leaves = leaves
        self.known: dict[int, tuple[Any, Structure]] = {}  # what is visited only once
        self._cycles = Cycles()

    def take(self, x: Any, is_varied: bool = True) -> Structure:
        raise NotImplementedError

    def leaf(self, x: Any, is_varied: bool = True, cls: type | None = None) -> Structure:
        self.leaves.append(x)
        return Structure(len(self.leaves) - 1, cls, None, None, None, True, is_varied)

    def packed(self, packing: Packing, parts: Sequence[Any], is_varied: bool = True) -> Structure:
        found = {k: self.take(part, is_varied) for k, part in enumerate(parts)}
        return Structure(None, None, found, None, packing, True, is_varied)

    def node(
        self, x: Any, parts: dict[Any, Any], is_varied: bool = True, is_once: bool = False
    ) -> Structure:
        """With `is_once` it is `known` from now on, and else only if it leads to a cycle."""
        cls, count = type(x), len(self.leaves)
        node = Structure(None, cls, None, _TEMPLATES.get(cls), None, False, is_varied)
        if is_once:
            self.known[id(x)] = x, node
        if cls is tuple or cls in _BOUND or (is_once and cls in _TEMPLATES):  # no cycle to track
            are_varied = is_varied and cls not in _BOUND
            node.parts = {key: self.take(y, are_varied) for key, y in parts.items()}
        else:
            if node.template is None:
                node.template = rebuild(x, {}) if issubclass(cls, CONTAINERS) else Tangent()
            with self._cycles.visiting(() if is_once else x, node):
                node.parts = {
                    key: self.take(y, is_varied and not is_constant_field(x, key))
                    for key, y in parts.items()
                }
        node.has_leaves = len(self.leaves) > count
        return node

    def again(self, x: Any, is_once: bool = False) -> Structure | None:
        """What was made of `x`, if it is not to be visited a second time."""
        found = self.known.get(id(x), (x, None))[1] if is_once else self._cycles.image(x)
        if found is not None:
            found.is_shared = True
            if found.cls and found.parts is None and isinstance(found.template, tuple | None):
                for _, node in self.known.values():  # it cannot be made early, so the others are
                    node.is_shared |= node.parts is None
        return found


def parts_of(x: Any) -> dict[Any, Any] | None:
    """Its children, or what a method or a partial binds."""
    names = _BOUND.get(type(x))
    return {name: getattr(x, name) for name in names} if names else children(x)


class _Floats(Flattener):
    def take(self, x: Any, is_varied: bool = True) -> Structure:
        if not is_varied:
            return Structure()
        if is_float(x := plain_array(x)):
            kind = x.__class__ if isinstance(x, np.floating) else float
            return self.leaf(x, True, None if isinstance(x, np.ndarray) else kind)
        if type(x) is not tuple:
            if (found := differentiable_parts(x)) is not None:
                return self.packed(*found)
            if (known := self.again(x)) is not None:
                return known
        if (parts := children(x)) is None:
            if isinstance(x, np.ndarray | np.generic):
                return Structure(is_integer=x.dtype.kind in "biu")
            return Structure(is_integer=isinstance(x, int) or is_packed_type(type(x)))
        if isinstance(x, tuple | list | dict):
            _require_floats_to_be_items(x, parts)
        return self.node(x, parts)


def _require_floats_to_be_items(container: Any, items: dict[Any, Any]) -> None:
    for name, value in own_attributes(container).items():
        if items.get(name) is not value and (is_float(value) or unpack(value)):
            what = f"the attribute `{name}` of a {type(container).__name__}, which is a container"
            no_tangent(what, "make it an item, or keep both in a dataclass")


class _ByTest(Flattener):
    def __init__(
        self,
        leaves: list[Any],
        is_leaf: Callable[[Any], bool],
        see: Callable[[Any], Any] | None,
        unpacks: bool,
    ) -> None:
        super().__init__(leaves)
        self.is_leaf, self.see, self.unpacks = is_leaf, see, unpacks

    def take(self, x: Any, is_varied: bool = True) -> Structure:
        cls = type(x := self.see(x) if self.see else x)
        if cls is float:
            return self.leaf(x, is_varied)
        if self.unpacks and (found := unpack(x)) is not None:
            if all(part is not None for part in found[1]) and not found[0].objection:
                return self.packed(*found, is_varied)
        elif cls is not np.ndarray and not self.is_leaf(x) and (parts := parts_of(x)) is not None:
            if self.again(x) is not None:
                raise Mismatch(f"{describe(x)} contains itself")
            return self.node(x, parts, is_varied)
        return self.leaf(x, is_varied)


def flatten(
    x: Any,
    leaves: list[Any],
    is_leaf: Callable[[Any], bool],
    see: Callable[[Any], Any] | None = None,
    unpacks: bool = True,
) -> Structure:
    """Appends all the leaves of `x`: what has no parts, and any node that `is_leaf`.

    Each value goes through `see` first. With `unpacks`, a complex, sparse or labelled one is taken
    apart before `is_leaf` is asked. A cycle raises `Mismatch`.
    """
    return _ByTest(leaves, is_leaf, see, unpacks).take(x)
