"""Reports on a running optimiser: the progress bar, and the user's callback."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from scipy.optimize import OptimizeResult

from undertow.optimize.parameters import Parameters


@contextmanager
def progress_bar(is_shown: bool, total: int | None) -> Iterator[Callable[[float], None]]:
    """Gives a function to call after each step, with the loss."""
    if not is_shown:
        yield lambda loss: None
        return
    from tqdm.auto import tqdm

    def advance(loss: float) -> None:
        bar.set_postfix_str(f"loss={loss:.6g}", refresh=False)
        bar.update()

    with tqdm(total=total) as bar:
        yield advance


def listener(callback: Any, parameters: Parameters, method: Any = None) -> Callable[[Any], None]:
    """Calls the user's callback as SciPy would, with structured parameters."""
    if callback is None:
        return lambda state: None
    wants_state = set(inspect.signature(callback).parameters) == {"intermediate_result"}

    def notify(state: Any) -> None:
        state = OptimizeResult(state, x=parameters.unravel(state.x))
        if wants_state:
            callback(intermediate_result=state)
        elif method != "trust-constr":
            callback(state.x)
        elif callback(state.x, state):
            raise StopIteration

    return notify
