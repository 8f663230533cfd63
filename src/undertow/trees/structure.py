"""The shape of a tree, from which its tangents are built and by which they are read."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import MethodType
from typing import Any, NoReturn

import numpy as np

from undertow.errors import UnsupportedError
from undertow.trees.nodes import (
    Cycles,
    children,
    is_constant_field,
    is_float,
    own_attributes,
    rebuild,
    refill,
    step,
)
from undertow.trees.packings import Packing, hides_floats, is_packed_type, unpack
from undertow.trees.tangent import Tangent

# What a subclass of ndarray may redefine and still compute as a plain array does.
_HARMLESS = frozenset(
    "__new__ __init__ __doc__ __array_finalize__ __array_priority__ __repr__ __str__ __hash__ "
    "__reduce__ __reduce_ex__ __setstate__".split()
)
MOVES_AN_INTEGER = (
    "{} is not zero, but its primal is an integer, which has no derivative: write 3.0 for 3 in the "
    "primal, or use .astype(float). To hold it fixed, give None or zero as its tangent"
)
Entries = list[tuple[str, Any]]  # values with their paths


@dataclass(eq=False, slots=True)
class Structure:
    """With no field set, it describes something that has no tangent."""

    leaf: type | None = None  # the tangent's type, if this is a float or an array of floats
    template: Any = None  # an emptied container, or Tangent
    parts: dict[Any, Structure] | None = field(default=None, repr=False)
    packing: Packing | None = None
    is_shared: bool = False  # a cycle leads back to it
    has_leaves: bool = False
    is_integer: bool = False  # or a bool, or an array or a matrix of them

    @staticmethod
    def of(x: Any, leaves: list[Any]) -> Structure:
        """Also appends the leaves that have tangents to `leaves`."""
        return _describe(x, leaves, Cycles())

    def build(self, leaves: Iterator[Any], shared: dict[Structure, Any] | None = None) -> Any:
        leaf, parts = self.leaf, self.parts
        if leaf is not None:
            x = next(leaves)
            return x if leaf is np.ndarray or hasattr(type(x), "__packed__") else leaf(x)
        if parts is None:
            return None
        shared = {} if shared is None else shared
        if type(self.template) is tuple:
            return tuple([part.build(leaves, shared) for part in parts.values()])
        if self in shared:
            return shared[self]
        if self.is_shared:
            shared[self] = rebuild(self.template, {})
        built = {key: part.build(leaves, shared) for key, part in parts.items()}
        if self.packing is not None:
            return self.packing.build(list(built.values()))
        return refill(shared[self], built) if self.is_shared else rebuild(self.template, built)

    def read(
        self,
        tangent: Any,
        path: str,
        seen: set[Structure] | None = None,
        strays: Entries | None = None,
    ) -> Iterator[tuple[str, Any]]:
        """The leaves of a tangent that the user gave, each with its path.

        What it has in the places of integers is appended to `strays`.
        """
        seen = set() if seen is None else seen
        if self.leaf is not None:
            yield path, tangent
        elif self.packing is not None:
            parts = self.packing.tangent_parts(tangent)
            if parts is None:
                _mismatch(path, str(self.packing), tangent)
            for k, part in enumerate(parts):
                yield from (self.parts or {})[k].read(part, self.packing.path_of(path, k), seen)
        elif self.parts is not None and self not in seen:
            seen.add(self)
            if tangent is not None or self.has_leaves:
                for key, entry in self._entries(tangent, path, strays is not None).items():
                    place = path + step(self.template, key)
                    yield from self.parts[key].read(entry, place, seen, strays)
        elif self.is_integer and tangent is not None and strays is not None:
            strays += [(path, x) for x in (unpack(tangent) or (None, [tangent]))[1]]

    def _entries(self, tangent: Any, path: str, with_integers: bool) -> dict[Any, Any]:
        assert self.parts is not None
        if type(self.template) is Tangent:
            names = [name for name, part in self.parts.items() if part.has_leaves]
            if missing := [name for name in names if not hasattr(tangent, name)]:
                _mismatch(path, f"an object with the attribute `{missing[0]}`", tangent)
            if with_integers and len(names) < len(self.parts):
                names += [name for name, part in self.parts.items() if part._moves(tangent, name)]
            return {name: getattr(tangent, name) for name in names}
        is_dict = isinstance(self.template, dict)
        given = (
            children(tangent) if isinstance(tangent, dict if is_dict else tuple | list) else None
        )
        if given is None or given.keys() != self.parts.keys():
            size = f"with the keys {list(self.parts)}" if is_dict else f"of {len(self.parts)}"
            _mismatch(path, f"a {type(self.template).__name__} {size}", tangent)
        fields = () if is_dict else getattr(type(self.template), "_fields", ())
        if fields and (own := getattr(type(tangent), "_fields", fields)) != fields:
            if set(own) == set(fields):
                return {k: given[own.index(name)] for k, name in enumerate(fields)}
            if any(name in own and name != other for name, other in zip(fields, own)):
                _mismatch(path, f"a named tuple with the fields {list(fields)}", tangent)
        return {key: given[key] for key in self.parts}

    def _moves(self, tangent: Any, name: str) -> bool:
        """Of an attribute. The user's own class may need its integers, so there floats count."""
        if self.has_leaves or not (self.is_integer or self.parts):
            return False
        x = getattr(tangent, name, None)
        return x is not None and (type(tangent) is Tangent or is_float(x) or _is_plain(x))


def _describe(x: Any, leaves: list[Any], cycles: Cycles) -> Structure:
    x = plain_array(x)
    if is_float(x):
        leaves.append(x)
        kind = x.__class__ if isinstance(x, np.floating) else float
        return Structure(np.ndarray if isinstance(x, np.ndarray) else kind, has_leaves=True)
    if (found := _differentiable_parts(x)) is not None:
        parts = {k: _describe(part, leaves, cycles) for k, part in enumerate(found[1])}
        return Structure(parts=parts, packing=found[0], has_leaves=True)
    if (known := cycles.image(x)) is not None:
        known.is_shared = True
        return known  # type: ignore[no-any-return]
    entries = children(x)
    if entries is None:
        if isinstance(x, np.ndarray | np.generic):
            return Structure(is_integer=x.dtype.kind in "biu")
        return Structure(is_integer=isinstance(x, int) or is_packed_type(type(x)))
    is_container = isinstance(x, tuple | list | dict)
    if is_container:
        _require_floats_to_be_items(x, entries)
    node, count = Structure(None, rebuild(x, {}) if is_container else Tangent()), len(leaves)
    with cycles.visiting(x, node):
        node.parts = {
            key: Structure() if is_constant_field(x, key) else _describe(y, leaves, cycles)
            for key, y in entries.items()
        }
    node.has_leaves = len(leaves) > count
    return node


def _require_floats_to_be_items(container: Any, items: dict[Any, Any]) -> None:
    for name, value in own_attributes(container).items():
        if items.get(name) is not value and (is_float(value) or unpack(value)):
            what = f"the attribute `{name}` of a {type(container).__name__}, which is a container"
            _no_tangent(what, "make it an item, or keep both in a dataclass")


def _differentiable_parts(x: Any) -> tuple[Packing, tuple[Any, ...]] | None:
    found = unpack(x)
    if found is None:
        is_odd = isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "cOV"
        if is_odd or isinstance(x, complex) or is_packed_type(type(x)) or hides_floats(x):
            what = f"values of dtype {x.dtype}" if is_odd else f"this {type(x).__name__}"
            _no_tangent(what, "pass floats, or arrays of floats or complex numbers")
        return None
    packing, parts = found
    has_tangent = [
        isinstance(part, np.ndarray | np.floating) and part.dtype.kind in "fc" for part in parts
    ]
    if not any(has_tangent):
        if hides_floats(x):
            _no_tangent(f"this {type(x).__name__}: {packing.objection}", "use .astype(float)")
        return None
    if packing.objection or not all(has_tangent):
        reason = packing.objection or "only some of its columns hold floats"
        _no_tangent(f"this {x.__class__.__name__}: {reason}", "pass the floats on their own")
    return found


def plain_array(x: Any) -> Any:
    """A float array of a subclass as a plain view, if it computes as one. Else `x` itself."""
    cls = type(x)
    if cls is np.ndarray or not issubclass(cls, np.ndarray) or x.dtype.kind in "biu":
        return x
    bases = cls.__mro__[: cls.__mro__.index(np.ndarray)]
    names = {name for base in bases if base is not np.memmap for name in vars(base)}
    if redefined := sorted(name for name in names - _HARMLESS if name in vars(np.ndarray)):
        _no_tangent(
            f"a {cls.__name__}, which computes in its own way (it redefines {redefined[0]})",
            "pass np.asarray(x)",
        )
    return np.asarray(x)


def _no_tangent(what: str, fix: str) -> NoReturn:
    raise UnsupportedError(f"undertow has no tangent for {what}", fix)


def _mismatch(path: str, wanted: str, found: Any) -> NoReturn:
    if found is None:
        what = "None"
    elif isinstance(found, np.ndarray):
        what = f"an array of {found.dtype} and shape {found.shape}"
    elif isinstance(found, dict):
        what = f"a dict with the keys {list(found)}"
    else:
        size = f" of {len(found)}" if isinstance(found, tuple | list) else ""
        what = f"a {found.__class__.__name__}{size}"
    raise TypeError(f"{path} must be {wanted}, like its primal, but it is {what}")


def require_zeros(strays: Entries) -> None:
    for path, x in strays:
        if (array := np.asarray(x)).dtype.kind in "biufc" and array.any():
            raise TypeError(MOVES_AN_INTEGER.format(path))


class TangentReader:
    """Checks users' tangents against a primal as it is now, and turns them into inputs.

    `structure` is the program's own account of a result. The cotangent of an integer in a result
    may be anything, as it weighs a derivative of zero.
    """

    def __init__(self, primal: Any, structure: Structure | None = None) -> None:
        leaves: list[Any] = []
        self.is_result = structure is not None
        self.structure = structure or Structure.of(primal, leaves)
        if structure is not None:
            leaves = [leaf for _, leaf in structure.read(primal, "the value")]
        self.types = [
            (np.result_type(x), x.shape if isinstance(x, np.ndarray) else None) for x in leaves
        ]

    def __call__(self, tangent: Any, name: str) -> list[Any]:
        inputs = []
        strays: Entries | None = None if self.is_result else []
        for (path, leaf), (dtype, shape) in zip(
            self.structure.read(tangent, name, None, strays), self.types, strict=True
        ):
            array = np.asarray(leaf) if children(leaf) is None or shape else np.asarray(None)
            if array.dtype.kind not in "fiu" or array.shape != (shape or ()):
                wanted = "a real number" if shape is None else f"a real array of shape {shape}"
                _mismatch(path, wanted, leaf)
            inputs.append(dtype.type(leaf) if shape is None else np.array(array, dtype, order="C"))
        if strays:
            require_zeros(strays)
        return inputs


def map_floats(
    function: Callable[[Any], Any],
    tree: Any,
    copied: Callable[[Any, Any], None] | None = None,
) -> Any:
    """A copy of a tree with `function` applied to each leaf that has a tangent.

    `copied` is told of each container, object, packed value and array of a subclass.
    """
    if copied is None and _is_plain(tree):
        return _map_plain(function, tree)
    cycles, copied = Cycles(), copied or (lambda original, copy: None)

    def visit(x: Any) -> Any:
        if is_float(leaf := plain_array(x)):
            copy = function(leaf)
            if leaf is not x:
                copied(x, copy)
            return copy
        if type(x) is MethodType and (owner := cycles.image(x.__self__)) is not None:
            return MethodType(x.__func__, owner)
        if (copy := cycles.image(x)) is not None:
            return copy
        if (found := _differentiable_parts(leaf)) is not None:
            copy = found[0].build([visit(part) for part in found[1]])
        elif (parts := children(x)) is not None and Structure.of(x, []).has_leaves:
            copy = rebuild(x, {})
            with cycles.visiting(x, copy):
                parts = {k: y if is_constant_field(x, k) else visit(y) for k, y in parts.items()}
            copy = rebuild(x, parts) if isinstance(x, tuple) else refill(copy, parts)
        else:
            return x
        copied(x, copy)
        return copy

    return visit(tree)


def _is_plain(x: Any, inside: tuple[int, ...] = ()) -> bool:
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
    return all(_is_plain(part, inside) for part in (x.values() if kind is dict else x))


def _map_plain(function: Callable[[Any], Any], x: Any) -> Any:
    if type(x) is dict:
        return {key: _map_plain(function, part) for key, part in x.items()}
    if not issubclass(type(x), list | tuple):
        return function(x)
    parts = [_map_plain(function, part) for part in x]
    return parts if type(x) is list else tuple.__new__(type(x), parts)
