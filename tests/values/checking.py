"""Checks functions of structured values against plain calls, in each way of capturing them."""

from tests.support import check, concretely


def check_scalar(f, *args, stages=True):
    """The value, the gradient and a directional derivative for the first argument."""
    check(concretely(f), *args, backend="eager", modes=["reverse"])
    check(f, *args, backend="eager", modes=["forward"])
    return check(f, *args, backend="native" if stages else "auto", modes=["reverse"])
