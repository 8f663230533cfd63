"""The operations of Python that mean one thing to a staging and another to a concrete trace."""

# ruff: noqa: B027  (most of what a trace is told, only one kind acts on)
from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any

import numpy as np

Args = tuple[Any, ...]
Keywords = dict[str, Any]


class Semantics(abc.ABC):
    """The hooks come here once no overlay, and no method written in Python, has taken over."""

    def __init__(self) -> None:
        # What black boxes have stored for themselves, by id, and what a reader of each gets.
        self.left_by_boxes: dict[int, tuple[Any, Any]] = {}

    @abc.abstractmethod
    def item(self, x: Any, key: Any) -> Any: ...

    @abc.abstractmethod
    def will_store(self, x: Any, key: Any, value: Any) -> None:
        """Told before an item of a plain object is assigned or deleted."""

    @abc.abstractmethod
    def operate(self, function: Any, *operands: Any) -> Any:
        """Apply an operator to objects that are neither traced nor defined in Python."""

    @abc.abstractmethod
    def identical(self, a: Any, b: Any) -> Any:
        """For two objects that are not the same one, but may stand for it."""

    @abc.abstractmethod
    def identity(self, x: Any) -> int:
        """What `id` gives."""

    @abc.abstractmethod
    def iterable(self, x: Any) -> Any:
        """What CPython may iterate over in place of `x`."""

    @abc.abstractmethod
    def format(self, make: Callable[..., str], parts: Args) -> Any:
        """The string `make(*parts)`, or a promise of it."""

    @abc.abstractmethod
    def display(self, name: str, function: Any, args: Args, kwargs: Keywords) -> None:
        """A call that only shows its arguments, and so may be given differentiated values."""

    @abc.abstractmethod
    def needs_no_entering(self, function: FunctionType, args: Args, kwargs: Keywords) -> bool:
        """Whether a library's function may run without hooks."""

    @abc.abstractmethod
    def call_on_constants(self, function: Any, args: Args, kwargs: Keywords) -> Any:
        """Call code without hooks on plain data."""

    @abc.abstractmethod
    def call_cached(self, function: Any, args: Args, kwargs: Keywords) -> Any:
        """The same for a function under `functools.cache`."""

    @abc.abstractmethod
    def call_structural(self, function: Any, args: Args, kwargs: Keywords) -> Any:
        """Call compiled code that only moves references about."""

    @abc.abstractmethod
    def call_with_traps(
        self, function: Any, args: Args, kwargs: Keywords, overlay: Callable[[], Any]
    ) -> Any:
        """Run the overlay of a function whose floating-point errors the program can act on."""

    def truth(self, x: Any) -> Any:
        return bool(x)

    def contains(self, container: Any, x: Any) -> Any:
        """NotImplemented if CPython can tell."""
        return NotImplemented

    def stage_for(self, source: Any, body: Any, proceed: Any, *variables: Any) -> bool:
        """Whether it has made the loop a part of the program. If not, Python runs it."""
        return False

    def as_result(self, x: Any) -> Any:
        """A function's result, in a form whose floats can be listed."""
        return x

    def errstate(self, **modes: Any) -> AbstractContextManager[None]:
        return np.errstate(**modes)

    def exception(self, cls: type[BaseException], args: Args, kwargs: Keywords) -> BaseException:
        return cls(*args, **kwargs)

    def will_call(self, function: Any, args: Args) -> None:
        """Told of compiled code that is called now, and will be no part of the program."""

    def closure_of(self, function: FunctionType) -> tuple[tuple[CellType, ...], Any, Any]:
        """Its cells and its two kinds of defaults, or what stands in for them."""
        return function.__closure__ or (), function.__defaults__, function.__kwdefaults__

    def without_hooks(self, name: str, codes: Iterable[CodeType]) -> AbstractContextManager[None]:
        """Surrounds a run of code that has no source."""
        return nullcontext()

    def hand_over(self, x: Any) -> None:
        """Told of an object that such code may read and change."""

    def will_evaluate(self, source: Any, frame: FrameType) -> None:
        """Told of what `eval` or `exec` is given."""

    def will_read_attribute(self, x: Any, name: str) -> None:
        """Told of each attribute of a plain object."""

    def made_text(self, make: Callable[[], Any]) -> Any:
        """Run an object's own `__str__` or `__repr__`."""
        return make()

    def note_result(self, result: Any, args: Sequence[Any]) -> None:
        """Told what compiled code returned for these arguments."""

    def note_left_by_box(self, stored: Iterable[Any], take: Callable[[Any], Any] | None) -> None:
        self.left_by_boxes.update((id(x), (x, take)) for x in stored)

    def taken(self, x: Any) -> Any:
        """What the user's code gets for an object that a black box may have stored."""
        return x

    def with_items_taken(self, x: Any) -> Any:
        """The same for code that reads the items of a list without a hook."""
        return x

    def untaken(self, x: Any) -> Any:
        """What to write to, in place of something that `taken` has given."""
        return x
