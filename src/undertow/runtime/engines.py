"""Loads an engine on first use. Where machine code cannot run, the eager engine stands in."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from undertow.engines import eager
from undertow.errors import UnsupportedError
from undertow.ir.nodes import Function

_Notes = TypeVar("_Notes")


def native_obstacle() -> str | None:
    from undertow.engines.cpu import host  # LLVM is slow to load

    reason = host.obstacle()
    return reason and f"the native engine cannot run here: {reason}"


def require_native() -> None:
    if cause := native_obstacle():
        raise UnsupportedError(cause, "use backend='auto' or backend='eager'")


@functools.cache
def _usable(engine: str) -> str:
    if engine == "eager" or not (cause := native_obstacle()):
        return engine
    advice = "Results are the same, but slower. backend='eager' silences this."
    warnings.warn(f"undertow runs on NumPy, as {cause}. {advice}", RuntimeWarning, stacklevel=1)
    return "eager"


def compile_function(
    engine: str, function: Function, contiguous: Sequence[bool], is_observed: bool = False
) -> Callable[..., Sequence[Any]]:
    if _usable(engine) == "eager":
        return eager.compile_function(function)
    from undertow.engines.cpu import engine as native

    return native.compile_function(function, contiguous, is_observed)


def compile_program(
    engine: str,
    source: Any,
    lower: Callable[[], tuple[Function, Sequence[bool], _Notes]],
    is_observed: bool,
) -> tuple[Callable[..., Sequence[Any]], _Notes]:
    """The same for the function that `lower` makes from `source`, unless that is on disk."""
    if _usable(engine) == "eager":
        function, _, notes = lower()
        return eager.compile_function(function), notes
    from undertow.engines.cpu import programs

    return programs.compile_program(source, lower, is_observed)
