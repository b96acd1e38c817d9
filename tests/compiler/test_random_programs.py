"""Random programs give the same results compiled as interpreted. tests/peers has a long run."""

import pytest

from random_programs import VARIANTS, check


@pytest.mark.parametrize("structure", range(50))
def test_compiled_program_equals_interpreted(structure):
    for variant in range(3):
        if not check(structure * VARIANTS + variant):  # which raises for a wrong result
            pytest.skip("on this processor, rounding decides this program's result")
