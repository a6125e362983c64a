"""The learning loop as lowered for CUDA: nothing in it grows with the buffer."""

import re

import jax
import pytest

from purejaxrl.training import loop
from tests import tiny_envs
from tests.training.untuned import untuned

CAPACITY, BATCH, SEEDS = 8 * 12_347, 37, 3
# The buffer's arrays, and the two levels of the sum tree that are too large to be summed whole.
LARGE = re.compile(rf"[<x]({CAPACITY}|12347x8|1544x8)x")
IN_PLACE_OR_INDEXED = {"gather", "scatter", "dynamic_update_slice", "while", "return"}


@pytest.mark.parametrize(
    "settings",
    [
        {"memory.combined": 2},
        {"memory.prioritized": True, "memory.n_step": 3},
        {"agent.recurrent": True, "memory.sequence_length": 4},
    ],
    ids=["uniform", "prioritized n-step", "sequences"],
)
def test_a_buffer_is_only_indexed(settings):
    sizes = {"steps": 1000, "memory.capacity": CAPACITY, "memory.batch_size": BATCH}
    experiment = untuned("dqn", tiny_envs.match_cue, sizes | settings)
    state = jax.eval_shape(
        jax.vmap(lambda s: loop.start(experiment, jax.random.key(s))), jax.numpy.arange(SEEDS)
    )
    step = jax.jit(jax.vmap(lambda state: loop.advance(experiment, state, 5)))
    text = step.trace(state).lower(lowering_platforms=("cuda",)).as_text()

    lines = [line for line in text.splitlines() if LARGE.search(line)]
    operations = {name for line in lines for name in re.findall(r"stablehlo\.(\w+)", line)}
    assert "gather" in operations
    assert operations <= IN_PLACE_OR_INDEXED
    # The iterations, and for sequences the GRU forwards and back: no loop runs over the batch.
    assert text.count("stablehlo.while") == (4 if "agent.recurrent" in settings else 1)
    assert "stablehlo.sort" not in text
