"""The CPU's random networks give the same results on a GPU's schedules, and through its libraries.

Set LAZULITE_GRAPHS to a range of seeds, such as 0:5000, for a longer search.
"""

import os

import numpy as np
import pytest

import lazulite as lz
from lazulite.core import programs
from tests.compiler.test_random_graphs import Generator

SEEDS = range(*map(int, os.environ.get("LAZULITE_GRAPHS", "0:50").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_compiled_graph_equals_interpreted(seed, request):
    if seed % 2:
        request.getfixturevalue("libraries")
    if seed % 3:
        request.getfixturevalue("tiles")
    found = Generator(seed).run()
    lz.set_default_device("cpu")
    with programs.engine("interpreter"):
        expected = Generator(seed).run()
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)
