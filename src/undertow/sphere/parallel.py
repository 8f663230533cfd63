"""Independent fits, side by side."""

from __future__ import annotations

import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from joblib import Parallel, delayed
from tqdm import tqdm

T = TypeVar("T")


@dataclass(frozen=True)
class Workers:
    jobs: int | None
    progress: bool

    def run(self, name: str, task: Callable[..., T], calls: Sequence[Sequence[Any]]) -> list[T]:
        with tqdm(desc=name, total=len(calls), unit="fit", disable=not self.progress) as bar:
            parallel = Parallel(self.jobs or -1, return_as="generator", initializer=_ignore_ctrl_c)
            results = []
            for result in parallel(delayed(task)(*arguments) for arguments in calls):
                results.append(result)
                bar.update()
        return results


def _ignore_ctrl_c() -> None:
    """It reaches every process. The parent answers it, and ends the workers."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
