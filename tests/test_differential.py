"""Generated stage functions against SciPy. `scripts/differential.py` runs thousands of them."""

import pytest
from generated_stages import check


@pytest.mark.parametrize("seed", range(42))
def test_every_method_agrees_with_scipy(seed):
    assert "myopic" in check(seed)
