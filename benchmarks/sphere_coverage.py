"""How often the bands of undertow.sphere hold the truth, with its default settings.

    python -m benchmarks.sphere_coverage [--first INDEX] [--tables COUNT]

Coverage is the share of ages at which the band holds the true path, or its speed. The ratio is the
median of `radius95` over the median error; it is 2.1 for round normal errors of known size. Tables
0 to 59 were used to design the method, so the default is others.
"""

from __future__ import annotations

import argparse

import numpy as np

from benchmarks.sphere_tables import FLAWS, PATHS, table
from undertow import sphere
from undertow.sphere.geometry import angle_between, to_vectors


def measure(known):
    """The coverage of the path and of its speed, the ratio, and the median error in degrees."""
    columns = sphere.fit(**known.columns, jobs=1).table
    directions, speeds = known.truth(columns["age"])
    errors = angle_between(to_vectors(columns["lat"], columns["lon"]), directions)
    return (
        np.mean(errors <= columns["radius95"]),
        np.mean((columns["path_speed_low"] <= speeds) & (speeds <= columns["path_speed_high"])),
        np.median(columns["radius95"]) / np.median(errors),
        np.median(errors),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=100)
    parser.add_argument("--tables", type=int, default=20)
    options = parser.parse_args()
    tables = [table(options.first + k) for k in range(options.tables)]
    scores = np.array([measure(known) for known in tables])
    groups = {"All": [True] * len(tables)}
    groups |= {f"Path: {p.__name__}": [t.path == p.__name__ for t in tables] for p in PATHS}
    groups |= {f"Flaw: {flaw}": [t.flaw == flaw for t in tables] for flaw in FLAWS}
    print("| Tables | Number | Path covered | Speed covered | Radius / error | Median error |")
    print("| --- | --: | --: | --: | --: | --: |")
    for name, members in groups.items():
        if any(members):
            path, speed, ratio, error = scores[members].mean(axis=0)
            cells = sum(members), f"{path:.1%}", f"{speed:.1%}", f"{ratio:.1f}", f"{error:.1f}°"
            print(f"| {name} | {' | '.join(map(str, cells))} |")
    path, speed, _, _ = scores.min(axis=0)
    print(
        f"\nThe worst tables: path {path:.0%}, speed {speed:.0%}, ratio {scores[:, 2].max():.1f}."
    )


if __name__ == "__main__":
    main()
