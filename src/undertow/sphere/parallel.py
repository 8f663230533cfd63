"""Independent fits, side by side."""

from __future__ import annotations

import signal
import threading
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
            try:
                for result in parallel(delayed(task)(*arguments) for arguments in calls):
                    results.append(result)
                    bar.update()
            except BaseException:
                _let_the_queue_close()
                raise
        return results


def _ignore_ctrl_c() -> None:
    """It reaches every process. The parent answers it, and ends the workers."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _let_the_queue_close() -> None:
    """joblib frees its locks in a daemon thread, and warns of a leak if an exit cuts that short."""
    for thread in threading.enumerate():
        if thread.name == "QueueFeederThread":
            thread.join(timeout=1)
