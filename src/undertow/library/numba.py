"""Functions under `numba.vectorize`. Numba gives their types, and their source is mapped."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.np.ufunc.dufunc import DUFunc

from undertow.capture.interpreter import compiled
from undertow.library.arrays import into, to_array
from undertow.library.numpy.routines.mapping import mapped
from undertow.library.registering import always
from undertow.tracing.trace import call, current, tracing


@always(DUFunc.__call__)
def _call(self: Any, *args: Any, out: Any = None, **options: Any) -> Any:
    trace, named = current(), options if out is None else {"out": out, **options}
    if options or compiled.needs_no_entering(trace, DUFunc.__call__, (self, *args), named):
        return compiled.call_compiled(trace, self, args, named)
    arrays, (out, *_) = [*map(to_array, args[: self.nin])], (*args[self.nin :], out)
    with tracing(None):
        self(*(np.empty(0, x.dtype) for x in arrays))  # which compiles it, or raises
        *dtypes, dtype = self.ufunc.resolve_dtypes((*(x.dtype for x in arrays), None))
    cast = [x.astype(own, copy=False) for x, own in zip(arrays, dtypes)]
    return into(out, mapped(call(getattr, self, "__wrapped__"), cast, dtype)[()])
