"""Running sums of what happened since the last evaluation, in constant memory."""

import jax
import jax.numpy as jnp
from flax import struct

from purejaxrl.core.agent import Metrics
from purejaxrl.core.transition import Transition


class Tally(struct.PyTreeNode):
    """`open_returns` sums the episodes under way, so `cleared` keeps it; the rest have ended."""

    open_returns: jax.Array
    closed_returns: jax.Array
    episodes: jax.Array
    metric_sums: jax.Array
    metric_count: jax.Array
    names: tuple[str, ...] = struct.field(pytree_node=False)

    @classmethod
    def create(cls, num_envs: int, names: tuple[str, ...]) -> "Tally":
        returns, counts = jnp.zeros(num_envs, jnp.float32), jnp.zeros(num_envs, jnp.int32)
        sums = jnp.zeros(len(names), jnp.float32)
        return cls(returns, returns, counts, sums, jnp.zeros((), jnp.int32), names)

    def add_step(self, step: Transition) -> "Tally":
        total = self.open_returns + step.reward
        return self.replace(
            open_returns=jnp.where(step.done, 0.0, total),
            closed_returns=self.closed_returns + jnp.where(step.done, total, 0.0),
            episodes=self.episodes + step.done,
        )

    def add_metrics(self, metrics: Metrics) -> "Tally":
        values = jnp.asarray([metrics[name] for name in self.names], jnp.float32)
        return self.replace(
            metric_sums=self.metric_sums + values, metric_count=self.metric_count + 1
        )

    def means(self, missing: float) -> Metrics:
        """Return each metric's mean, and `train_return`, which is `missing` if no episode ended."""
        means = dict(zip(self.names, self.metric_sums / self.metric_count, strict=True))
        episodes = self.episodes.sum(dtype=jnp.int32)
        mean_return = self.closed_returns.sum() / jnp.maximum(episodes, 1)
        return {"train_return": jnp.where(episodes > 0, mean_return, missing), **means}

    def cleared(self) -> "Tally":
        fresh = Tally.create(len(self.open_returns), self.names)
        return fresh.replace(open_returns=self.open_returns)
