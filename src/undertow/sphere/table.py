"""Poles from a table: which columns hold them, and whether their cells can be used."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from undertow.sphere import magic
from undertow.sphere.checks import InputError, some
from undertow.sphere.geometry import Array
from undertow.sphere.poles import bounds_fault, fault, refuse, require_size
from undertow.sphere.sheet import NUMBER, UNIT, Row, Sheet, read_sheets

THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
# Usual names, best first. Beside a pole's columns, "lat" and "lon" are the site's.
PLACES = [*magic.PLACES, ("plat", "plon"), ("plat", "plong")]
PLACES += [("lat", "lon"), ("lat", "long"), ("latitude", "longitude")]
A95 = ("a95", "alpha95", "\N{GREEK SMALL LETTER ALPHA}95")
STAND_INS = ("dp", "dm", "dir_a95")  # which are read only where a95 is empty
SIDES = (("low", "high"), ("min", "max"), ("lower", "upper"), ("young", "old"), ("lo", "hi"))
BOUNDS = [(form.format(a), form.format(b)) for a, b in SIDES for form in ("age_{}", "{}_age")]
BOUNDS += [("lomagage", "himagage")]

Columns = Mapping[str, Sequence[str] | None]
Selection = Sequence[tuple[str, Sequence[str]]]


class Cell(NamedTuple):
    row: int
    heading: str
    text: str
    choice: int  # which of the quantity's columns it came from

    def __str__(self) -> str:
        return f"row {self.row}: {self.heading}"


def read_table(path: Path, columns: Columns, where: Selection = ()) -> dict[str, Any]:
    """The values of each quantity in `columns`, and "age_unit" if the table states it.

    Each row uses the first of a quantity's columns that is filled. None stands for the usual names.
    """
    given = [name for names in columns.values() for name in names or ()]
    usual = ["age", *A95, *(name for pair in (*PLACES, *BOUNDS) for name in pair)]
    sheet = magic.with_poles(read_sheets(path, [*given, *usual]))
    places = _places(sheet, columns)
    sheet.require_alignment()
    sheet = magic.accepted(_rows_with_poles(_select(sheet, where), places))
    require_size(len(sheet.body))
    cells = {
        quantity: [_first_filled(sheet.header, row, choices) for row in sheet.body]
        for quantity, choices in places.items()
    }
    for quantity in cells.keys() & STAND_INS if "a95" in cells else ():
        pairs = zip(cells[quantity], cells["a95"])
        cells[quantity] = [cell._replace(text="") if a95.text else cell for cell, a95 in pairs]
    _require_numbers(cells, may_lack_a95=magic.is_magic(sheet))
    _require_one_decimal_mark([cell for each in cells.values() for cell in each], sheet.delimiter)
    if len(places["lat"]) == len(places["lon"]):
        _warn_of_mixed_pairs(cells["lat"], cells["lon"])

    values = {
        q: np.array([_value(cell.text or "nan") for cell in each]) for q, each in cells.items()
    }
    found = {"lat": values["lat"], "lon": values["lon"], **_ages(values, sheet.body)}
    if "a95" in columns:
        found["a95"] = _a95(values)
    unit = None if columns["age"] else magic.in_one_unit(sheet, found)
    if "age" in places and (stated := UNIT.search(cells["age"][0].heading)):
        unit = unit or stated[1]
    return {q: each.tolist() for q, each in found.items()} | ({"age_unit": unit} if unit else {})


def _places(sheet: Sheet, columns: Columns) -> dict[str, list[int]]:
    """The columns of each quantity, and of those that can stand in for one."""
    if not re.search(r"[^\W\d_eE]", "".join(sheet.header.cells)):  # no letter but an exponent's
        raise InputError(
            "The table has no row of column names.",
            "add a first row that names the columns, such as age,lat,lon,a95.",
        )

    def usual(*choices: Sequence[str]) -> Sequence[str]:
        return next((each for each in choices if all(any(sheet.texts(n)) for n in each)), ())

    lat, lon = _position(sheet, columns, usual(*PLACES))
    names = {"age": ["age"], "lat": [lat], "lon": [lon]}
    if "age_low" in columns:
        names |= {q: [name] for q, name in zip(("age_low", "age_high"), usual(*BOUNDS))}
        if not columns["age"] and usual(["age_sigma"]):
            names["age_sigma"] = ["age_sigma"]
    if "a95" in columns and not columns["a95"]:
        prefix = (columns["lat"] or [lat])[0].removesuffix("lat")  # such as "vgp_"
        for quantities, choices in (
            (["a95"], [[before + name] for before in (prefix, "") for name in A95]),
            (["dp", "dm"], [[prefix + "dp", prefix + "dm"], ["dp", "dm"]]),
            (["dir_a95"], [["dir_alpha95"]]),
        ):
            names |= {q: [name] for q, name in zip(quantities, usual(*choices))}
        if not names.keys() & {"a95", "dp", "dir_a95"}:
            names["a95"] = ["a95"]
    names |= {quantity: [*given] for quantity, given in columns.items() if given}
    if ("age_low" in names) != ("age_high" in names):
        raise InputError("Only one bound of age is named.", "give --age-low and --age-high.")
    if "age_low" in names and not columns["age"] and sheet.column("age") is None:
        del names["age"]
    return {q: [sheet.find(name, _naming(q)) for name in each] for q, each in names.items()}


def _position(sheet: Sheet, columns: Columns, usual: Sequence[str]) -> Sequence[str]:
    """The names of the columns of latitude and longitude, for use where none are given."""
    if columns["lat"] or columns["lon"] or not usual:
        return "lat", "lon"
    if sheet.magic and usual not in magic.PLACES:
        raise InputError(
            f"This MagIC table of {sheet.magic} has no poles: pole_lat and vgp_lat are empty.",
            "use its table of locations or sites, or name the columns with --lat and --lon.",
        )
    if usual[0] == "plat" and sheet.column("lat") is not None:
        warnings.warn(
            f"The poles were read from {' and '.join(usual)}. To fit lat and lon instead, give "
            "--lat lat --lon lon.",
            stacklevel=4,
        )
    return usual


def _naming(quantity: str) -> str:
    fix = f"name the right column with --{quantity.replace('_', '-')}"
    return fix + (", or weight all poles equally with --unweighted." if quantity == "a95" else ".")


def _select(sheet: Sheet, where: Selection) -> Sheet:
    header, body, selected = sheet.header, sheet.body, sheet.body
    for name, values in where:
        column = sheet.find(name, "correct the name before the = in --where.")
        present = {_key(text): text for text in {row.text(column) for row in body}}
        # A misspelt value would otherwise drop its poles without a word.
        if absent := [repr(value) for value in values if _key(value) not in present]:
            known = some([repr(text) for text in sorted(present.values())], most=40)
            raise InputError(
                f"No row has {header.cells[column]} equal to {' or '.join(absent)}. "
                f"That column holds {known}.",
                "correct the value in --where, or leave it out.",
            )
        keys = {_key(value) for value in values}
        selected = [row for row in selected if _key(row.text(column)) in keys]
    if not selected:
        raise InputError("No row meets every --where at once.", "loosen or drop one of them.")
    return sheet._replace(body=selected)


def _key(text: str) -> str | float:
    return _value(text) if NUMBER.fullmatch(text) else text.casefold()


def _rows_with_poles(sheet: Sheet, places: dict[str, list[int]]) -> Sheet:
    kept: list[Row] = []
    skipped: list[Row] = []
    for row in sheet.body:
        has_pole = any(row.text(column) for column in places["lat"] + places["lon"])
        (kept if has_pole else skipped).append(row)
    if not kept:
        raise InputError("None of the selected rows has a pole.", "select other rows or columns.")
    if skipped:
        numbers = some([str(row.number) for row in skipped], most=8)
        count = "1 row" if len(skipped) == 1 else f"{len(skipped):,} rows"
        warnings.warn(f"Skipped {count} with no pole: {numbers}.", stacklevel=3)
    return sheet._replace(body=kept)


def _require_numbers(cells: dict[str, list[Cell]], may_lack_a95: bool) -> None:
    faults = []
    for row in (dict(zip(cells, each)) for each in zip(*cells.values())):
        filled = {quantity for quantity, cell in row.items() if cell.text}
        needed = {"lat", "lon"}
        if not filled >= {"age_low", "age_high"}:
            needed |= {"age"} if "age" in row else {"age_low", "age_high"}
        if not (may_lack_a95 or filled >= {"dp", "dm"} or "dir_a95" in filled):
            needed |= {"a95"} if "a95" in row else {*STAND_INS}
        faults += [
            f"{cell} {why}"
            for quantity, cell in row.items()
            if quantity in filled | needed and (why := _fault(quantity, cell.text))
        ]
    refuse(faults, "correct these cells, delete their rows, or select other rows with --where.")


def _ages(values: dict[str, Array], rows: list[Row]) -> dict[str, Array]:
    """Each age, or else the middle of its bounds. Each bound, or else two standard deviations."""
    empty = np.full(len(rows), np.nan)
    age, low, high, sigma = (values.get(f"age{q}", empty) for q in ("", "_low", "_high", "_sigma"))
    age = np.where(np.isnan(age), (low + high) / 2, age)
    if not values.keys() & {"age_low", "age_sigma"}:
        return {"age": age}
    low = np.where(np.isnan(low), age - 2 * np.nan_to_num(sigma), low)
    high = np.where(np.isnan(high), age + 2 * np.nan_to_num(sigma), high)
    faults = zip(rows, map(bounds_fault, age, low, high))
    refuse(
        [f"row {row.number}: the age {why}" for row, why in faults if why],
        "correct these cells, name other bounds with --age-low and --age-high, or read none with "
        "--exact-ages.",
    )
    return {"age": age, "age_low": low, "age_high": high}


def _a95(values: dict[str, Array]) -> Array:
    """Each a95, or else the circle with the area of the oval, or else the direction's."""
    empty = np.full(len(values["lat"]), np.nan)
    a95, dp, dm, of_direction = (values.get(q, empty) for q in ("a95", *STAND_INS))
    for other in np.sqrt(dp * dm), of_direction:
        a95 = np.where(np.isnan(a95), other, a95)
    if (lacking := np.isnan(a95)).all():
        raise InputError("None of the selected poles has an a95.", _naming("a95"))
    if lacking.any():
        a95 = np.where(lacking, np.nanmax(a95), a95)
        warnings.warn(
            f"{lacking.sum()} of the poles have no a95, and got the largest, {a95.max():.3g}°.",
            stacklevel=3,
        )
    return a95


def _first_filled(header: Row, row: Row, columns: list[int]) -> Cell:
    for choice, column in enumerate(columns):
        if text := row.text(column):
            return Cell(
                row.number, header.cells[column], text.replace("\N{MINUS SIGN}", "-"), choice
            )
    return Cell(row.number, " or ".join(header.cells[column] for column in columns), "", 0)


def _value(text: str) -> float:
    return float(text.replace(",", "."))


def _fault(quantity: str, text: str) -> str | None:
    if not text:
        return "is empty"
    if not NUMBER.fullmatch(text):
        return f"is {text[:40]!r}, which is not a plain number"
    return fault("a95" if quantity in STAND_INS else quantity, _value(text))


def _require_one_decimal_mark(cells: list[Cell], delimiter: str) -> None:
    """Refuse where 1,200 or 1.200 might mean twelve hundred."""
    commas, points = ([cell for cell in cells if mark in cell.text] for mark in ",.")
    fix = "use one decimal mark throughout, and no separator for thousands."
    if commas and points:
        raise InputError(
            f"The numbers use both commas ({commas[0]} is {commas[0].text}) "
            f"and points ({points[0]} is {points[0].text}).",
            fix,
        )
    if commas and delimiter != ";" and all(THOUSANDS.fullmatch(cell.text) for cell in commas):
        raise InputError(
            f"A comma may mark decimals or thousands here ({commas[0]} is {commas[0].text}).",
            fix,
        )


def _warn_of_mixed_pairs(lats: list[Cell], lons: list[Cell]) -> None:
    mixed = [
        f"{lat} with {lon.heading}" for lat, lon in zip(lats, lons) if lat.choice != lon.choice
    ]
    if mixed:
        warnings.warn(
            f"Latitude and longitude come from different pairs of columns in {some(mixed, '; ')}. "
            "Fill in the empty cell if the pairs are in different frames.",
            stacklevel=3,
        )
