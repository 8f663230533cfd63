"""The IR of a Python function, for tests of what works on it."""

from undertow.capture.guards.variability import Variability
from undertow.capture.program import Goal, Request
from undertow.capture.staging.staged import StagingTrace, stage


def problem_of(f, *args):
    """`f`, staged for a gradient with respect to its first argument."""
    request = Request(f, args, {}, Goal(0, needs_scalar=True))
    return stage(request, lambda: StagingTrace(Variability())).program.problem
