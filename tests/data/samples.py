from pathlib import Path

import jax
import numpy as np

FIXTURES = Path(__file__).parents[1] / "fixtures" / "datasets"
HEADER = "traj,step,o:x,a:action,r:reward\n"


def assert_same(found, expected, *, ignore_position=False):
    if ignore_position:
        found = found.replace(position=expected.position)
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for left, right in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(left, right, strict=True)
