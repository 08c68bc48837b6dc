"""Generated stage functions against SciPy. `scripts/differential.py` runs thousands of them."""

import pytest
from generated_stages import check

ONCE_FAILED = [33, 98, 173, 208, 219, 272, 338, 642, 5381]


@pytest.mark.parametrize("seed", [*range(28), *ONCE_FAILED])
def test_every_method_agrees_with_scipy(seed):
    assert "myopic" in check(seed)
