import numpy as np
import pytest

from examples import fit_epidemic
from tests.test_docs import blocks, run

pytestmark = pytest.mark.slow


def test_the_page_s_examples_check_themselves(tmp_path):
    assert "time_to_fall" in run("\n".join(blocks("docs/ode.md", "python")), tmp_path)


def test_the_epidemic_is_recovered_within_its_error_bars(tmp_path):
    truth, fitted, errors = fit_epidemic.main(tmp_path / "plot.png")
    assert np.all(np.abs(fitted - truth) < 2 * errors) and np.all(errors < 0.1)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
