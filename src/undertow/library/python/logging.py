"""Log messages, which like `print` leave a function compiled. One that is off costs nothing."""

from __future__ import annotations

import functools
import logging
from typing import Any

from undertow.capture.guards.outside import outside_of
from undertow.capture.interpreter import calls, compiled
from undertow.library.registering import always
from undertow.tracing.locations import user_location
from undertow.tracing.trace import current

_LEVELS = ("debug", "info", "warning", "error", "critical")


def _is_heard(logger: logging.Logger, level: int) -> bool:
    return logger.isEnabledFor(level)


def _root() -> logging.Logger:
    """As the module's own functions find it."""
    if not logging.root.handlers:
        logging.basicConfig()
    return logging.root


def _emit(logger: logging.Logger, level: int, place: Any, message: Any, args: Any) -> None:
    file, line, function = place
    logger.handle(logger.makeRecord(logger.name, level, file, line, message, args, None, function))


def _asked(function: Any, *args: Any) -> Any:
    """While staging, the guard asks again on every call."""
    trace = current()
    return compiled.guarded_call(trace, function, *args) if outside_of(trace) else function(*args)


def _log(method: Any, level: int, logger: Any, message: Any, *args: Any, **options: Any) -> None:
    trace, where = current(), user_location()
    if not _asked(_is_heard, logger, level):
        return
    if options or where is None:
        calls.enter(trace, method, (logger, message, *args), options)
        return
    place = where.code.co_filename, where.line, where.code.co_name
    trace.python.display("a logger", _emit, (logger, level, place, message, args), {})


def _log_to_root(method: Any, level: int, *args: Any, **options: Any) -> None:
    _log(method, level, _asked(_root), *args, **options)


for _name in _LEVELS:
    _settings = getattr(logging.Logger, _name), getattr(logging, _name.upper())
    always(_settings[0])(functools.partial(_log, *_settings))
    always(getattr(logging, _name))(functools.partial(_log_to_root, *_settings))
always(logging.getLogger)(lambda name=None: _asked(logging.getLogger, name))
