"""Race undertow against its peers on higher derivatives and ODE gradients (float64).

    python -m benchmarks.race_higher [-k SUBSTR] [--tools TOOL ...] [--rounds N]

Peers: pip install jax folx asdex diffrax torch torchdiffeq jet-for-pytorch
(the last, torch-jet 1.0, needs Python 3.12; its compiled rows need a C++ compiler).

Every tool differentiates the same source: the NumPy code in `higher/models.py`, with `np`
rebound for JAX and PyTorch. Peers get their best case: compiled, inputs already in
their own array type, outputs left there. A result is timed only once another tool
has reproduced it, and undertow wins a case only if every peer ran and was slower.
Times are CPU time on one thread, which a busy machine disturbs least. To use
`measure`, import this module before NumPy, JAX or PyTorch: it sets their options.
"""

import argparse
import importlib
import math
import os
import timeit
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter, process_time
from typing import Any

for _name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "PJRT_NPROC"):
    os.environ.setdefault(_name, "1")
# Let XLA compile a whole loop as one kernel: diffrax is many times slower without this.
os.environ.setdefault(
    "XLA_FLAGS", "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1000000000"
)

import numpy as np  # noqa: E402

from benchmarks.higher import contenders, models  # noqa: E402
from benchmarks.higher.contenders import Run  # noqa: E402
from benchmarks.higher.models import Array  # noqa: E402

TOOLS = ("undertow", "jax", "torch-jet", "folx", "asdex", "scipy", "diffrax", "torchdiffeq")
OWN_HESSIAN = "undertow/hessian-trace"  # a yardstick for the Laplacian, which cannot win a case
ADJOINTS = ("auto", "discrete", "gauss", "interpolating", "quadrature", "backsolve")


@dataclass(frozen=True)
class Case:
    """One problem. Contenders are keyed "tool" or "tool/variant" and build a `Run`."""

    name: str
    contenders: dict[str, Callable[[], Run]]
    tolerance: float = 1e-9


@dataclass
class Row:
    """One contender's outcome: ok, missing, skipped, failed, unchecked or disagrees."""

    label: str
    status: str
    note: str = ""
    first: float = math.inf  # wall-clock seconds to build, compile and call once
    seconds: float = math.inf  # best CPU time per later call
    gap: float = math.inf  # relative distance to the nearest result of another tool

    @property
    def tool(self) -> str:
        return self.label.partition("/")[0]


def cases() -> list[Case]:
    """List every problem with its contenders, without importing any of them."""
    found = []
    racers: dict[str, Callable[[], Run]]
    for model in ("mlp", "scalar_loop"):
        for order in (4, 8):
            racers = {
                "undertow": partial(contenders.taylor_undertow, model, order),
                "jax/jet": partial(contenders.taylor_jax, model, order),
                "torch-jet/graph": partial(contenders.taylor_torch, model, order, False),
                "torch-jet/compiled": partial(contenders.taylor_torch, model, order, True),
            }
            found.append(Case(f"taylor{order}_{model}", racers))
    for model, x, sparsity in (("mlp", models.POINTS, 0), ("lennard_jones", models.ATOMS, 6)):
        racers = {
            "undertow": partial(contenders.laplacian_undertow, model, x),
            OWN_HESSIAN: partial(contenders.laplacian_by_own_hessian, model, x),
            "jax/hessian-trace": partial(contenders.laplacian_jax, model, x),
            "folx": partial(contenders.laplacian_jax, model, x, sparsity),
            "torch-jet/graph": partial(contenders.laplacian_torch, model, x, False),
            "torch-jet/compiled": partial(contenders.laplacian_torch, model, x, True),
        }
        found.append(Case(f"laplacian_{model}", racers))
    ours, jax, asdex = (
        ("undertow", contenders.matrix_undertow),
        ("jax", contenders.matrix_jax),
        ("asdex", contenders.matrix_asdex),
    )
    by_hand = ("scipy/by-hand", contenders.matrix_scipy)
    for kind, model, entries in (
        ("hvp", "rosenbrock", [ours, jax, by_hand]),
        ("hessian", "rosenbrock", [ours, jax, asdex, by_hand]),
        ("sparse_jacobian", "brusselator", [ours, jax, asdex]),
    ):
        found.append(Case(f"{kind}_{model}", {k: partial(f, kind) for k, f in entries}))
    for model, name in (("lv", "lotka_volterra"), ("ude", "sphere")):
        racers = {f"undertow/{a}": partial(contenders.ode_undertow, model, a) for a in ADJOINTS}
        for adjoint in ["checkpoint", "backsolve"] + ["forward"] * (model == "lv"):
            racers[f"diffrax/{adjoint}"] = partial(contenders.ode_diffrax, model, adjoint)
        racers["torchdiffeq/direct"] = partial(contenders.ode_torchdiffeq, model, False)
        racers["torchdiffeq/backsolve"] = partial(contenders.ode_torchdiffeq, model, True)
        found.append(Case(f"ode_{name}", racers, tolerance=1e-4))
    return found


def _leaves(result: Any) -> list[Array]:
    """Flatten a result into dense NumPy arrays."""
    if isinstance(result, (tuple, list)):
        return [leaf for part in result for leaf in _leaves(part)]
    return [np.asarray(result.todense() if hasattr(result, "todense") else result).copy()]


def _gap(a: list[Array], b: list[Array]) -> float:
    """Return the worst relative difference, judging each output on its own scale."""
    if [x.shape for x in a] != [y.shape for y in b]:
        return math.inf
    gaps = [np.max(abs(x - y)) / np.max(abs(y)) for x, y in zip(a, b, strict=True)]
    return float(max(gaps)) if np.all(np.isfinite(gaps)) else math.inf


def measure(case: Case, tools: Collection[str] = TOOLS, rounds: int = 7) -> list[Row]:
    """Run, cross-check, then time the contenders in turns, keeping each one's best."""
    rows = [Row(label, "skipped") for label in case.contenders]
    ran: list[tuple[Row, Run, list[Array]]] = []
    for row in (row for row in rows if row.tool in tools):
        try:
            importlib.import_module("jet" if row.tool == "torch-jet" else row.tool)
        except Exception as error:
            row.status, row.note = "missing", repr(error)
            continue
        try:
            start = perf_counter()
            run = case.contenders[row.label]()
            result = run()
            row.first = perf_counter() - start
            ran.append((row, run, _leaves(result)))
        except Exception as error:
            row.status, row.note = "failed", repr(error)

    timers = []
    for row, run, values in ran:
        gaps = [_gap(values, theirs) for other, _, theirs in ran if other.tool != row.tool]
        row.gap = min(gaps, default=math.inf)
        if row.gap <= case.tolerance:
            row.status = "ok"
            timer = timeit.Timer(run, timer=process_time)
            timers.append((row, timer, math.ceil(0.03 / max(timer.timeit(1), 1e-6))))
        elif gaps:
            row.status, row.note = "disagrees", f"relative gap {row.gap:.1e}"
        else:
            row.status, row.note = "unchecked", "no other tool gave a result"
    for turn in range(rounds):
        for row, timer, calls in timers:
            if turn < 2 or row.seconds < 0.2:  # very slow contenders get two turns only
                row.seconds = min(row.seconds, timer.timeit(calls) / calls)
    return rows


def verdict(rows: Sequence[Row]) -> str:
    """Say whether undertow's best variant "won", "lost" or is "undecided"."""
    ours = min(r.seconds for r in rows if r.tool == "undertow" and r.label != OWN_HESSIAN)
    if math.isfinite(ours) and any(r.seconds <= ours for r in rows if r.tool != "undertow"):
        return "lost"
    return "won" if all(row.status == "ok" for row in rows) else "undecided"


def main(argv: Sequence[str] | None = None) -> int:
    """Print the table; return 1 if a contender failed or disagreed."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("-k", default="", metavar="SUBSTR", help="only cases so named")
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument("--rounds", type=int, default=7, help="timing rounds")
    args = parser.parse_args(argv)
    chosen = [case for case in cases() if args.k in case.name]
    if not chosen:
        parser.error(f"-k matches none of: {', '.join(case.name for case in cases())}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")

    verdicts, everyone = [], []
    for case in chosen:
        rows = measure(case, args.tools, args.rounds)
        best_peer = min(row.seconds for row in rows if row.tool != "undertow")
        print(f"{case.name:30}{'us/call':>12}{'/best peer':>12}{'first, s':>10}{'gap':>8}")
        for row in rows:
            if row.status == "ok":
                times = f"{row.seconds * 1e6:12.1f}{row.seconds / best_peer:12.2f}"
                print(f"  {row.label:28}{times}{row.first:10.2f}{row.gap:8.0e}")
            elif row.status != "skipped":
                print(f"  {row.label:28}{row.status:>12}  {row.note[:120]}")
        seconds = {row.label: row.seconds for row in rows if row.status == "ok"}
        if {"undertow", OWN_HESSIAN} <= seconds.keys():
            ratio = seconds["undertow"] / seconds[OWN_HESSIAN]
            print(f"  collapsed / the trace of our own Hessian: {ratio:.2f}")
        print(flush=True)
        verdicts.append(verdict(rows))
        everyone += rows
    tally = ", ".join(f"{verdicts.count(v)} {v}" for v in ("won", "lost", "undecided"))
    missing = ", ".join(sorted({r.tool for r in everyone if r.status == "missing"})) or "none"
    broken = sum(row.status in ("failed", "disagrees") for row in everyone)
    print(f"undertow: {tally}; missing: {missing}; failed or disagreeing: {broken}")
    return int(broken > 0)


if __name__ == "__main__":
    raise SystemExit(main())
