import pytest

from tests.test_docs import blocks, run


@pytest.mark.parametrize("code", blocks("docs/backends.md", "python"), ids=lambda code: "")
def test_the_examples_run(code, tmp_path):
    run(code, tmp_path)
