"""A file as a header and rows of text, which are numbered as a spreadsheet shows them."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from bs4 import UnicodeDammit

from undertow.sphere.checks import InputError, some
from undertow.sphere.poles import MAX_POLES

MAX_BYTES = 10_000_000
MAX_ROWS = 100_000
MAX_TITLE_ROWS = 20
NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
UNIT = re.compile(r"[(\[]([kMG](?:a|yr)|°[NE]?|deg|degrees)[)\]]", re.IGNORECASE)
MAGIC_TITLE = re.compile(r'"?tab(?: delimited)?"?\s*[\t,;]\s*"?(\w+)')
WORKBOOKS = (".xls", ".xlsx", ".xlsm", ".ods", ".numbers")
SAVE_AS_CSV = 'in your spreadsheet program, save the sheet as "CSV UTF-8".'


class Row(NamedTuple):
    number: int
    cells: list[str]

    def text(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Sheet(NamedTuple):
    header: Row
    body: list[Row]
    delimiter: str
    magic: str | None  # the name of the table, if it is MagIC's

    def column(self, name: str) -> int | None:
        """The column of that name, or failing that of a name that is only written differently."""
        for key in str, str.casefold, _plain:
            found = [
                i for i, cell in enumerate(self.header.cells) if cell and key(cell) == key(name)
            ]
            if len(found) > 1:
                raise InputError(
                    f"{len(found)} columns in row {self.header.number} are named {name!r}.",
                    "rename all but one of them.",
                )
            if found:
                return found[0]
        return None

    def find(self, name: str, fix: str) -> int:
        if (column := self.column(name)) is None:
            headings = some([repr(cell[:40]) for cell in self.header.cells if cell], most=40)
            raise InputError(
                f"No column is named {name!r}. Row {self.header.number} has {headings}.", fix
            )
        return column

    def texts(self, name: str) -> list[str]:
        """A column's cells, which are all empty if there is no such column."""
        column = self.column(name)
        return ["" if column is None else row.text(column) for row in self.body]

    def require_alignment(self) -> None:
        width, number = len(self.header.cells), self.header.number
        for row in self.body:
            extra = row.cells[width:]
            if self.delimiter == " " and len(row.cells) != width:
                fix = 'put names that hold spaces in double quotes, and write an empty cell as "".'
            elif any(extra) or (extra and self.delimiter == ","):  # as a decimal comma makes
                fix = (
                    "remove the extra cells. If commas mark both columns and decimals, save the "
                    "table again with semicolons between columns."
                )
            else:
                continue
            raise InputError(
                f"Row {row.number} has {len(row.cells)} cells, and the column names in row "
                f"{number} have {width}, so its values may have shifted.",
                fix,
            )


def read_sheets(path: Path, names: Collection[str]) -> list[Sheet]:
    """The file's table, or the tables of a MagIC file. `names` are likely in a header."""
    lines = io.StringIO(_decode(path), newline="").readlines()
    ends = [k for k, line in enumerate(lines) if line.startswith(">>>>")]
    wanted = {*map(_plain, names)}
    sheets = [
        _sheet(lines[after + 1 : end], after + 2, wanted)
        for after, end in zip([-1, *ends], [*ends, len(lines)])
    ]
    if filled := [sheet for sheet in sheets if sheet.body]:
        return filled
    raise InputError(
        f"There are no rows below the column names in row {sheets[0].header.number}.",
        "check that you saved the sheet with the poles.",
    )


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", UNIT.sub("", name)).casefold()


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
    text: str = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    if "\0" in text:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252.", SAVE_AS_CSV)
    if not text.strip():
        raise InputError(f"{path} is empty.", SAVE_AS_CSV)
    return text


def _sheet(lines: list[str], first: int, wanted: set[str]) -> Sheet:
    """The header is the row near the top, and the delimiter the one, that give the most names."""
    title = MAGIC_TITLE.match(next((line for line in lines if line.strip()), ""))
    magic = title[1] if title else None

    def likeness(candidate: tuple[str, Row]) -> tuple[int, int]:
        words = [_plain(cell) for cell in candidate[1].cells if cell and not NUMBER.fullmatch(cell)]
        return len(wanted.intersection(words)), len(words)

    def likeliest(delimiters: str) -> tuple[str, Row]:
        candidates = [
            (delimiter, row)
            for delimiter in delimiters
            for row in islice(_rows(lines, first, delimiter, strict=False), MAX_TITLE_ROWS + 1)
        ]
        return max(candidates, key=likeness, default=(",", Row(first, [])))

    # Titles and names hold spaces too, so these separate columns only if nothing else does.
    marked, spaced = likeliest(",;\t"), likeliest(" ")
    delimiter, header = spaced if likeness(marked)[0] < 2 <= likeness(spaced)[0] else marked
    if delimiter == " " and header.cells[0] == "#":  # as NumPy and GMT write it
        del header.cells[0]
    # MagIC's own files do not quote, and their descriptions may hold quotation marks.
    is_bare = magic and delimiter == "\t"
    rows = _rows(lines, first, delimiter, quoting=csv.QUOTE_NONE if is_bare else csv.QUOTE_MINIMAL)
    return Sheet(header, [row for row in rows if row.number > header.number], delimiter, magic)


def _rows(
    lines: Iterable[str], first: int, delimiter: str, strict: bool = True, **dialect: Any
) -> Iterator[Row]:
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    dialect |= {"delimiter": delimiter, "skipinitialspace": delimiter == " ", "strict": strict}
    number = first - 1
    try:
        for number, cells in enumerate(csv.reader(lines, **dialect), first):
            if "".join(cells).strip():
                if number > MAX_ROWS:
                    raise InputError(
                        f"The table has more than {MAX_ROWS:,} rows, which is the limit.",
                        f"save only the rows that you need, at most {MAX_POLES:,} poles.",
                    )
                yield Row(number, [cell.strip().strip('"') for cell in cells])
    except csv.Error as error:
        if strict:
            raise InputError(
                f"Row {number + 1} cannot be read as CSV ({error}).",
                'look there for a quotation mark (") without its partner.',
            ) from None
