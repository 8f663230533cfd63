"""The conventions of the MagIC database's tables of locations and sites."""

from __future__ import annotations

import warnings

import numpy as np

from undertow.sphere.checks import InputError
from undertow.sphere.geometry import Array
from undertow.sphere.sheet import NUMBER, Sheet

PLACES = (("pole_lat", "pole_lon"), ("vgp_lat", "vgp_lon"))
IDENTITY = ("location", "site", "dir_comp_name", "pole_comp_name", "age", "age_low")  # of a result
# Each unit of age in Ma, and the age of its zero.
UNITS: dict[str, tuple[float, float]] = {"ga": (1e3, 0), "ma": (1, 0), "ka": (1e-3, 0)}
UNITS |= {f"years {kind}bp": (1e-6, 0) for kind in ("", "cal ")}
UNITS |= {f"years {kind}ad (+/-)": (-1e-6, 1950e-6) for kind in ("", "cal ")}


def is_magic(sheet: Sheet) -> bool:
    return bool(sheet.magic) or any(sheet.column(lat) is not None for lat, _ in PLACES)


def with_poles(sheets: list[Sheet]) -> Sheet:
    """Of a contribution's tables, that of poles if it could make a path, or else that of VGPs."""
    if len(sheets) == 1:
        return sheets[0]
    if not all(sheet.magic for sheet in sheets):
        raise InputError("The file holds several tables.", "save the one with the poles alone.")
    counts = [(sum(map(bool, s.texts(lat))), s) for lat, _ in PLACES for s in sheets]
    sheet = max(counts, key=lambda pair: min(pair[0], 3))[1]
    warnings.warn(f"Of the file's tables, only that of {sheet.magic} was read.", stacklevel=3)
    return sheet


def accepted(sheet: Sheet) -> Sheet:
    """Less the rows that are marked bad, or that repeat a result with less correction for tilt."""
    if not is_magic(sheet):
        return sheet
    rows = [row for row, mark in zip(sheet.body, sheet.texts("result_quality")) if mark != "b"]
    good = sheet._replace(body=rows)
    results = [*zip(*map(good.texts, IDENTITY))]
    tilts = [_percent(text) for text in good.texts("dir_tilt_correction")]
    most: dict[tuple[str, ...], float] = {}
    for result, tilt in zip(results, tilts):
        most[result] = max(tilt, most.get(result, tilt))
    rows = [row for row, result, tilt in zip(rows, results, tilts) if tilt == most[result]]
    if not rows:
        raise InputError("Every selected pole has the result_quality b.", "select other rows.")
    if len(rows) < len(sheet.body):
        warnings.warn(
            f"Skipped {len(sheet.body) - len(rows)} of the poles, which are marked bad, or repeat "
            "another with less correction for tilt.",
            stacklevel=3,
        )
    return sheet._replace(body=rows)


def _percent(text: str) -> float:
    return float(text.replace(",", ".")) if NUMBER.fullmatch(text) else -np.inf


def in_one_unit(sheet: Sheet, values: dict[str, Array]) -> str | None:
    """The unit of the ages, if it is stated. Where the rows differ, `values` are changed to Ma."""
    stated = sheet.texts("age_unit")
    if len({unit.casefold() for unit in stated} - {""}) <= 1:
        return max(stated).replace("Ka", "ka").removesuffix(" (+/-)") or None
    for row, unit in zip(sheet.body, stated):
        if unit.casefold() not in UNITS:
            raise InputError(
                f"The ages have several units, and that of row {row.number} is {unit!r}.",
                "write Ga, Ma, ka, Years BP or Years AD (+/-).",
            )
    scale, zero = np.transpose([UNITS[unit.casefold()] for unit in stated])
    values |= {name: zero + scale * ages for name, ages in values.items() if name.startswith("age")}
    return "Ma"
