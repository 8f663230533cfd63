"""The code in the manual runs, and the IR that it shows is what undertow prints."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import undertow as ut
from benchmarks.workloads import load
from tests.support import finite_gradient

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def run(code, folder):
    (folder / "example.py").write_text(code)
    return runpy.run_path(str(folder / "example.py"))


def test_the_readme_s_example(tmp_path):
    names = run(blocks("README.md", "python")[0], tmp_path)
    slope = finite_gradient(names["misfit"], (0.2, names["u0"], 0.9 * names["u0"]))
    np.testing.assert_allclose(names["dkappa"], slope, rtol=1e-6)


def test_the_architecture_page_s_ir(tmp_path):
    decay = run(blocks("docs/architecture.md", "python")[0], tmp_path)["decay"]
    for text in ut.explain(decay, 0.01, np.ones(1000), ir=True).ir.values():
        assert re.sub(r"  # line \d+", "", text) + "\n" in blocks("docs/architecture.md", "text")


def test_the_taylor_page(tmp_path):
    with ut.rules.Registry():
        names = run("\n".join(blocks("docs/taylor.md", "python")), tmp_path)
    assert len(names["derivatives"]) == 3


@pytest.mark.parametrize("page", ["tutorial", "matrices", "solvers"])
def test_a_page_whose_examples_check_themselves(page, tmp_path):
    code = "\n".join(blocks(f"docs/{page}.md", "python"))
    assert "assert " in code
    run(code, tmp_path)


def test_each_file_that_the_manual_names_exists():
    files = [
        path.as_posix()
        for top in ("src", "tests", "benchmarks", "examples")
        for path in (ROOT / top).rglob("*.py")
    ]
    for page in (ROOT / "docs").glob("*.md"):
        for name in re.findall(r"`([\w/]+\.py)`", page.read_text()):
            assert any(path.endswith("/" + name) for path in files), f"{page.name}: {name}"


def test_the_race_s_table_and_chart_show_every_workload_alike():
    page = (ROOT / "docs/performance.md").read_text()
    rows = re.findall(r"^\| (\w+) \| [a-z]+ (?:\|[^|\n]+){4}\| ([\d.]+) \|$", page, re.MULTILINE)
    bars = re.findall(r">(\w+)</text>.*>([\d.]+)<", (ROOT / "docs/images/race.svg").read_text())
    assert [name for name, _ in rows] == list(load())
    assert rows == bars
