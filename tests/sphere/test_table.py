"""Each table gives the clean file's poles, to the last bit, or a message that names the cause."""

import csv
import io

import numpy as np
import pytest

from undertow.sphere import InputError
from undertow.sphere.poles import make_poles
from undertow.sphere.table import read_table

COLUMNS = dict.fromkeys(["age", "lat", "lon", "a95", "age_low", "age_high"])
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
    "spaces between columns": written([HEADER, *ROWS], " "),
    "aligned columns": "".join(" " + "   ".join(row[1:]) + " \n" for row in (HEADER, *ROWS)),
    "NumPy's header": "# My poles: age, lat\n# " + written([r[1:] for r in (HEADER, *ROWS)], " "),
    "other names": written([["", "AGE", "P_lat", "PLon (°E)", "Alpha 95"], *ROWS]),
    "names with spaces": written([["site lat and long", *HEADER[1:]], *ROWS], "\t"),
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
    ("name age lat lon a95\nRed Beds 1 2 3 4\n", "Row 2 has 6 cells.*\n.*double quotes"),
    ("age lat lon a95 n\n1 2 4 7\n", "Row 2 has 4 cells"),
    ("age,lat,lon,a95\n1,,,4\n", "None of the selected rows has a pole"),
    ("age,age_min,age_max,lat,lon,a95\n9,1,2,3,4,5\n", "row 2: the age is 9, outside its bounds"),
    ("tab\tsites\nsite\tage\tlat\tlon\ta95\nA\t1\t2\t3\t4\n", "MagIC table of sites has no poles"),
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


@pytest.mark.parametrize("rows", [1, 3, 30, 3000])
def test_true_minus_signs_in_utf_8(read, rows):
    table = "name,age,lat,lon,a95\n" + "Unit 1 composite,0.5,\N{MINUS SIGN}86.3,105.0,3.0\n" * rows
    assert read(table)["lat"] == [-86.3] * rows


@pytest.mark.parametrize("names", ["age_low,age_high", "Max age,Min age", "Age (min),Age (max)"])
def test_bounds_of_age(read, names):
    table = f"Age (ka),{names},lat,lon,a95\n5,4,7,1,1,1\n,10,20,1,1,1\n30,,,1,1,1\n"
    found = read(table)
    assert found.pop("age_unit") == "ka"
    poles = make_poles(**found)
    assert poles.age.tolist() == [5, 15, 30]
    assert poles.age_bounds.tolist() == [[4, 10, 30], [7, 20, 30]]
    named = read(table.replace(names, "a,b"), age_low=["a"], age_high=["b"])
    assert named["age_high"] == [7, 20, 30]


LOCATIONS = """\
tab delimited\tlocations
location\tlat_s\tage\tage_low\tage_high\tage_unit\tpole_lat\tpole_lon\tpole_alpha95\tdescription
Dykes\t10\t12\t\t\tMa\t-80\t100\t4\t"Old" rocks
Region\t11\t\t0\t900\tMa\t\t\t\t"no pole
Lavas\t12\t\t1.0\t1.2\tGa\t-30\t200\t6
Lake\t13\t500\t\t\tKa\t-88\t10\t\t
"""
SITES = """\
tab\tsites
site\tlat\tlon\tage\tage_sigma\tvgp_lat\tvgp_lon\tvgp_dp\tvgp_dm\tdir_alpha95\tdir_tilt_correction\tresult_quality
A\t45\t7\t10\t1\t50\t100\t4\t9\t5\t0\tg
A\t45\t7\t10\t1\t80\t110\t4\t9\t5\t100\tg
B\t45\t7\t20\t\t70\t120\t\t\t5\t0\t
C\t45\t7\t30\t\t10\t130\t\t\t5\t0\tb
"""


@pytest.mark.parametrize(
    "others", ["", "tab\tcontribution\nid\n1\n>>>>>>>>>>\n" + SITES + ">>>>>>>>>>\n"]
)
def test_a_magic_table_of_locations(read, others):
    with pytest.warns(UserWarning) as caught:
        found = read(others + LOCATIONS)
    said = " ".join(str(warning.message) for warning in caught)
    assert f"Skipped 1 row with no pole: {4 + others.count(chr(10))}." in said
    assert "1 of the poles have no a95" in said
    assert ("only that of locations was read" in said) == bool(others)
    assert found == {
        "lat": [-80, -30, -88],
        "lon": [100, 200, 10],
        "a95": [4, 6, 6],
        "age": [12, 1100, 0.5],
        "age_low": [12, 1000, 0.5],
        "age_high": [12, 1200, 0.5],
        "age_unit": "Ma",
    }


@pytest.mark.parametrize("table", [SITES, SITES.replace("\t", ","), SITES.partition("\n")[2]])
def test_a_magic_table_of_sites(read, table):
    with pytest.warns(UserWarning, match="Skipped 2 of the poles"):
        found = read(table)
    assert (found["lat"], found["lon"], found["a95"]) == ([80, 70], [110, 120], [6, 5])
    assert (found["age_low"], found["age_high"]) == ([8, 20], [12, 20])


def test_an_oval_is_read_only_where_there_is_no_a95(read):
    assert read("age,lat,lon,a95,dp,dm\n1,2,3,4,-,-\n1,2,3,,2,8\n")["a95"] == [4, 4]
    with pytest.warns(UserWarning, match="Skipped"):
        assert read(SITES, lat=["vgp_lat"], lon=["vgp_lon"])["a95"] == [6, 5]
