"""undertow-sphere with its defaults and an empty cache, for two seeds.

    python -m benchmarks.sphere_command [TABLE and options that read it]

The default table is the synthetic example.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np

from undertow import sphere
from undertow.sphere.geometry import angle_between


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
    other, band = run("Another seed", *table, "--seed", 1), default.table
    apart = angle_between(default.directions(), other.directions())
    print(f"The median radius95 is {np.median(band['radius95']):.1f}°.")
    print(f"The other path is at most {apart.max():.1f}° away. The band holds it at these ages:")
    print(f"  path: {np.mean(apart <= band['radius95']):.1%}")
    for name in "path_speed", "rate":
        value = other.table[name]
        inside = (band[f"{name}_low"] <= value) & (value <= band[f"{name}_high"])
        print(f"  {name}: {inside.mean():.1%}")


if __name__ == "__main__":
    main()
