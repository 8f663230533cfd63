"""From a Python call to IR. CPython runs the function, lightly rewritten, on tracers."""
