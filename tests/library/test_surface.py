"""Nothing in NumPy is overlooked, nothing goes unchecked, and the docs say so."""

import re

from tests.library import support_table, surface
from tests.library.registered import all_entries, label
from undertow.tracing.registry import Applies


def test_every_public_name_has_one_status():
    unsorted = {name: found for name, (_, found) in surface.classified().items() if len(found) != 1}
    assert not unsorted


def test_every_overlay_with_a_derivative_has_a_case():
    """Generators, sparse matrices, trees, rotations and subclasses have their own tests."""
    unchecked = [
        label(target)
        for target, entry in all_entries().items()
        if label(target).startswith(("numpy.", "scipy.", "math.", "cmath."))
        and entry.applies is not Applies.WITHOUT_VALUES
        and not label(target).startswith(("numpy.random.", "scipy.sparse.", "numpy.ndarray.__"))
        and not re.match(r"scipy\.spatial\.(c?KDTree|transform)", label(target))
        and label(target) not in surface.TAKE_NO_FLOATS
        and label(target) not in surface.UNSUPPORTED[surface.NO_RULE]
        and not (entry.cases or surface.has_own_case(target))
    ]
    assert not unchecked


def test_the_support_table_is_current():
    written = support_table.PAGE.read_text(encoding="utf-8")
    assert written == support_table.page(), "run `python -m tests.library.support_table`"
