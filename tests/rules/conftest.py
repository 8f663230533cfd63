import pytest

import undertow as ut


@pytest.fixture(autouse=True)
def registry():
    """Each test's rules are its own."""
    with ut.rules.Registry() as rules:
        yield rules
