"""Every case of the complex overlays, by the checker that the real ones go through."""

import pytest

from tests.library.registered import all_entries, label
from tests.library.test_cases import check, quick_and_thorough
from undertow.library.complex.tracers import COMPLEX

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def parameters():
    all_entries()
    seen = set()
    for target, entry in COMPLEX.entries.items():
        if entry.cases:
            yield pytest.param(target, entry.cases, id(entry) in seen, id=label(target))
        seen.add(id(entry))


@quick_and_thorough
@pytest.mark.parametrize(("target", "cases", "is_alias"), list(parameters()))
def test_complex_overlay(target, cases, is_alias, thorough, tmp_path, monkeypatch):
    depth = {"thorough": thorough, "compiles": thorough}  # they are made of the real overlays
    check(target, cases, tmp_path, monkeypatch, is_alias=is_alias, **depth)
