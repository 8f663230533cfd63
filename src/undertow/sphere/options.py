"""The command's options, and its help."""

from __future__ import annotations

import argparse
import csv
from pathlib import Path
from typing import Any

from undertow.sphere.output import PLOT_FORMATS
from undertow.sphere.penalties import DERIVATIVES, Penalty
from undertow.sphere.settings import ADJOINTS, Settings

DESCRIPTION = """\
Fit a smooth path to dated poles or directions, such as an apparent polar wander path.

The table is a CSV file with one pole in each row, and columns for age, latitude,
longitude and a95 (angles in degrees). The defaults suit most data."""
EPILOGUE = """\
results:
  path.csv              the path and its angular velocity at 1,000 ages
  globe.png             the poles and the path
  rate.png              the rate of rotation against age
  cross_validation.png  how the smoothness was chosen
  loss.png              how the fit converged; it should end flat
  fit.json              the data, settings and parameters, which Python can load again

examples:
  undertow-sphere poles.csv --out results
  undertow-sphere poles.csv --out results --power 1 --plot-format pdf
  undertow-sphere all.csv --out south --lat RLat,Lat --lon RLon,Lon \\
      --where Plate=Amazonia,Parana

The method is that of Sapienza et al. (2025), doi:10.1029/2025JH000626. Please cite it."""
VJPS = ("auto", "native", "eager", "finite", "complex", "jax", "torch", "autograd")


def _names(text: str) -> list[str]:
    names = [name.strip() for name in next(csv.reader([text], skipinitialspace=True))]
    if not names or not all(names):
        raise argparse.ArgumentTypeError(f"{text!r} has an empty entry; write A, or A,B")
    return names


def _selection(text: str) -> tuple[str, list[str]]:
    column, equals, values = text.partition("=")
    if not (column.strip() and equals):
        raise argparse.ArgumentTypeError(f"write {text!r} in the form Plate=Amazonia,Parana")
    return column.strip(), _names(values)


def parser() -> argparse.ArgumentParser:
    command = argparse.ArgumentParser(
        "undertow-sphere",
        "%(prog)s TABLE --out FOLDER [options]",
        DESCRIPTION,
        EPILOGUE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    command.add_argument("table", type=Path, metavar="TABLE", help="the CSV file of poles")
    group: Any
    defaults = {**vars(Settings()), **vars(Penalty())}

    def add(flag: str, help: str, **how: Any) -> None:
        default = how.setdefault("default", defaults.get(flag[2:].replace("-", "_")))
        if default not in (None, "", []) and "action" not in how:
            help += " (default: %(default)s)"
        group.add_argument(flag, help=help, **how)

    count: Any = {"type": int, "metavar": "N"}
    number: Any = {"type": float, "metavar": "X"}
    switch: Any = {"action": "store_true", "default": False}
    column: Any = {"type": _names, "metavar": "COLUMN"}

    group = command.add_argument_group("where the results go")
    add("--out", "the folder, which is made if need be", type=Path, metavar="FOLDER", required=True)
    add("--overwrite", "replace earlier results in that folder", **switch)
    add("--title", "a title for the plots", default="", metavar="TEXT")
    add("--age-unit", "the unit of the ages, for labels", default="Ma", metavar="TEXT")
    add("--plot-format", "the plots' file type", default="png", choices=PLOT_FORMATS)
    add("--quiet", "show only warnings and errors", **switch)

    group = command.add_argument_group(
        "reading the table",
        "Letter case is ignored. With a list of columns, such as --lat RLat,Lat, each row\n"
        "uses the first that is not empty.",
    )
    add("--age", "the column of ages", default="age", **column)
    add("--lat", "the column of latitudes, or inclinations", default="lat", **column)
    add("--lon", "the column of longitudes, or declinations", default="lon", **column)
    add("--a95", "the column of 95%% confidence radii", default="a95", **column)
    add("--unweighted", "read no a95, and trust all poles equally", **switch)
    add(
        "--where",
        "keep only rows with one of these values; repeat it to narrow the choice further",
        type=_selection,
        action="append",
        default=[],
        metavar="COLUMN=A,B",
    )

    group = command.add_argument_group("the path")
    add(
        "--resamples",
        "fits to redrawn poles, for the uncertainty (default: 100; 0 for none)",
        **count,
    )
    add("--power", "2 gives smooth changes of rotation, and 1 allows sudden ones", **number)
    add("--order", "penalise changes of rotation (1), or its speed (0)", type=int, choices=(0, 1))
    add("--weight", "the penalty's weight; larger is smoother (default: cross-validated)", **number)
    add("--max-speed", "in degrees per unit of age (default: 5 times the poles' mean)", **number)
    pair: Any = {"type": float, "nargs": 2}
    add("--span", "the ages to cover (default: the poles')", metavar=("FROM", "TO"), **pair)
    add("--start", "pin the path's young end (default: fitted)", metavar=("LAT", "LON"), **pair)
    add("--spline", "use a spline with N control points, not a neural network", **count)
    add(
        "--weighting",
        "give each pole, or each stretch of time, an equal say",
        choices=("equal", "time"),
    )
    add("--seed", "the same seed gives the same result", **count)

    group = command.add_argument_group("the search (rarely needed)")
    add("--jobs", "fits to run at once (default: one for each core, up to 8)", **count)
    add("--starts", "keep the best of N fits from random starts", **count)
    add("--folds", "parts into which cross-validation splits the poles", **count)
    add("--grid", "the weights to try (default: 8, scaled to the data)", nargs="+", **number)
    add(
        "--segments",
        "fit N pieces first, then join them (default: 1, or more if the path circles the globe)",
        **count,
    )
    add("--pretrain-steps", "Adam steps without the penalty", **count)
    add("--adam-steps", "steps of the first, rough optimiser", **count)
    add("--lbfgs-steps", "steps of the second, exact optimiser", **count)
    add("--refit-steps", "steps for each cross-validation or resampled fit", **count)
    add("--learning-rate", "the size of Adam's steps", **number)
    add("--stall", "stop when the loss varies by less than this fraction; 0 never stops", **number)
    add(
        "--nodes",
        "ages at which the penalty is measured (default: 100; 400 if power < 2)",
        default=None,
        **count,
    )
    add("--derivative", "how the penalty finds dL/dt", choices=DERIVATIVES)
    add("--tolerance", "the equation solver's tolerance", **number)
    add("--adjoint", "how the solution is differentiated", choices=ADJOINTS)
    add("--vjp", "what differentiates the equation for the adjoint", choices=VJPS)
    return command
