"""The checks for a real GPU, but for those that only hardware can answer."""

import check
import pytest


@pytest.mark.parametrize("each", check.simulated(), ids=lambda each: each.__name__)
def test_check(lab, each):
    each(lab)
