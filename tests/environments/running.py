"""Runs a script in a new interpreter that can import this checkout."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
ENVIRONMENT = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT)])}


def output_of(*command, **options):
    options = {"env": ENVIRONMENT, "timeout": 600, **options}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_script(source, folder):
    (folder / "script.py").write_text(source)
    return output_of(sys.executable, folder / "script.py")
