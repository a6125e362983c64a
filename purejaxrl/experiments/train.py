"""A whole training run as one pure function."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from purejaxrl.core.agent import ConfigLike, Metrics
from purejaxrl.core.spec import PyTree
from purejaxrl.experiments.checks import check_experiment
from purejaxrl.experiments.experiment import Experiment
from purejaxrl.training import loop
from purejaxrl.training.learner import Actor
from purejaxrl.training.plan import make_plan


class Result(struct.PyTreeNode):
    """What `train` returns. Under `vmap`, every array gains the leading axis.

    Attributes:
        returns: [evaluations]: the mean return without exploration. NaN once diverged.
        final_return: The same for the final policy, over `evaluation.final_episodes` fresh ones.
        metrics: [evaluations] each: `train_return` and the agent's, averaged in between.
        diverged_at_step: The environment step at which a loss stopped being finite, or NaN.
        steps: The environment steps taken at each evaluation.
    """

    returns: jax.Array
    final_return: jax.Array
    metrics: Metrics
    diverged_at_step: jax.Array
    _actor: Actor
    _config: ConfigLike
    steps: tuple[int, ...] = struct.field(pytree_node=False)

    @property
    def state(self) -> PyTree:
        """The agent's final state. It expects observations that went through `normalize`."""
        return self._actor.state

    def normalize(self, observation: PyTree) -> PyTree:
        """Apply one seed's frozen observation normaliser, if `loop.normalize_observations`.

        Args:
            observation: Raw observations, behind any leading axes.

        Returns:
            What the agent's `act` expects, in the same shapes.
        """
        return self._actor.normalizer(observation)


def train(experiment: Experiment, key: jax.Array) -> Result:
    """Train and evaluate one seed. It is pure: `jit` it, and `vmap` it over keys or settings.

    Args:
        experiment: From `preset`.
        key: One random key, which decides the whole run.

    Returns:
        The learning curve, the final score and the agent's final state.
    """
    check_experiment(experiment)
    return _train(experiment, key)


@jax.jit
def _train(experiment: Experiment, key: jax.Array) -> Result:
    plan = make_plan(experiment)
    lengths = np.diff([plan.warmup_iterations, *plan.evaluate_at])

    def chunk(state: loop.RunState, length: jax.Array) -> tuple[loop.RunState, Metrics]:
        # With a known length, an accelerator need not ask the host whether to go on.
        known = int(lengths[0]) if np.all(lengths == lengths[0]) else length
        return loop.report(experiment, loop.advance(experiment, state, known))

    state, metrics = jax.lax.scan(chunk, loop.start(experiment, key), lengths.astype(np.int32))
    step = state.diverged_at * float(plan.steps_per_iteration)
    return Result(
        returns=metrics.pop("eval_return"),
        final_return=loop.final_return(experiment, state),
        metrics=metrics,
        diverged_at_step=jnp.where(state.diverged_at == loop.NOT_DIVERGED, jnp.nan, step),
        _actor=state.learner.actor,
        _config=experiment.agent,
        steps=tuple(point * plan.steps_per_iteration for point in plan.evaluate_at),
    )
