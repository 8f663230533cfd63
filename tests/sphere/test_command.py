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

from examples import fit_sphere_path as example
from tests.test_docs import ROOT
from undertow import sphere
from undertow.sphere import InputError, plots
from undertow.sphere.__main__ import main
from undertow.sphere.geometry import angle_between, to_vectors
from undertow.sphere.storage import to_json

TABLE = str(ROOT / "examples/two_rotations.csv")
BRIEF = "--adam-steps 100 --lbfgs-steps 200 --refit-steps 50 --starts 1 --jobs 1".split()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_from_a_table_to_results(tmp_path, capsys):
    out, title = tmp_path / "new" / "results", r"Costs $5 & $\nonsense_{ <b>"
    options = ["--grid", "10", "1e4", "--folds", "2", "--resamples", "3", "--title", title]
    assert main([TABLE, "--out", str(out), "--plot-format", "svg", *options, *BRIEF]) == 0
    printed = capsys.readouterr()
    assert "Read 300 poles" in printed.out
    assert "Cross-validating: 100%" in printed.err
    assert "Warning: Cross-validation chose the smallest weight" in printed.err
    figures = {f"{name}.svg" for name in ("globe", "rate", "loss", "cross_validation")}
    assert contents(out).keys() == {"path.csv", "fit.json"} | figures
    assert os.listdir(tmp_path) == ["new"]
    for name in figures:
        assert r"Costs $5 &amp; $\nonsense_{ &lt;b&gt;" in (out / name).read_text()

    table = np.genfromtxt(out / "path.csv", delimiter=",", names=True)
    assert table.dtype.names[:6] == ("age", "lat", "lon", "Lx", "Ly", "Lz")
    x = to_vectors(table["lat"], table["lon"])
    assert angle_between(x, example.true_path(table["age"])).mean() < 2
    velocity = np.radians([table["Lx"], table["Ly"], table["Lz"]]).T
    assert_allclose(np.gradient(x, table["age"], axis=0), np.cross(velocity, x), atol=2e-4)
    for name, column in sphere.load(out).table.items():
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
    assert "95% confidence radii (default: a95)" in printed.out
    assert "in the form Plate=Amazonia,Parana" in printed.err


def test_results_are_replaced_whole_or_not_at_all(untrained, tmp_path, monkeypatch):
    earlier = {"path.csv": b"old", "cross_validation.png": b"old", "notes.txt": b"mine"}
    for name, content in earlier.items():
        (tmp_path / name).write_bytes(content)

    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(plots, "draw", interrupted)
    for folder in tmp_path, tmp_path / "new":
        with pytest.raises(KeyboardInterrupt):
            untrained.save(folder, overwrite=True)
    assert contents(tmp_path) == earlier
    monkeypatch.setattr(plots, "draw", lambda *_: None)
    untrained.save(tmp_path, overwrite=True)
    assert contents(tmp_path).keys() == {"path.csv", "fit.json", "notes.txt"}
    assert contents(tmp_path)["path.csv"].startswith(b"age,lat,lon,")


def test_a_saved_fit_loads_as_it_was(untrained, tmp_path):
    file = tmp_path / "fit.json"
    file.write_text(to_json(untrained))
    loaded = sphere.load(file)
    assert loaded.settings == untrained.settings
    np.testing.assert_equal(vars(loaded.poles), vars(untrained.poles))
    for name in "parameters", "resampled", "cross_validation", "history", "terms", "loss":
        np.testing.assert_equal(getattr(loaded, name), getattr(untrained, name))

    document = json.loads(to_json(untrained))
    damaged = {
        "format version 2": json.dumps(document | {"version": 2}),
        "not a saved fit": "[1, 2]",
        "is damaged.*JSONDecodeError": to_json(untrained)[:500],
        "is damaged.*reshape": json.dumps(document | {"parameters": {"theta": [1], "start": []}}),
    }
    for message, text in damaged.items():
        file.write_text(text)
        with pytest.raises(InputError, match=message):
            sphere.load(file)


@pytest.mark.parametrize(("spread", "panels"), [(0.01, 1), (1.0, 2)])
def test_the_globe_hides_no_pole(untrained, spread, panels):
    rng = np.random.default_rng(0)
    lat, lon = -80 + 170 * spread * rng.random(300), 360 * spread * rng.random(300)
    fit = replace(untrained, poles=replace(untrained.poles, lat=lat, lon=lon))
    *views, _ = plots.globe(fit, "Age").axes
    shown = [np.isfinite(axes.collections[1].get_offsets().filled(np.nan)[:, 0]) for axes in views]
    assert len(views) == panels
    assert np.all(np.sum(shown, axis=0) == 1)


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
