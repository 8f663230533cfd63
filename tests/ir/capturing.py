"""The IR of a Python function, for tests of what works on it."""

from undertow.capture.program import Request
from undertow.capture.staged import StagingTrace, stage
from undertow.capture.variability import Variability


def problem_of(f, *args):
    """`f`, staged for a gradient with respect to its first argument."""
    request = Request(f, args, {}, 0, has_aux=False, needs_scalar=True)
    return stage(request, StagingTrace(Variability())).program.problem
