"""What the command does: from a table to a folder of results."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from undertow.sphere.checks import InputError
from undertow.sphere.columns import Site
from undertow.sphere.fitting import fit
from undertow.sphere.geometry import angle_between
from undertow.sphere.options import parse
from undertow.sphere.output import require_room, save
from undertow.sphere.penalties import Penalty
from undertow.sphere.regressors import Network, Spline
from undertow.sphere.report import Report
from undertow.sphere.result import Fit
from undertow.sphere.settings import Settings
from undertow.sphere.table import read_table


def run(arguments: Sequence[str] | None) -> None:
    options = parse(sys.argv[1:] if arguments is None else arguments)
    settings = _settings(options)
    quantities = ["age", "lat", "lon"] + ([] if options.unweighted else ["a95"])
    quantities += [] if options.exact_ages else ["age_low", "age_high"]
    poles = read_table(options.table, {q: getattr(options, q) for q in quantities}, options.where)
    ages, unit = poles["age"], poles.pop("age_unit", "Ma")
    chosen = {name: value for name, value in vars(options).items() if hasattr(Report, name)}
    report = Report(**chosen | {"age_unit": options.age_unit or unit})
    if min(ages) < max(ages):  # so that a bad step is refused before the fit
        report.ages(np.array(options.span or (min(ages), max(ages))))
    require_room(options.out, options.overwrite)
    if not options.quiet:
        bounds = ", with bounds of age" if "age_low" in poles else ""
        print(f"Read {len(ages)} poles, aged {min(ages):g} to {max(ages):g}{bounds}.", flush=True)
    result = fit(**poles, **settings, jobs=options.jobs, progress=not options.quiet)
    written = save(result, options.out, options.overwrite, report)
    if not options.quiet:
        print(*_summary(result, report), sep="\n")
        print(f"Wrote {', '.join(file.name for file in written)} in {options.out}.")


def _settings(options: argparse.Namespace) -> dict[str, Any]:
    names = {field.name for field in fields(Settings)}
    settings = {name: value for name, value in vars(options).items() if name in names}
    if options.spline is not None:
        if options.network:
            raise InputError("Both --spline and --network are given.", "give one, or neither.")
        settings["regressor"] = Spline(options.spline)
    elif options.network:
        settings["regressor"] = Network()
    penalty = Penalty(
        options.order, options.power, options.weight, options.derivative, options.nodes
    )
    return {**settings, "penalties": [penalty]}


def _summary(result: Fit, report: Report) -> Iterator[str]:
    poles, (data, penalty) = result.poles, result.terms
    distances = angle_between(result.directions(poles.age), poles.vectors)
    how = "chosen by cross-validation" if result.cross_validation else "as given"
    yield f"Penalty weight: {result.settings.penalties[0].weight:g}, {how}."
    yield f"Loss: {result.loss:.6g} (data {data:.6g}, penalty {penalty:.6g})."
    yield f"The poles lie {distances.mean():.1f}° from the path on average."
    if poles.kappa is not None and result.inferred_kappa is not None:
        inside = np.mean(distances <= 140 / np.sqrt(poles.kappa))
        excess = np.median(np.sqrt(poles.kappa / result.inferred_kappa))
        yield f"The path passes within a95 of {inside:.0%} of them."
        yield f"A typical pole's error is taken to be {excess:.1f} times what its a95 implies."
    if result.draws:
        radii = result.tabulate(result.ages[::9])["radius95"]
        yield f"The median radius of the 95% band is {np.median(radii):.1f}°."
    if len(result.gaps):
        yield f"Gaps with no poles: {', '.join(f'{a:g} to {b:g}' for a, b in result.gaps)}."
    if site := Site.of(result, report.site, report.pole):
        yield f"For the site, the path is taken to be the {site.pole} pole's; --pole changes that."
