"""The examples in the guide run, and check themselves."""

import pytest

from tests.support import finite_gradient
from tests.test_docs import blocks, run


def test_the_guide(tmp_path):
    names = run("\n".join(blocks("docs/rules.md", "python")), tmp_path)
    assert names["slope"] == pytest.approx(finite_gradient(names["orbit"], (0.7,)), rel=1e-5)
