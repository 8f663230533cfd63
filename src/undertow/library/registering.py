"""Forms of `overlay` for the functions that it does not serve on tracers alone."""

import functools

from undertow.tracing.registry import Applies, overlay

always = functools.partial(overlay, applies=Applies.ALWAYS)
creates = functools.partial(overlay, applies=Applies.WHEN_STAGING)
without_values = functools.partial(overlay, applies=Applies.WITHOUT_VALUES)
