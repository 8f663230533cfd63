"""Race undertow's value_and_grad against JAX, PyTorch, autograd and hand-written adjoints.

    python -m benchmarks.race [-k SUBSTR] [--group G] [--tools undertow,jax,torch,autograd,hand]
                              [--dir wide] [--backend native] [--json OUT]

Every contender is checked before it is timed, and the exit status is 1 if any was wrong or
raised. The plain NumPy and Numba primals always run.

Every library gets one thread, or RACE_THREADS if that is set: on a busy machine their thread
pools spin, and a peer can look a hundred times slower than it is. For these settings to hold
in another script, import this module before NumPy or JAX:

    from benchmarks.race import load, measure
    result = measure(load()["garch"], tools=("undertow", "jax"))
    ratio = result.ratios()["undertow/peer"]  # None unless both sides have a time
"""

from __future__ import annotations

import argparse
import copy
import gc
import importlib
import json
import os
import statistics
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

THREADS = os.environ.get("RACE_THREADS", "1")
for _name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "PJRT_NPROC"):
    os.environ[_name] = THREADS
# Lets XLA compile larger loop bodies into one kernel. Some scans run many times faster.
XLA_TUNING = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=65536"
os.environ.setdefault("XLA_FLAGS", XLA_TUNING)

import numpy as np  # noqa: E402

from benchmarks.checking import PEERS, PRIMALS, Args, Case, Wrong  # noqa: E402
from benchmarks.workloads import Function, Version, Workload, load  # noqa: E402

TOOLS = ("undertow", *PEERS, "hand")
PACKAGE = {"hand": "numba", "undertow.jit": "undertow"}
RATIOS = {  # name: (contender, the rivals whose fastest it is divided by)
    "undertow/peer": ("undertow", PEERS),
    "undertow/primal": ("undertow", ("numpy", "numba")),
    "undertow/hand": ("undertow", ("hand",)),
    "hand/peer": ("hand", PEERS),
}
ROUNDS = 10  # turns each contender gets
TURN = 0.025  # seconds in one turn
SLOW = 0.1  # seconds per call beyond which a hopeless peer is not repeated
SAMPLE = 2e-4  # shortest span worth reading the clock for


@dataclass
class Timing:
    """One tool on one workload. Times are in seconds, and present only if it was right."""

    status: str  # "ok", "missing", "wrong" or "error"
    steady: float | None = None
    first: float | None = None
    note: str = ""  # what went wrong, or the time of each of a peer's versions


@dataclass
class Result:
    """One workload. A tool that was not asked for, or has no version of it, is left out."""

    name: str
    group: str
    published: dict[str, float]
    timings: dict[str, Timing] = field(default_factory=dict)

    def fastest(self, tools: Iterable[str]) -> float | None:
        """The best steady time; None if any entrant lacks one, so absence is never a win."""
        times = [self.timings[tool].steady for tool in tools if tool in self.timings]
        known = [time for time in times if time is not None]
        return min(known) if known and known == times else None

    def ratios(self) -> dict[str, float | None]:
        """Ratios of steady times; below 1, the first-named is faster."""
        pairs = {k: (self.fastest([a]), self.fastest(b)) for k, (a, b) in RATIOS.items()}
        return {name: a / b if a and b else None for name, (a, b) in pairs.items()}


# Adapters. Each returns the function to time, and one that converts arguments for it.

Adapter = tuple[Function, Callable[[Args], Args]]


def _jax(w: Workload, version: Version) -> Adapter:
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    f = version.build(jax.numpy)
    template = [a if isinstance(a, int) else None for a in w.args()]

    def both(*dynamic: Any) -> Any:
        rest = iter(dynamic)
        args = [next(rest) if a is None else a for a in template]
        if version.forward:
            return jax.jacfwd(lambda *a: (f(*a),) * 2, w.argnums, has_aux=True)(*args)[::-1]
        return jax.value_and_grad(f, w.argnums)(*args)

    compiled = jax.jit(both)

    def call(*args: Any) -> Any:
        out = compiled(*args)
        out[0].block_until_ready()  # all outputs of one executable become ready together
        return out

    return call, lambda args: tuple(jax.numpy.array(a) for a in args if not isinstance(a, int))


def _torch(w: Workload, version: Version) -> Adapter:
    import torch

    torch.set_default_dtype(torch.float64)
    f = version.build(torch)

    def call(*args: Any) -> Any:
        value = f(*args)
        return value.detach(), torch.autograd.grad(value, [args[i] for i in w.argnums])

    return call, lambda args: tuple(
        a if isinstance(a, int) else torch.tensor(a, requires_grad=i in w.argnums)
        for i, a in enumerate(args)
    )


def _adapt(w: Workload, version: Version, backend: str) -> Adapter:
    library = importlib.import_module(PACKAGE.get(version.tool, version.tool))
    match version.tool:
        case "jax":
            return _jax(w, version)
        case "torch":
            return _torch(w, version)
        case "autograd":
            f = version.build(importlib.import_module("autograd.numpy"))
            f = library.value_and_grad(f, w.argnums)
        case "numba" | "hand":
            flags = {"reassoc", "contract", "nsz"} if version.reorder else False
            f = version.build(partial(library.njit, error_model="numpy", fastmath=flags))
        case "undertow":
            f = library.value_and_grad(w.function, argnums=w.argnums, backend=backend)
        case "undertow.jit":
            f = library.jit(w.function)
        case _:
            f = w.function
    return f, copy.deepcopy


# Timing.


class Contender:
    """A version that has passed its checks, and its best time so far."""

    def __init__(self, w: Workload, version: Version, backend: str, cases: list[Case]) -> None:
        self.tool, self.cases = version.tool, cases
        self.label = version.build.__name__ + (" (forward)" if version.forward else "")
        start = perf_counter()
        self.call, convert = _adapt(w, version, backend)
        self.inputs = [convert(case.before) for case in cases]
        outs = [self.call(*self.inputs[0])]
        middle = perf_counter()
        outs.append(self.call(*self.inputs[1]))
        self.first, self.best = middle - start, perf_counter() - middle
        for case, out, args in zip(cases, outs, self.inputs, strict=True):
            case.check(self.tool, out, args)
        self.mutated = [] if self.tool in PEERS else sorted({i for c in cases for i in c.mutated})
        self.samples = 0

    def sample(self) -> None:
        """Time calls that alternate between the two inputs, so that no result can be reused."""
        pairs = 1 if self.mutated else 1 + int(SAMPLE / self.best)
        for case, args in zip(self.cases, self.inputs, strict=True):
            for i in self.mutated:
                args[i][...] = case.before[i]
        call, queue = self.call, self.inputs * pairs
        start = perf_counter()
        for args in queue:
            call(*args)
        each = (perf_counter() - start) / len(queue)
        self.best = min(self.best, each) if self.samples else each
        self.samples += 1


def _importable(tool: str) -> bool:
    try:  # an empty folder named after a package imports too, but has no file
        return bool(importlib.import_module(PACKAGE.get(tool, tool)).__file__)
    except ImportError:
        return False


def measure(
    w: Workload, tools: Sequence[str] = TOOLS, backend: str = "native", rounds: int = ROUNDS
) -> Result:
    """Check each tool on one workload, then time in turns those that were right."""
    if unknown := set(tools) - set(TOOLS):
        raise ValueError(f"unknown tools {sorted(unknown)}; choose from {TOOLS}")
    # Freeing a large block stops glibc from returning smaller ones to the system. Without
    # this, the cost of temporaries depends on which workloads happened to run before.
    np.empty(30 << 20, np.uint8)
    result = Result(w.name, w.group, w.published)
    cases = [Case(w, 0), Case(w, 1)]
    entered = {"numpy", "numba", *tools} | ({"undertow.jit"} if "undertow" in tools else set())
    # undertow comes last, so that it is checked against the others and not they against it.
    plain = [Version(tool, lambda _: w.function) for tool in ("numpy", "undertow.jit", "undertow")]
    running: list[Contender] = []
    for version in (v for v in w.versions + plain if v.tool in entered):
        try:
            if _importable(version.tool):
                running.append(Contender(w, version, backend, cases))
            else:
                result.timings[version.tool] = Timing("missing")
        except Wrong as wrong:
            result.timings[version.tool] = Timing("wrong", note=str(wrong))
        except Exception as error:
            result.timings[version.tool] = Timing("error", note=f"{type(error).__name__}: {error}")
    running = [c for c in running if c.tool not in result.timings]
    quickest = min((c.best for c in running if c.tool in PEERS), default=0.0)

    gc.collect()
    gc.disable()
    try:
        for turn in range(rounds):
            for c in running:
                if c.tool in PEERS and c.best > SLOW and c.best > 10 * quickest:
                    continue  # far behind another peer: its second call stands as its time
                if 2 * c.best * turn > (rounds * TURN if c.tool in PEERS else 1.0):
                    continue  # a slow contender gets fewer turns
                stop = perf_counter() + TURN
                c.sample()
                while perf_counter() < stop:
                    c.sample()
    finally:
        gc.enable()

    for c in sorted(running, key=lambda c: c.best):
        timing = result.timings.setdefault(c.tool, Timing("ok", c.best, c.first))
        if c.tool in PEERS:
            timing.note += f"{c.label} {_time(c.best)}; "
    return result


# Reporting.


def _time(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "us")
    return (
        f"{seconds * scale:.3g}{unit}" if seconds * scale < 999 else f"{seconds * scale:.0f}{unit}"
    )


def _cell(tool: str, timing: Timing | None) -> str:
    if timing is None or timing.steady is None or timing.first is None:
        return timing.status if timing else "-"
    return _time(timing.steady) + ("" if tool in PRIMALS else f" ({timing.first:.2f})")


def _line(name: str, cells: Sequence[str], columns: Sequence[str]) -> str:
    widths = [14 if column in TOOLS else max(7, len(column)) for column in columns]
    return f"{name:22}" + "".join(f" {c:>{n}}" for c, n in zip(cells, widths, strict=True))


def geometric_means(results: Sequence[Result]) -> dict[str, dict[str, tuple[float, int, int]]]:
    """For each group and ratio: the mean, how many workloads it covers, and the group's size."""
    means: dict[str, dict[str, tuple[float, int, int]]] = {}
    for group in dict.fromkeys(r.group for r in results):
        rows = [r.ratios() for r in results if r.group == group]
        known = {name: [x for row in rows if (x := row[name])] for name in RATIOS}
        means[group] = {
            name: (statistics.geometric_mean(xs), len(xs), len(rows))
            for name, xs in known.items()
            if xs
        }
    return means


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("-k", default="", metavar="SUBSTR", help="only names that contain this")
    parser.add_argument("--dir", default="workloads", choices=("workloads", "wide"))
    parser.add_argument("--group", help="only this group")
    parser.add_argument("--tools", default=",".join(TOOLS), help="default: %(default)s")
    parser.add_argument("--backend", default="native", choices=("auto", "native", "eager"))
    parser.add_argument("--json", type=Path, metavar="OUT", help="also write the results here")
    options = parser.parse_args()
    tools = options.tools.split(",")
    if not set(tools) <= set(TOOLS):
        parser.error(f"--tools takes any of {','.join(TOOLS)}")
    everything = load(options.dir).values()
    chosen = [w for w in everything if options.k in w.name and options.group in (None, w.group)]
    if not chosen:
        parser.error("no workload matches")

    timed = [*(PRIMALS if "undertow" in tools else PRIMALS[:2]), *(t for t in TOOLS if t in tools)]
    columns = [*timed, *RATIOS, "Mooncake", "Enzyme"]
    print("Steady time per call (first call, in seconds). Tools compute value and gradient.")
    print(f"Threads: {THREADS}. Mooncake, Enzyme: published gradient / primal ratios in Julia.")
    print(_line("workload", columns, columns))
    results, failed = [], False
    for w in chosen:
        results.append(r := measure(w, tools, options.backend))
        numbers = [*r.ratios().values(), *map(w.published.get, columns[-2:])]
        cells = [_cell(tool, r.timings.get(tool)) for tool in timed]
        print(_line(w.name, cells + [f"{x:.3g}" if x else "-" for x in numbers], columns))
        for tool, timing in r.timings.items():
            if timing.status in ("wrong", "error"):
                failed = True
                print(f"    {tool}: {timing.status}: {timing.note.splitlines()[0][:200]}")
        sys.stdout.flush()

    means = geometric_means(results)
    peers = ", ".join(tool for tool in PEERS if tool in tools) or "none"
    print(f"\nGeometric means [workloads counted]; peer = the fastest of: {peers}")
    for group, row in means.items():
        parts = [f"{name} {mean:.3g} [{n}/{size}]" for name, (mean, n, size) in row.items()]
        print(f"{group:10}", "   ".join(parts) or "no ratios")
    if options.json:
        rows = [asdict(r) | {"ratios": r.ratios()} for r in results]
        report = {"backend": options.backend, "threads": THREADS, "results": rows, "means": means}
        options.json.write_text(json.dumps(report, indent=1) + "\n")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
