"""The command, and the files that it writes."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist

from examples import fit_sphere_path as example
from tests.test_docs import ROOT
from undertow import sphere
from undertow.sphere import InputError, plots
from undertow.sphere.__main__ import main
from undertow.sphere.geometry import angle_between, to_vectors
from undertow.sphere.report import Report
from undertow.sphere.storage import to_json

TABLE = str(ROOT / "examples/two_rotations.csv")
VERSION_1 = ROOT / "tests/sphere/version_1"  # as the first release wrote it, with fewer rows
BRIEF = "--lbfgs-steps 200 --refit-steps 50 --jobs 1".split()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_from_a_table_to_results(tmp_path, capsys):
    out, title = tmp_path / "new" / "results", r"Costs $5 & $\nonsense_{ <b>"
    options = ["--grid", "100", "1e4", "--folds", "2", "--title", title, "--age-unit", title]
    options += ["--site", "-30,-20.5", "--centre", "-60,100", "--step", "0.25"]
    assert main([TABLE, "--out", str(out), "--plot-format", "svg", *options, *BRIEF]) == 0
    printed = capsys.readouterr()
    assert "Read 300 poles" in printed.out
    assert "Cross-validating: 100%" in printed.err
    assert "Warning: Cross-validation chose the smallest weight" in printed.err
    assert "taken to be the south pole's" in printed.out
    names = "globe", "rate", "coordinates", "site", "loss", "cross_validation"
    figures = {f"{name}.svg" for name in names}
    assert contents(out).keys() == {"path.csv", "fit.json"} | figures
    assert os.listdir(tmp_path) == ["new"]
    for name in figures:
        assert r"Costs $5 &amp; $\nonsense_{ &lt;b&gt;" in (out / name).read_text()
    assert "Site at 30°S, 20.5°W" in (out / "site.svg").read_text()

    table = np.genfromtxt(out / "path.csv", delimiter=",", names=True)
    released = (VERSION_1 / "path.csv").read_text().splitlines()[0].split(",")
    assert [*table.dtype.names[: len(released)]] == released
    assert table["age"].tolist() == [k / 4 for k in range(641)]
    x = to_vectors(table["lat"], table["lon"])
    assert angle_between(x, example.true_path(table["age"])).mean() < 2
    velocity = np.radians([table["Lx"], table["Ly"], table["Lz"]]).T
    assert_allclose(np.gradient(x, table["age"], axis=0), np.cross(velocity, x), atol=2e-4)
    for name, column in sphere.load(out).tabulate(table["age"], site=(-30, -20.5)).items():
        assert_allclose(table[name], column, rtol=1e-10)

    before = contents(out)
    assert main([TABLE, "--out", str(out)]) == 1
    assert "already holds results" in capsys.readouterr().err
    assert contents(out) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--lat", "lon"], "Error: Some values cannot be used:\n  row "),
        (["--where", "age=-1"], "No row has age equal to '-1'"),
        (["--spline", "2"], "control points is 2"),
        (["--spline", "9", "--network"], "Both --spline and --network"),
        (["--site", "-95,0"], "The site's latitude is -95"),
        (["--step", "1e-3"], "gives 160,001 ages"),
        (["--step", "0"], "The step is 0"),
        (["--age-low", "age"], "Only one bound of age"),
        (["--out", TABLE], "is a file, not a folder"),
        (["--out", TABLE + "/below"], "is a file, not a folder"),
    ],
)
def test_errors_are_messages_and_leave_nothing(tmp_path, capsys, options, message):
    assert main([TABLE, "--out", str(tmp_path / "out"), *options]) == 1
    printed = capsys.readouterr().err
    assert message in printed
    assert "\nFix: " in printed
    assert not os.listdir(tmp_path)


def test_help_and_usage(capsys):
    for arguments, status in (["--help"], 0), ([TABLE, "--out", "x", "--where", "Parana"], 2):
        with pytest.raises(SystemExit, match=str(status)):
            main(arguments)
    printed = capsys.readouterr()
    assert "95% confidence radii" in printed.out
    assert "in the form Plate=Amazonia,Parana" in printed.err


def test_results_are_replaced_whole_or_not_at_all(fitted, tmp_path, monkeypatch):
    earlier = {"path.csv": b"old", "cross_validation.png": b"old", "notes.txt": b"mine"}
    for name, content in earlier.items():
        (tmp_path / name).write_bytes(content)

    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(plots, "draw", interrupted)
    for folder in tmp_path, tmp_path / "new":
        with pytest.raises(KeyboardInterrupt):
            fitted.save(folder, overwrite=True)
    assert contents(tmp_path) == earlier
    monkeypatch.setattr(plots, "draw", lambda *_: None)
    fitted.save(tmp_path, overwrite=True)
    assert contents(tmp_path).keys() == {"path.csv", "fit.json", "notes.txt"}
    assert contents(tmp_path)["path.csv"].startswith(b"age,lat,lon,")


def test_a_saved_fit_loads_as_it_was(fitted, tmp_path):
    file = tmp_path / "fit.json"
    file.write_text(to_json(fitted))
    loaded = sphere.load(file)
    assert loaded.settings == fitted.settings
    np.testing.assert_equal(vars(loaded.poles), vars(fitted.poles))
    np.testing.assert_equal(vars(loaded.draws), vars(fitted.draws))
    for name in "parameters", "inferred_kappa", "cross_validation", "history", "terms", "loss":
        np.testing.assert_equal(getattr(loaded, name), getattr(fitted, name))

    document = json.loads(to_json(fitted))
    damaged = {
        "format version 3": json.dumps(document | {"version": 3}),
        "not a saved fit": "[1, 2]",
        "is damaged.*JSONDecodeError": to_json(fitted)[:500],
        "is damaged.*reshape": json.dumps(document | {"parameters": {"theta": [1], "start": []}}),
    }
    for message, text in damaged.items():
        file.write_text(text)
        with pytest.raises(InputError, match=message):
            sphere.load(file)


def test_a_file_of_version_1_loads_whole(tmp_path, monkeypatch):
    fit, document = sphere.load(VERSION_1), json.loads((VERSION_1 / "fit.json").read_text())
    table = np.genfromtxt(VERSION_1 / "path.csv", delimiter=",", names=True)
    for name in table.dtype.names:
        assert_allclose(fit.table[name][::111], table[name], rtol=1e-6, atol=1e-9, err_msg=name)

    monkeypatch.setattr(plots, "draw", lambda *_: None)
    with pytest.warns(UserWarning, match="too narrow"):
        fit.save(tmp_path)
    again = json.loads((tmp_path / "fit.json").read_text())
    for key in document.keys() - {"version"}:
        kept = (
            {name: again[key][name] for name in document[key]}
            if key in ("settings", "poles")
            else again[key]
        )
        assert kept == document[key]
    assert len(sphere.load(tmp_path).ensemble) == 4


@pytest.mark.parametrize(
    ("spread", "centre", "panels"), [(0.01, None, 1), (1.0, None, 2), (0.01, (60, 0), 2)]
)
def test_the_globe_hides_no_pole_and_no_age(fitted, spread, centre, panels):
    rng, count = np.random.default_rng(0), len(fitted.poles.age)
    lat, lon = -80 + 170 * spread * rng.random(count), 360 * spread * rng.random(count)
    # A path that stands still crowds its labels most.
    still = fitted.parameters._replace(regressor=0 * fitted.parameters.regressor)
    poles = replace(fitted.poles, lat=lat, lon=lon)
    fit = replace(fitted, poles=poles, parameters=still, draws=None)
    *views, _ = plots.globe(fit, fit.table, "Age", centre).axes
    shown = [np.isfinite(axes.collections[1].get_offsets().filled(np.nan)[:, 0]) for axes in views]
    assert len(views) == panels
    assert (views[0].texts[-1].get_text() == "Centred on 60°N, 0°") == bool(centre)
    assert np.all(np.sum(shown, axis=0) == 1)
    labels = [text for axes in views for text in axes.texts if text.get_weight() == "bold"]
    assert {text.get_text() for text in labels} > {str(age) for age in range(0, 160, 20)}
    assert pdist([text.get_position() for text in labels]).min() > 0.05


def test_a_gap_is_drawn_dashed(fitted):
    ((young, old),) = fitted.gaps
    assert young < 90 < 135 < old
    figure = plots._speed(fitted, fitted.table, Report())
    solid, dashed = (line.get_xydata() for line in figure.axes[0].lines[:2])
    within = (young < fitted.ages) & (fitted.ages < old)
    assert np.isnan(solid[within, 1]).all()
    assert_allclose(dashed[within, 1], fitted.table["path_speed"][within])
    assert figure.axes[0].lines[1].is_dashed()


@pytest.mark.slow
def test_the_result_is_the_same_for_any_number_of_jobs(tmp_path):
    # In new processes, since earlier fits change what is compiled, and with it the last bits.
    command = [sys.executable, "-m", "undertow.sphere", TABLE, "--grid", "1", "10", "--starts", "2"]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "src")}
    for jobs in "12":
        subprocess.run(
            [*command, "--jobs", jobs, "--out", tmp_path / jobs], env=environment, check=True
        )
    assert contents(tmp_path / "1")["path.csv"] == contents(tmp_path / "2")["path.csv"]


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_stopping_the_command_leaves_nothing(tmp_path, stop):
    command = [sys.executable, "-m", "undertow.sphere", TABLE, "--out", tmp_path / "out"]
    options = {"env": os.environ | {"PYTHONPATH": str(ROOT / "src")}, "start_new_session": True}
    # A shell makes its background jobs ignore Ctrl-C, and the command would inherit that.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([*command, "--jobs", "2"], stderr=subprocess.PIPE, **options) as process:
        seen = b""
        while b"1/5" not in seen and process.poll() is None:
            seen += process.stderr.read1()
        # A terminal sends Ctrl-C to the workers too.
        (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)
        seen += process.stderr.read()
    assert process.returncode == 130
    assert seen.endswith(b"Stopped. No file was left half-written.\n")
    assert b"Traceback" not in seen
    assert not os.listdir(tmp_path)
