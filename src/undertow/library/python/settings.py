"""Settings of the process that a function may change for a while: errors and warnings."""

from __future__ import annotations

import contextlib
import functools
import sys
import warnings
from typing import Any

import numpy as np

from undertow.capture.guards.outside import outside_of
from undertow.capture.interpreter.float_errors import StagedFilters, Traps
from undertow.capture.staging.control import PathWarns
from undertow.errors import is_ours
from undertow.library.registering import always
from undertow.tracing.trace import current


@always(np.errstate)
def errstate(**modes: Any) -> Any:
    return current().python.errstate(**modes)


@always(np.geterr)
def geterr() -> Any:
    trace = current()
    if outside := outside_of(trace):
        constant = outside.guard.constant
        outside.guard.require(f"{constant(np.geterr)}() == {constant(outside.error_modes)}")
    trace.journal.born(modes := np.geterr())
    return modes


@always(np.seterr)
def seterr(*args: Any, **modes: Any) -> Any:
    """A staging checks that they are put back."""
    if current().stages and not outside_of(current()):
        current().cannot_stage("it calls np.seterr")
    before = geterr()
    np.seterr(*args, **modes)
    return before


@always(warnings.catch_warnings)
def catch_warnings(**options: Any) -> Any:
    trace = current()
    if outside_of(trace):
        return StagedFilters(trace, **options)
    trace.cannot_stage("it changes the filters of warnings")
    catching = warnings.catch_warnings(**options)
    return _Listening(catching) if options.get("record") else catching


class _Listening:
    """Compiled code issues no warnings, so none runs while the function collects them."""

    def __init__(self, catching: Any) -> None:
        self.catching, self.trace, self.stack = catching, current(), contextlib.ExitStack()

    def __enter__(self) -> Any:
        self.stack.enter_context(self.trace.without_compiled_parts())
        return self.stack.enter_context(self.catching)

    def __exit__(self, *details: object) -> None:
        self.stack.close()


def _changes_filters(function: Any, *args: Any, **options: Any) -> None:
    traps, before = Traps.of(current()), list(warnings.filters)
    if not traps.filter_edits:
        current().cannot_stage("it changes the filters of warnings outside `catch_warnings`")
    function(*args, **options)
    if traps.filter_edits and warnings.filters != before:
        traps.filter_edits += 1


for _function in (warnings.simplefilter, warnings.filterwarnings, warnings.resetwarnings):
    always(_function)(functools.partial(_changes_filters, _function))


def _is_ignored(text: str | None, category: type[Warning]) -> bool:
    """Wherever it comes from. The text is None if it is not known."""
    for action, message, kind, module, line in warnings.filters:
        is_other = message and text is not None and not message.match(text)
        if issubclass(category, kind) and not is_other:
            if action != "ignore" or not (module or line or (message and text is None)):
                return action == "ignore"
    return False


@always(warnings.warn)
def warn(message: Any, category: Any = None, stacklevel: int = 1, **options: Any) -> None:
    """A path that warns is left to Python, as one that raises is."""
    trace, kind = current(), type(message) if isinstance(message, Warning) else category
    text = message if type(message) is str else None
    if trace.stages and trace.setting(_is_ignored, text, kind or UserWarning, of_warnings=True):
        return
    if trace.stages and trace.journal.regions:
        raise PathWarns
    trace.cannot_stage("it issues a warning")
    frame, level = sys._getframe(), 1
    while frame.f_back and (stacklevel := stacklevel - (not is_ours(frame.f_code.co_filename))) > 0:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, level, **options)
