"""Poles from a table, as a spreadsheet saves it. Rows are numbered as it shows them."""

from __future__ import annotations

import csv
import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import charset_normalizer
import clevercsv

from undertow.sphere.checks import InputError, some
from undertow.sphere.poles import MAX_POLES, fault, refuse, require_size

MAX_BYTES = 10_000_000
MAX_ROWS = 100_000
MAX_TITLE_ROWS = 20
NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
WORKBOOKS = (".xls", ".xlsx", ".xlsm", ".ods", ".numbers")
SAVE_AS_CSV = 'in your spreadsheet program, save the sheet as "CSV UTF-8".'

Selection = Sequence[tuple[str, Sequence[str]]]


class Row(NamedTuple):
    number: int
    cells: list[str]

    def text(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Cell(NamedTuple):
    row: int
    heading: str
    text: str
    choice: int  # which of the quantity's columns it came from

    def __str__(self) -> str:
        return f"row {self.row}: {self.heading}"


def read_table(
    path: Path, columns: Mapping[str, Sequence[str]], where: Selection = ()
) -> dict[str, list[float]]:
    """Each quantity's values in the selected rows, from the first of its columns that is filled."""
    text = _decode(path)
    dialect = clevercsv.Sniffer().sniff(text[:20_000], delimiters=[",", ";", "\t"])
    delimiter = (dialect and dialect.delimiter) or ","
    header, body = _split(list(_rows(text, delimiter)), columns)
    places = {
        quantity: [_find(header, name, _naming(quantity)) for name in names]
        for quantity, names in columns.items()
    }
    _require_alignment(header, body, delimiter)
    body = _select(header, body, where)
    require_size(len(body))
    cells = {
        quantity: [_first_filled(header, row, choices) for row in body]
        for quantity, choices in places.items()
    }
    faults = [
        (cell.row, f"{cell} {why}")
        for quantity, column in cells.items()
        for cell in column
        if (why := _fault(quantity, cell.text))
    ]
    refuse(
        [message for _, message in sorted(faults)],
        "correct these cells, delete their rows, or select other rows with --where.",
    )
    _require_one_decimal_mark([cell for column in cells.values() for cell in column], delimiter)
    if len(places["lat"]) == len(places["lon"]):
        _warn_of_mixed_pairs(cells["lat"], cells["lon"])
    return {quantity: [_value(cell.text) for cell in column] for quantity, column in cells.items()}


def _decode(path: Path) -> str:
    if path.suffix.lower() in WORKBOOKS:
        raise InputError(f"{path} is a workbook, and only CSV files can be read.", SAVE_AS_CSV)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(
            f"{path} cannot be read: {error.strerror}.", "check the file's name and folder."
        ) from None
    if len(content) > MAX_BYTES:
        raise InputError(
            f"{path} is larger than {MAX_BYTES // 10**6} MB, which is the limit.",
            f"save only the rows and columns that you need, at most {MAX_POLES:,} poles.",
        )
    encodings = ["utf_8", "utf_16", "cp1252"]
    text = charset_normalizer.from_bytes(content, cp_isolation=encodings, threshold=1.0).best()
    if text is None or "\0" in str(text):
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252.", SAVE_AS_CSV)
    if not str(text).strip():
        raise InputError(f"{path} is empty.", SAVE_AS_CSV)
    return str(text)


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    reader, number = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True), 0
    try:
        for number, cells in enumerate(reader, 1):
            if "".join(cells).strip():
                if number > MAX_ROWS:
                    raise InputError(
                        f"The table has more than {MAX_ROWS:,} rows, which is the limit.",
                        f"save only the rows that you need, at most {MAX_POLES:,} poles.",
                    )
                yield Row(number, [cell.strip() for cell in cells])
    except csv.Error as error:
        raise InputError(
            f"Row {number + 1} cannot be read as CSV ({error}).",
            'look there for a quotation mark (") without its partner.',
        ) from None


def _split(rows: list[Row], columns: Mapping[str, Sequence[str]]) -> tuple[Row, list[Row]]:
    """The header, which is the row near the top that names the most columns, and what follows."""
    wanted = {name.casefold() for names in columns.values() for name in names}

    def likeness(row: Row) -> tuple[int, int]:
        words = [cell.casefold() for cell in row.cells if cell and not NUMBER.fullmatch(cell)]
        return len(wanted.intersection(words)), len(words)

    header = max(islice(rows, MAX_TITLE_ROWS + 1), key=likeness, default=Row(0, []))
    if likeness(header) == (0, 0):
        raise InputError(
            "The table has no row of column names.",
            f"add a first row that names the columns, such as {','.join(columns)}.",
        )
    body = [row for row in rows if row.number > header.number]
    if not body:
        raise InputError(
            f"There are no rows below the column names in row {header.number}.",
            "check that you saved the sheet with the poles.",
        )
    return header, body


def _naming(quantity: str) -> str:
    fix = f"name the right column with --{quantity}"
    return fix + (", or weight all poles equally with --unweighted." if quantity == "a95" else ".")


def _find(header: Row, name: str, fix: str) -> int:
    found = [i for i, cell in enumerate(header.cells) if cell == name] or [
        i for i, cell in enumerate(header.cells) if cell.casefold() == name.casefold()
    ]
    if not found:
        headings = some([repr(cell[:40]) for cell in header.cells if cell], most=40)
        raise InputError(f"No column is named {name!r}. Row {header.number} has {headings}.", fix)
    if len(found) > 1:
        raise InputError(
            f"{len(found)} columns in row {header.number} are named {name!r}.",
            "rename all but one of them.",
        )
    return found[0]


def _select(header: Row, body: list[Row], where: Selection) -> list[Row]:
    selected = body
    for name, values in where:
        column = _find(header, name, "correct the name before the = in --where.")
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
    return selected


def _key(text: str) -> str | float:
    return _value(text) if NUMBER.fullmatch(text) else text.casefold()


def _require_alignment(header: Row, body: list[Row], delimiter: str) -> None:
    for row in body:
        extra = row.cells[len(header.cells) :]
        # A stray decimal comma pushes empty cells past the end too.
        if any(extra) or (extra and delimiter == ","):
            raise InputError(
                f"Row {row.number} has {len(row.cells)} cells, and the column names in row "
                f"{header.number} have {len(header.cells)}, so its values may have shifted.",
                "remove the extra cells. If commas mark both columns and decimals, save the "
                "table again with semicolons between columns.",
            )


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
    return fault(quantity, _value(text))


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
