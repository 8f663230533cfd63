"""What stands for an array of a subclass. The methods of that class run on it, through hooks."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from undertow.tracing.composites import Composite
from undertow.tracing.registry import MAKERS
from undertow.tracing.trace import call
from undertow.tracing.tracers import ARITHMETIC, ArrayTracer, is_traced
from undertow.trees.reach import Walk
from undertow.trees.subclasses import Subclass, is_subclass_type


class Subclassed(Composite):
    """Its parts are an array and the dict of its attributes."""

    __slots__ = ("cls",)
    __setitem__ = ArrayTracer.__setitem__

    def __init__(self, cls: type, array: Any, attributes: dict[str, Any]) -> None:
        super().__init__(array, attributes)
        self.cls = cls
        if any(vars(base).get("__slots__") for base in cls.__mro__):
            self.trace_of.refuse(
                f"{cls.__name__} is a subclass of ndarray that has `__slots__`",
                "remove them, or convert the array with np.asarray",
            )
        if not self.trace_of.stages:  # the plain object that outlives the call shares them
            self.trace_of.holds_tracers(attributes)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.cls

    @property
    def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
        return self.parts[1]  # type: ignore[no-any-return]

    @property
    def packing(self) -> Subclass:
        return Subclass(self.cls)

    dtype, shape, ndim, size = (
        property(lambda self, name=name: getattr(self.parts[0], name))  # type: ignore[misc]
        for name in ("dtype", "shape", "ndim", "size")
    )

    @property
    def rows(self) -> tuple[Any, Callable[[Any], Any]] | None:
        return (self.shape[0], self.__getitem__) if self.ndim else None

    def example(self) -> Any:
        return self.packing.restore([np.empty((1,) * self.ndim, self.dtype), {}])

    def data(self) -> Any:
        array, attributes = self.parts
        array = array.data() if is_traced(array) else array
        if array is None or Walk(attributes).finds(self._is_unknown):
            return None
        return self.packing.restore([array, dict(attributes)])

    def _is_unknown(self, x: Any) -> bool:
        return is_traced(x) or self.trace_of.is_outside(x)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "ir":
            raise AttributeError(name)
        return call(getattr, self, name)

    def __len__(self) -> int:
        return operator.index(call(len, self))

    def __iter__(self) -> Iterator[Any]:
        if not self.ndim:
            raise TypeError("iteration over a 0-d array")
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        method = call(getattr, self, "__bool__")
        return bool(call(method))


for _name in ARITHMETIC:
    setattr(Subclassed, f"__i{_name}__", getattr(ArrayTracer, f"__i{_name}__"))
MAKERS[Subclass] = lambda packing, parts: Subclassed(packing.cls, *parts)


def class_of(x: Any) -> type:
    """The class in which to look for methods that are written in Python."""
    return x.cls if type(x) is Subclassed else type(x)


def is_subclassed(x: Any) -> bool:
    """Whether this is an array of a subclass, traced or plain."""
    return is_subclass_type(class_of(x))
