"""Larger systems with the same solution as a problem, for the stiff methods.

Each takes the slope, the start and the time span. It gives its own slope, start and options, and
the components in which the solution is then found.
"""

import numpy as np

COPIES = 12


def plain(slope, y0, span):
    return slope, y0, {}, slice(None)


def wide(slope, y0, span):
    """Copies on a line, with a fast diffusion between them. The last one drives them all."""

    def coupled(t, y, *args):
        copies = y.reshape(COPIES, -1)
        flow, change = (copies[1:] - copies[:-1]) * (1e4 / span), np.zeros(copies.shape)
        change[1:] -= flow
        change[:-1] += flow
        return (change + slope(t, copies[-1], *args)).ravel()

    return coupled, np.tile(y0, COPIES), {}, slice(len(y0))


def _chained(count, slope, y0, span):
    """Each copy is constrained to equal the one before it, but starts from zero."""
    size = len(y0)

    def linked(t, y, *args):
        copies, change = y.reshape(count, -1), np.zeros((count, size))
        change[1:] = (copies[1:] - copies[:-1]) / span
        change[:2] += slope(t, copies[-1], *args)
        return change.ravel()

    mass = np.zeros((count * size, count * size))
    mass[:size, :size] = mass[size : 2 * size, :size] = np.eye(size)  # two rows that are alike
    start = np.append(y0, np.zeros((count - 1) * size))
    return linked, start, {"mass": mass}, slice(-size, None)


def constrained(slope, y0, span):
    return _chained(2, slope, y0, span)


def wide_and_constrained(slope, y0, span):
    return _chained(COPIES, slope, y0, span)


FORMS = {form.__name__: form for form in (plain, wide, constrained, wide_and_constrained)}
