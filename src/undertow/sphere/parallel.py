"""Independent fits, side by side."""

from __future__ import annotations

import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from joblib import Parallel, cpu_count, delayed
from tqdm import tqdm

T = TypeVar("T")
DEFAULT_JOBS = 8  # each process compiles for itself, so more than this rarely pays


@dataclass(frozen=True)
class Workers:
    jobs: int | None
    progress: bool

    def run(self, name: str, task: Callable[..., T], calls: Sequence[Sequence[Any]]) -> list[T]:
        jobs = self.jobs or min(cpu_count(), DEFAULT_JOBS)
        with tqdm(desc=name, total=len(calls), unit="fit", disable=not self.progress) as bar:
            parallel = Parallel(jobs, return_as="generator", initializer=_ignore_ctrl_c)
            results = []
            for result in parallel(delayed(task)(*arguments) for arguments in calls):
                results.append(result)
                bar.update()
        return results


def _ignore_ctrl_c() -> None:
    """It reaches every process. The parent answers it, and ends the workers."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
