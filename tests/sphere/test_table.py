"""Each table gives the clean file's poles, to the last bit, or a message that names the cause."""

import csv
import io

import numpy as np
import pytest

from undertow.sphere import InputError
from undertow.sphere.poles import make_poles
from undertow.sphere.table import read_table

COLUMNS = {name: [name] for name in ("age", "lat", "lon", "a95")}
HEADER = ["Plate", "Age", "LAT", "Lon", "A95"]
ROWS = [
    ["Paraná", "0.5", "-86.3", "5.7", "4.8"],
    ["Amazonia", "10", "-85.3", "-94.1", "7.1"],
    ["Amazonia", "10", "-80", "-0.3", "3"],
    ["Arabia, north", "25.25", "-70.4", "180", "9.1"],
]


def written(rows, delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows(rows)
    return text.getvalue()


def replaced(old, new, rows=ROWS):
    return [[cell.replace(old, new) for cell in row] for row in rows]


@pytest.fixture
def read(tmp_path):
    def reading(content, where=(), name="poles.csv", **columns):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / name, COLUMNS | columns, where)

    return reading


CLEAN = written([HEADER, *ROWS])
EUROPEAN = written([HEADER, *replaced(".", ",")], ";")
VARIANTS = {
    "semicolons": written([HEADER, *ROWS], ";"),
    "tabs": written([HEADER, *ROWS], "\t"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": written([HEADER, *replaced(".", ",")]),
    "all quoted": written([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "byte-order mark": written([row[1:] for row in (HEADER, *ROWS)]).encode("utf-8-sig"),
    "UTF-16": written([HEADER, *ROWS], "\t").encode("utf-16"),
    "Windows-1252": EUROPEAN.encode("cp1252"),
    "old Mac line ends": CLEAN.replace("\r\n", "\r"),
    "blank rows": written([[], HEADER, [""] * 5, *ROWS[:2], [], *ROWS[2:], [" "] * 5]),
    "title": "Poles of Gondwana, after Smith, 2012; v2\n" + CLEAN,
    "title that is a column's name": "Age\n\n" + CLEAN,
    "padded title": "Pôles, âge, latitude;;;;\r\n;;;;\r\n" + EUROPEAN,
    "Excel's hint": "sep=;\n" + EUROPEAN,
    "trailing empty columns": written([[*row, "", ""] for row in (HEADER, *ROWS)]),
    "spaces": written([[f" {cell} " for cell in row] for row in (HEADER, *ROWS)]),
    "typeset minus": written([HEADER, *replaced("-", "\N{MINUS SIGN}")]),
    "unsorted": written([HEADER, *ROWS[::-1]]),
    "0 to 360": CLEAN.replace("-94.1", "265.9").replace("-0.3", "359.7").replace("180", "-180"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_spreadsheets_give_the_clean_result(read, variant):
    clean, poles = make_poles(**read(CLEAN)), make_poles(**read(VARIANTS[variant]))
    assert clean.lon.tolist() == [5.7, -94.1, -0.3, 180]
    np.testing.assert_equal(vars(poles), vars(clean))


REFUSALS = [
    (CLEAN.replace("-85.3", ""), "row 3: LAT is empty"),
    ("Title\n\n" + CLEAN.replace("-85.3", "-95.3"), "row 5: LAT is -95.3, outside the range -90"),
    (CLEAN.replace("7.1", "0"), "row 3: A95 is 0, which would give this pole infinite weight"),
    (CLEAN.replace("7.1", "-1").replace("5.7", "400"), r"row 2: Lon is 400.*\n  row 3: A95 is -1"),
    (CLEAN.replace(",9.1", ""), "row 5: A95 is empty"),
    (CLEAN.replace("25.25", "20-30"), "row 5: Age is '20-30', which is not a plain number"),
    (CLEAN.replace("25.25", "NaN"), "row 5: Age is 'NaN'"),
    (CLEAN.replace("25.25", "1e999"), "row 5: Age is inf"),
    (CLEAN.replace("25.25", '"1,200"'), r"both commas \(row 5: Age is 1,200\) and points"),
    ('age,lat,lon,a95\n"1,200",1,2,3\n', "decimals or thousands.*row 2: age is 1,200"),
    ("age,lat,lon,a95,note\n1,2,3,4,\n10,-85,3,20,5,\n", "Row 3 has 6 cells"),
    (CLEAN.replace(".", ","), "Row 2 has 9 cells"),
    (CLEAN.replace("Paraná", '"Paraná'), "Row 2 cannot be read as CSV"),
    (CLEAN.replace("A95", "alpha"), r"No column is named 'a95'.*'alpha'.*\n.*--unweighted"),
    (CLEAN.replace("Plate", "Lat"), "2 columns in row 1 are named 'lat'"),
    (written([row[1:] for row in ROWS]), "no row of column names"),
    (written([HEADER]), "no rows below the column names"),
    ("", "is empty"),
    (b"PK\x03\x04\x00\x00\x81\x8d\xff", "is not text"),
]


@pytest.mark.parametrize(("content", "message"), REFUSALS, ids=[m[:30] for _, m in REFUSALS])
def test_bad_tables_are_refused_with_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_limits_and_other_kinds_of_file(read, tmp_path):
    with pytest.raises(InputError, match="more than 10,000 poles"):
        read("age,lat,lon,a95\n" + "1,2,3,4\n" * 10_001)
    with pytest.raises(InputError, match="more than 100,000 rows"):
        read("age,lat,lon,a95\n" + "1,2,3,4\n" * 100_000)
    with pytest.raises(InputError, match="larger than 10 MB"):
        read(b"1" * 10_000_001)
    with pytest.raises(InputError, match="is a workbook"):
        read(CLEAN, name="poles.XLSX")
    with pytest.raises(InputError, match="No such file"):
        read_table(tmp_path / "absent.csv", COLUMNS)


def test_only_selected_rows_are_judged(read):
    broken = EUROPEAN.replace("9,1", "0").encode("cp1252")
    assert read(broken, [("plate", ["amazonia", "Paraná"])])["age"] == [0.5, 10, 10]
    assert read(broken, [("Plate", ["Amazonia"]), ("a95", ["3.0", "4.8"])])["lat"] == [-80]
    with pytest.raises(InputError, match=r"No row has Plate equal to 'Parana'.*'Paraná'"):
        read(broken, [("plate", ["Amazonia", "Parana"])])
    with pytest.raises(InputError, match="No row meets every"):
        read(broken, [("plate", ["Paraná"]), ("age", ["10"])])


def test_the_first_filled_column_is_used(read):
    table = "age,a95,lat,lon,RLat,RLon\n1,5,10,20,,\n2,5,10,20,0,0\n"
    columns = {"lat": ["rlat", "lat"], "lon": ["rlon", "lon"]}
    found = read(table, **columns)
    assert (found["lat"], found["lon"]) == ([10, 0], [20, 0])
    with pytest.warns(UserWarning, match="row 4: RLat with lon"):
        read(table + "3,5,10,20,30,\n", **columns)
    with pytest.raises(InputError, match="row 4: RLat or lat is empty"):
        read(table + "3,5,,20,,\n", **columns)
