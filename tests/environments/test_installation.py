"""What an installed copy needs, and what importing it loads."""

import re
import shutil
import sys

import pytest

from tests.environments.running import ENVIRONMENT, ROOT, output_of

NEWLY_LOADED = """
import sys, numpy
before = set(sys.modules)
import undertow
print(*{name.partition(".")[0] for name in set(sys.modules) - before})
"""


def test_importing_loads_no_other_package():
    loaded = set(output_of(sys.executable, "-c", NEWLY_LOADED).split()) - sys.stdlib_module_names
    assert {name for name in loaded if not name.startswith("_")} <= {"numpy", "undertow"}


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_fresh_installation_runs_the_readme_s_example(source, tmp_path):
    """Of the last commit. pip fetches the dependencies."""
    if not (shutil.which("git") and (ROOT / ".git").exists()):
        pytest.skip("needs a git checkout")
    clean = {name: value for name, value in ENVIRONMENT.items() if name != "PYTHONPATH"}
    python, wanted = tmp_path / "venv/bin/python", f"git+{ROOT.as_uri()}"
    output_of(sys.executable, "-m", "venv", tmp_path / "venv", env=clean)
    if source == "wheel":
        output_of(python, "-m", "pip", "wheel", "--no-deps", wanted, env=clean, cwd=tmp_path)
        (wanted,) = tmp_path.glob("*.whl")
    output_of(python, "-m", "pip", "install", wanted, env=clean, cwd=tmp_path)
    example = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[0]
    report = "ut.grad(misfit, backend='native')(0.2, u0, u0)\nprint(ut.__file__, dkappa)"
    (tmp_path / "example.py").write_text(example + report)
    no_compiler = {**clean, "PATH": str(python.parent)}
    path, slope = output_of(python, "example.py", env=no_compiler, cwd=tmp_path).split()
    assert path.startswith(str(tmp_path))
    in_checkout = output_of(sys.executable, tmp_path / "example.py").split()[1]
    assert float(slope) == pytest.approx(float(in_checkout))
