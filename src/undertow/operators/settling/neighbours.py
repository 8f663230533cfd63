"""Runs a call's program again beside its point, with no effects."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from undertow.capture.opaque import Log
from undertow.errors import CheckFailed
from undertow.ir.offsets import Offset
from undertow.operators.executable import Executable
from undertow.operators.nearby import Nearby
from undertow.operators.settling.lines import Neighbours, Sample, Tallies, steps_for
from undertow.transforms.derivatives import Derivative
from undertow.transforms.doubts.tallying import VALUE

CENTRE = Offset(0, 0)


def sample_of(
    program: Nearby, inputs: Sequence[Any], offset: Offset, log: Log, only_counts: bool = False
) -> Sample:
    def slope() -> float:
        with log.undone():
            return program.checksum_slope(inputs, offset, log)

    outputs, tallies = program.run(inputs, offset, log, only_counts)
    return Sample(outputs, tallies.copy(), slope, log.strays)


class Compiled:
    """`inputs` are as they were on entry, with the seeds. `log` has the calls made at the point.

    A trace holds one path only. For the others it needs `rerun`, which lets Python take them.
    """

    def __init__(
        self,
        executable: Executable,
        derivative: Derivative,
        inputs: Sequence[Any],
        log: Log | None,
        rerun: Callable[[Offset], Sample | None] | None = None,
    ) -> None:
        self.program = program = executable.nearby(derivative)
        self.inputs, self.log, self.rerun = inputs, log, rerun
        self.steps, self.slopes = steps_for(program.epsilon), program.slopes
        self.may_cancel = program.may_cancel
        self.expects_lasting = program.has_lasting_doubts
        self.known_checksum: float | None = None
        self._samples: dict[Offset, Sample | None] = {}
        self._steered = self if rerun is None else _Rerun(self)

    def _run(self, offset: Offset, only_counts: bool) -> Sample | None:
        log = self.log.rehearsal(offset) if self.log else Log().rehearsal(offset)
        with contextlib.suppress(CheckFailed), log.undone():
            return sample_of(self.program, self.inputs, offset, log, only_counts)
        return None

    def sample(self, offset: Offset) -> Sample | None:
        if not self.rerun:
            return self._replayed(offset)
        # A compiled piece of a trace stops at a path that it lacks, where Python would go on.
        replayed = None if self.program.has_constants_from_python else self._replayed(offset)
        return replayed or self._steered.sample(offset)

    def _replayed(self, offset: Offset) -> Sample | None:
        if offset not in self._samples:
            self._samples[offset] = self._run(offset, only_counts=False)
        return self._samples[offset]

    def counts(self, offset: Offset) -> Tallies | None:
        """The doubts there. Where they tend to last, it pays to compile a program that counts."""
        is_quick = self.expects_lasting and not self.program.has_constants_from_python
        if is_quick and not (self.log or self.rerun) and not self.program.has_calls:
            try:
                return self.program.counts(self.inputs, offset)
            except CheckFailed:
                return None
        sample = self._run(offset, only_counts=True) if is_quick else self.sample(offset)
        if sample is None and self.rerun:
            sample = self.sample(offset)
        return sample and sample.tallies

    def note_lasting(self) -> None:
        self.program.has_lasting_doubts = True

    def checksum(self) -> float:
        if self.known_checksum is None:
            centre = self.sample(CENTRE)
            self.known_checksum = centre.tallies[VALUE] if centre else np.nan
        return self.known_checksum

    def steered(self) -> Any:
        """Neighbours that take their own paths."""
        return self._steered


class _Rerun:
    """Whether a sample has left the point is told by the trace, which has the point's own tests."""

    def __init__(self, trace: Compiled) -> None:
        self.trace, self.steps, self.may_cancel = trace, trace.steps, True
        self._samples: dict[Offset, Sample | None] = {}

    def sample(self, offset: Offset) -> Sample | None:
        trace = self.trace
        assert trace.rerun is not None
        if not self._samples:  # it raises unless the call can be repeated
            self._samples[CENTRE] = trace.rerun(CENTRE)
        if offset not in self._samples:
            sample = self._samples[offset] = trace.rerun(offset)
            if sample and not trace.program.has_constants_from_python:
                replayed = trace._replayed(offset)
                for site in {*sample.tallies, *(replayed.tallies if replayed else ())}:
                    if site.location is not None:
                        sample.tallies[site] = replayed.tallies[site] if replayed else 0
        return self._samples[offset]

    def checksum(self) -> float:
        centre = self.sample(CENTRE)
        return centre.tallies[VALUE] if centre else np.nan


class Continuous:
    """Neighbours whose checksums leave out the results that jump."""

    def __init__(self, whole: Neighbours, jumps: Any) -> None:
        self.whole, self.jumps = whole, jumps
        self.steps, self.may_cancel = whole.steps, whole.may_cancel

    def sample(self, offset: Offset) -> Sample | None:
        sample = self.whole.sample(offset)
        if sample is None or (terms := sample.terms()).shape != self.jumps.shape:
            return None
        tallies = sample.tallies.copy()
        tallies[VALUE] = terms[~self.jumps].sum()
        return sample._replace(tallies=tallies)

    def checksum(self) -> float:
        centre = self.sample(CENTRE)
        return centre.tallies[VALUE] if centre else np.nan
