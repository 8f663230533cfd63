"""How capture treats undertow's own code.

A package says so by setting `__dialect__`, before it imports its modules.
"""

from __future__ import annotations

import enum
import functools
import sys


class Dialect(enum.Flag):
    PLAIN = 0  # as a user's: it is rewritten, so its loops and branches are staged
    DIRECT = enum.auto()  # it runs on tracers as it stands
    OPAQUE = enum.auto()  # its objects are machinery: no data to differentiate, no methods to hook
    FORMULA = enum.auto()  # it needs the true derivative of `np.sin`, whatever rules a user has
    QUIET = enum.auto()  # it computes derivatives, which report no floating-point errors
    TRANSPARENT = enum.auto()  # it makes calls only on behalf of its caller


@functools.cache
def dialect_of(module: str | None) -> Dialect:
    """That of the nearest package which has one."""
    if not module:
        return Dialect.PLAIN
    mark = getattr(sys.modules.get(module), "__dict__", {}).get("__dialect__")
    return mark if type(mark) is Dialect else dialect_of(module.rpartition(".")[0])


@functools.cache
def speaks(module: str | None, dialect: Dialect) -> bool:
    return dialect in dialect_of(module)
