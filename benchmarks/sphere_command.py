"""undertow-sphere with its defaults and an empty cache, beside a fit ten times as long.

    python -m benchmarks.sphere_command [TABLE and options that read it]

The long fit has ten times the steps of each optimiser, no early stop, and the weight that the first
chose. The default table is the synthetic example.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

from undertow import sphere


def run(name, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "undertow.sphere", *map(str, arguments), "--out", folder]
        start, before = perf_counter(), sum(os.times()[2:4])
        subprocess.run(
            [*command, "--quiet"], check=True, env=os.environ | {"UNDERTOW_CACHE": "off"}
        )
        wall, cpu = perf_counter() - start, sum(os.times()[2:4]) - before
        fit = sphere.load(folder)
    steps = sum(len(stage.losses) for stage in fit.history)
    print(f"{name}: {wall:.1f} s ({cpu:.1f} s of CPU), {steps} steps, loss {fit.loss:.6g}")
    return fit


def main():
    table = sys.argv[1:] or [Path(__file__).parent.parent / "examples" / "two_rotations.csv"]
    default = run("Defaults", *table)
    settings = default.settings
    steps = "--adam-steps", 10 * settings.adam_steps, "--lbfgs-steps", 10 * settings.lbfgs_steps
    weight = settings.penalties[0].weight
    long = run("Ten times", *table, *steps, "--stall", 0, "--weight", weight, "--resamples", 0)
    print(f"At the weight {weight:g}, the default's loss is {default.loss / long.loss - 1:+.2%}.")


if __name__ == "__main__":
    main()
