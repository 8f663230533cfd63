"""The command's options, and its help."""

from __future__ import annotations

import argparse
import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from undertow.sphere.penalties import DERIVATIVES, Penalty
from undertow.sphere.report import PLOT_FORMATS, POLES
from undertow.sphere.settings import ADJOINTS, POLARITIES, Settings

DESCRIPTION = """\
Fit a smooth path to dated poles or directions, such as an apparent polar wander path.

The table is a text file with one pole in each row, and columns for age, latitude,
longitude and a95 (angles in degrees), or a MagIC table. The defaults suit most data."""
EPILOGUE = """\
results:
  path.csv              the path, its speed and their 95% bands, against age
  globe.png             the poles and the path
  rate.png              the speed along the path
  coordinates.png       the path's latitude and longitude
  site.png              a site's palaeolatitude and declination, with --site
  cross_validation.png  how the smoothness was chosen
  loss.png              how the fit converged; it should end flat
  fit.json              the data, settings and parameters, which Python can load again

examples:
  undertow-sphere poles.csv --out results
  undertow-sphere poles.csv --out results --site -26,28 --step 10 --plot-format pdf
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


def _place(text: str) -> tuple[float, float]:
    try:
        lat, lon = map(float, text.replace("\N{MINUS SIGN}", "-").split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"write {text!r} in the form -26.2,28") from None
    return lat, lon


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    joined: list[str] = []
    for word in arguments:  # argparse would take a place such as -26,28 for an option
        if joined and joined[-1].startswith("--") and re.match(r"-[\d.]+\s*,", word):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return _parser().parse_args(joined)


def _parser() -> argparse.ArgumentParser:
    command = argparse.ArgumentParser(
        "undertow-sphere",
        "%(prog)s TABLE --out FOLDER [options]",
        DESCRIPTION,
        EPILOGUE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    command.add_argument("table", type=Path, metavar="TABLE", help="the file of poles")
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
    place: Any = {"type": _place, "metavar": "LAT,LON"}

    group = command.add_argument_group("the results")
    add("--out", "the folder, which is made if need be", type=Path, metavar="FOLDER", required=True)
    add("--overwrite", "replace earlier results in that folder", **switch)
    add("--site", "also give the palaeolatitude and declination of this place", **place)
    add("--pole", "which pole the path follows (default: the nearer when young)", choices=POLES)
    add("--step", "list the path at multiples of this age (default: at 1,000 ages)", **number)
    add("--centre", "the centre of the globe (default: that of the path)", **place)
    group.add_argument("--center", dest="centre", help=argparse.SUPPRESS, **place)
    add("--title", "a title for the plots", default="", metavar="TEXT")
    add(
        "--age-unit",
        "the unit of the ages, for labels (default: the table's, or Ma)",
        metavar="TEXT",
    )
    add("--plot-format", "the plots' file type", default="png", choices=PLOT_FORMATS)
    add("--quiet", "show only warnings and errors", **switch)

    group = command.add_argument_group(
        "reading the table",
        "Columns with usual names, such as age, lat, lon, a95, age_low and age_high, are found\n"
        "in any letter case. With a list of columns, such as --lat RLat,Lat, each row uses the\n"
        "first that is not empty.",
    )
    add("--age", "the column of ages", **column)
    add("--lat", "the column of latitudes, or inclinations", **column)
    add("--lon", "the column of longitudes, or declinations", **column)
    add("--a95", "the column of 95%% confidence radii", **column)
    add("--age-low", "the column of youngest possible ages", **column)
    add("--age-high", "the column of oldest possible ages", **column)
    add("--exact-ages", "read no bounds of age", **switch)
    add("--polarity", "invert poles that oppose their neighbours, or not", choices=POLARITIES)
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
    add("--resamples", "paths in Python's ensemble (default: 100); 0 omits the bands", **count)
    add("--power", "2 gives smooth changes of rotation, and 1 allows sudden ones", **number)
    add("--order", "penalise changes of rotation (1), or its speed (0)", type=int, choices=(0, 1))
    add("--weight", "the penalty's weight; larger is smoother (default: cross-validated)", **number)
    add("--max-speed", "in degrees per unit of age (default: far above the path's)", **number)
    pair: Any = {"type": float, "nargs": 2}
    add("--span", "the ages to cover (default: the poles')", metavar=("FROM", "TO"), **pair)
    add("--start", "pin the path's young end (default: fitted)", metavar=("LAT", "LON"), **pair)
    add("--spline", "use N evenly spaced control points (default: to suit the poles)", **count)
    add("--network", "use a neural network, not a spline", **switch)
    add(
        "--weighting",
        "give each pole, or each stretch of time, an equal say",
        choices=("equal", "time"),
    )
    add("--seed", "the same seed gives the same result", **count)

    group = command.add_argument_group("the search (rarely needed)")
    add("--jobs", "fits to run at once (default: one for each core, up to 8)", **count)
    add(
        "--starts",
        "keep the best of N fits from random starts (default: 1; 2 for a network)",
        **count,
    )
    add("--folds", "parts into which cross-validation splits the poles (default: 5)", **count)
    add("--grid", "the weights to try (default: 8, scaled to the data)", nargs="+", **number)
    add("--segments", "fit N pieces first, then join them (default: 1)", **count)
    add("--pretrain-steps", "Adam steps without the penalty", **count)
    add(
        "--adam-steps",
        "steps of the first, rough optimiser (default: 0; 2000 for a network)",
        **count,
    )
    add("--lbfgs-steps", "steps of the second, exact optimiser", **count)
    add("--refit-steps", "steps for each fit of cross-validation", **count)
    add("--learning-rate", "the size of Adam's steps", **number)
    add("--stall", "stop when the loss varies by less than this fraction; 0 never stops", **number)
    add("--nodes", "ages at which the penalty is measured (default: as needed)", **count)
    add("--derivative", "how the penalty finds dL/dt", choices=DERIVATIVES)
    add("--tolerance", "the equation solver's tolerance", **number)
    add("--adjoint", "how the solution is differentiated", choices=ADJOINTS)
    add("--vjp", "what differentiates the equation for the adjoint", choices=VJPS)
    return command
