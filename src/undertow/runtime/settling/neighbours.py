"""Runs a call's program again beside its point, with no effects."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from undertow.capture.python_calls.log import Log
from undertow.errors import CheckFailed, SideExit
from undertow.ir.offsets import Offset
from undertow.runtime.executable import Executable
from undertow.runtime.settling.lines import CENTRE, Neighbours, Sample, Tallies, steps_for
from undertow.runtime.settling.nearby import Nearby
from undertow.transforms.doubts.tallying import VALUE
from undertow.transforms.pipeline import Derivative

# Its second argument says whether to pass over a test that leads to an exception.
RunInPython = Callable[[Offset, bool], Sample | None]


def sample_of(
    program: Nearby, inputs: Sequence[Any], offset: Offset, log: Log, only_counts: bool = False
) -> Sample:
    def slope() -> float:
        with log.undone():
            return program.checksum_slope(inputs, offset, log)

    outputs, tallies = program.run(inputs, offset, log, only_counts)
    return Sample(outputs, tallies.copy(), slope, log.strays)


class Compiled(Neighbours):
    """`inputs` are as they were on entry, with the seeds. `log` has the calls made at the point.

    A trace holds one path only. For the others it needs `rerun`, which lets Python take them.
    """

    def __init__(
        self,
        executable: Executable,
        derivative: Derivative,
        inputs: Sequence[Any],
        log: Log | None,
        rerun: RunInPython | None = None,
    ) -> None:
        self.program = program = executable.nearby(derivative)
        self.inputs, self.log, self.rerun = inputs, log, rerun
        self.steps, self.slopes = steps_for(program.epsilon), program.slopes
        self.may_cancel = program.may_cancel
        self.expects_lasting = program.has_lasting_doubts
        self._samples: dict[Offset, Sample | None] = {}
        self._counts: dict[Offset, Tallies | None] = {}
        self.steered: Neighbours = self if rerun is None else Rerun(self)  # on their own paths

    @contextlib.contextmanager
    def _within_the_domain(self) -> Iterator[None]:
        """A neighbour that fails a check is outside it, unless Python would have gone on."""
        try:
            yield
        except CheckFailed as failure:
            if type(failure.reason) is SideExit and not self.rerun:
                raise

    def _run(self, offset: Offset, only_counts: bool) -> Sample | None:
        log = self.log.rehearsal(offset) if self.log else Log().rehearsal(offset)
        with self._within_the_domain(), log.undone():
            return sample_of(self.program, self.inputs, offset, log, only_counts)
        return None

    def sample(self, offset: Offset) -> Sample | None:
        if not self.rerun:
            return self._replayed(offset)
        # A compiled part of a trace stops at a path that it lacks, where Python would go on.
        replayed = None if self.program.has_constants_from_python else self._replayed(offset)
        return replayed or self.steered.sample(offset)

    def _replayed(self, offset: Offset) -> Sample | None:
        if offset not in self._samples:
            self._samples[offset] = self._run(offset, only_counts=False)
        return self._samples[offset]

    def counts(self, offset: Offset) -> Tallies | None:
        """The doubts there."""
        if offset not in self._counts:
            self._counts[offset] = self._count(offset)
        return self._counts[offset]

    def _count(self, offset: Offset) -> Tallies | None:
        """Where doubts tend to last, it pays to compile a program that only counts."""
        is_quick = self.expects_lasting and not self.program.has_constants_from_python
        if is_quick and not (self.log or self.rerun) and not self.program.has_calls:
            with self._within_the_domain():
                return self.program.counts(self.inputs, offset)
            return None
        sample = self._run(offset, only_counts=True) if is_quick else self.sample(offset)
        if sample is None and self.rerun:
            sample = self.sample(offset)
        return sample and sample.tallies

    def note_lasting(self) -> None:
        self.program.has_lasting_doubts = True


class Rerun(Neighbours):
    """Whether a sample has left the point is told by the trace, which has the point's own tests."""

    def __init__(self, trace: Compiled, skips_checks: bool = False) -> None:
        self.trace, self.steps, self.may_cancel = trace, trace.steps, True
        self.skips_checks = skips_checks
        self._samples: dict[Offset, Sample | None] = {}

    def sample(self, offset: Offset) -> Sample | None:
        trace = self.trace
        assert trace.rerun is not None
        if not self._samples:  # it raises unless the call can be repeated
            self._samples[CENTRE] = trace.rerun(CENTRE, False)
        if offset not in self._samples:
            sample = self._samples[offset] = trace.rerun(offset, self.skips_checks)
            if sample and not trace.program.has_constants_from_python:
                replayed = trace._replayed(offset)
                for site in {*sample.tallies, *(replayed.tallies if replayed else ())}:
                    if site.location is not None:
                        sample.tallies[site] = replayed.tallies[site] if replayed else 0
        return self._samples[offset]


class Continuous(Neighbours):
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
