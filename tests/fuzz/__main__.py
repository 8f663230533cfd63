"""Checks numbered random programs: `python -m tests.fuzz --count 20000 --seed 0`.

Program `k` is the same on every run, so a long run can be resumed or divided by its seeds.
With `--special` they are smooth programs with kinks, guards and caches, at their special points.
With `--spread` they are loops and arrays for threads and vector lanes.
"""

import argparse
import collections
import gc
import multiprocessing
import os
import random
import signal
import sys
import time
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass

os.environ["UNDERTOW_CACHE"] = "off"
os.environ["UNDERTOW_VERIFY"] = "1"
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

from tests.fuzz import checking, programs, shrinking, spread
from tests.fuzz.checking import Verdict, WrongAnswer
from tests.fuzz.special import checking as special_checking
from tests.fuzz.special import programs as special_programs
from undertow.ir.verifier import InvalidIR

MOST_SECONDS = 120  # of processor time. The longest programs that do end take 45, when traced.
PROGRAMS_PER_WORKER = 2000


@dataclass
class Fault:
    kind: tuple[str, ...]
    report: str


def _check_general(program):
    return checking.check(program.define(), program.plan)


GENERAL = programs.write_program, _check_general, shrinking.shrink
SPECIAL = special_programs.write_program, special_checking.check, special_programs.shrink
SPREAD = spread.write_program, spread.check, spread.shrink


def _check(check, program):
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)  # its signal ends the process
    warnings.simplefilter("ignore")
    start = time.process_time()
    try:
        outcome = check(program)
    except WrongAnswer as error:
        outcome = Fault((error.way, error.what), traceback.format_exc(limit=-12))
    except (Exception, InvalidIR) as error:
        outcome = Fault((type(error).__name__,), traceback.format_exc(limit=-12))
    return outcome, time.process_time() - start


class Worker:
    """Checks in another process, so that a crash or an endless loop is a fault like any other."""

    def __init__(self, checker):
        self.checker, self.pool, self.count, self.seconds = checker, None, 0, 0.0

    def check(self, program):
        if self.pool is None or self.count % PROGRAMS_PER_WORKER == 0:
            self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"), gc.freeze)
        self.count += 1
        try:
            outcome, seconds = self.pool.submit(_check, self.checker, program).result()
        except BrokenProcessPool:
            self.pool = None
            return Fault(("crash",), "The interpreter crashed, or the program did not end.")
        self.seconds += seconds
        return outcome

    def fault_of(self, program):
        return getattr(self.check(program), "kind", None)


class Tally:
    def __init__(self):
        self.counts, self.refusals = collections.Counter(), collections.Counter()
        self.faults, self.in_a_row = [], 0
        self.tried, self.failed = collections.Counter(), collections.Counter()

    def add(self, seed, outcome, labels):
        self.tried.update(labels)
        if not isinstance(outcome, Verdict):
            self.failed.update(labels)
            self.faults.append(seed)
            self.in_a_row = 0
        elif outcome.calls:
            self.in_a_row += 1
            self.counts.update(
                {
                    "clean": 1,
                    "compiled whole": outcome.is_whole,
                    "raised as Python does": outcome.raises,
                    "refused in some way": bool(outcome.refusals),
                }
            )
            self.refusals.update(outcome.refusals)
        else:
            self.counts["skipped, with no smooth point"] += 1

    def __str__(self):
        counts = ", ".join(f"{count:d} {name}" for name, count in self.counts.items())
        return f"{counts}; {len(self.faults)} faults, {self.in_a_row} clean in a row"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--count", type=int, default=20_000, help="programs to compare")
    parser.add_argument("--seed", type=int, default=0, help="the first program's number")
    parser.add_argument("--keep-going", action="store_true", help="list faults, and shrink none")
    parser.add_argument("--special", action="store_true", help="check special points")
    parser.add_argument("--spread", action="store_true", help="check threads, lanes and blocks")
    options = parser.parse_args()
    gc.set_threshold(50_000, 20, 50)
    write_program, check, shrink = (
        SPECIAL if options.special else SPREAD if options.spread else GENERAL
    )
    worker, tally, seed = Worker(check), Tally(), options.seed
    while tally.counts["clean"] + len(tally.faults) < options.count:
        program = write_program(random.Random(seed))
        outcome = worker.check(program)
        tally.add(seed, outcome, program.labels() if options.special else ())
        if isinstance(outcome, Fault):
            print(f"Seed {seed}:\n{program}\n{outcome.report}", flush=True)
            if not options.keep_going:
                print(f"Shrunk:\n{shrink(program, worker.fault_of)}")
                break
        seed += 1
        if seed % 100 == 0:
            print(f"Before seed {seed}, after {worker.seconds:.0f} CPU s: {tally}", flush=True)
    if worker.pool:
        worker.pool.shutdown()
    print(f"From seed {options.seed}, with {seed} next, in {worker.seconds:.0f} CPU s: {tally}")
    for cause, count in tally.refusals.most_common():
        print(f"{count} refused: {cause}")
    for label, count in sorted(tally.failed.items()):
        print(f"{count} of {tally.tried[label]} failed with {label}")
    if tally.faults:
        sys.exit(f"Faults at seeds {tally.faults}")


if __name__ == "__main__":
    main()
