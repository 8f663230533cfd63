"""What the command does: from a table to a folder of results."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from undertow.sphere.fitting import fit
from undertow.sphere.geometry import angle_between
from undertow.sphere.options import parser
from undertow.sphere.output import require_room
from undertow.sphere.penalties import Penalty
from undertow.sphere.regressors import Network, Spline
from undertow.sphere.result import Fit
from undertow.sphere.settings import Settings
from undertow.sphere.table import read_table


def run(arguments: Sequence[str] | None) -> None:
    options = parser().parse_args(arguments)
    settings = _settings(options)
    quantities = ["age", "lat", "lon"] + ([] if options.unweighted else ["a95"])
    columns = {quantity: getattr(options, quantity) for quantity in quantities}
    poles: dict[str, Any] = read_table(options.table, columns, options.where)
    require_room(options.out, options.overwrite)
    if not options.quiet:
        ages = poles["age"]
        print(f"Read {len(ages)} poles, aged {min(ages):g} to {max(ages):g}.", flush=True)
    result = fit(**poles, **settings, jobs=options.jobs, progress=not options.quiet)
    written = result.save(
        options.out,
        overwrite=options.overwrite,
        title=options.title,
        age_unit=options.age_unit,
        plot_format=options.plot_format,
    )
    if not options.quiet:
        print(_summary(result, written))


def _settings(options: argparse.Namespace) -> dict[str, Any]:
    names = {field.name for field in fields(Settings)}
    settings = {name: value for name, value in vars(options).items() if name in names}
    settings["regressor"] = Network() if options.spline is None else Spline(options.spline)
    penalty = Penalty(
        options.order, options.power, options.weight, options.derivative, options.nodes
    )
    return {**settings, "penalties": [penalty]}


def _summary(result: Fit, written: list[Path]) -> str:
    poles, settings = result.poles, result.settings
    distances = angle_between(result.directions(poles.age), poles.vectors)
    how = "chosen by cross-validation" if result.cross_validation else "as given"
    lines = [
        f"Penalty weight: {settings.penalties[0].weight:g}, {how}.",
        f"Loss: {result.loss:.6g} (data {result.terms[0]:.6g}, penalty {result.terms[1]:.6g}).",
        f"The poles lie {distances.mean():.1f}° from the path on average.",
    ]
    if poles.kappa is not None:
        inside = np.mean(distances <= 140 / np.sqrt(poles.kappa))
        lines.append(f"The path passes within a95 of {inside:.0%} of them.")
        if inside < 0.8 and result.resampled:
            lines.append("They scatter more than a95 implies, so the uncertainty is understated.")
    return "\n".join(
        [*lines, f"Wrote {', '.join(f.name for f in written)} in {written[0].parent}."]
    )
