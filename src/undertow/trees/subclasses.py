"""An array of a subclass, as a plain array and a dict of attributes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from undertow.trees.nodes import own_attributes
from undertow.trees.packings import Packing, Parts


class _Bare(np.ndarray[Any, Any]):
    """It has attributes, and no `__array_finalize__` to run."""


def is_subclass_type(cls: type) -> bool:
    """A mapped file computes as a plain array does, and is taken for one. So are records."""
    return issubclass(cls, np.ndarray) and cls not in (np.ndarray, np.memmap, np.recarray)


@dataclass(frozen=True)
class Subclass(Packing):
    cls: Any

    def __str__(self) -> str:
        return f"a {self.cls.__name__}"

    def parts(self, x: Any) -> Parts:
        return np.asarray(x), own_attributes(x)

    def restore(self, parts: Sequence[Any]) -> Any:
        """It shares both parts."""
        array, attributes = parts
        if self.cls.__basicsize__ != _Bare.__basicsize__ or not self.cls.__dictoffset__:
            made = array.view(self.cls)
            own_attributes(made).update(attributes)
            return made
        made = array.view(_Bare)
        made.__dict__, made.__class__ = attributes, self.cls
        return made


def plain_array(x: Any) -> Any:
    """The numbers of an array of a subclass, which may be traced. Else `x` itself."""
    if x.__class__ in (np.ndarray, np.recarray) or not isinstance(x, np.ndarray):
        return x
    if issubclass(type(x), np.ndarray):
        return np.asarray(x)
    return x.parts[0]  # type: ignore[attr-defined]


def like(x: Any, array: Any) -> Any:
    """`array`, with the class of `x` and the same attributes."""
    if not is_subclass_type(x.__class__):
        return array
    return Subclass(x.__class__).build([array, dict(getattr(x, "__dict__", {}))])
