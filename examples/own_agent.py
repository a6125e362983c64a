"""A new agent in one file: Q-learning with a mellowmax backup and no target network.

    y = r + g·mm(Q(s′, ·)),   mm(x) = ln(mean exp(ω·x)) / ω

It is a plain module with `Config`, `init`, `act` and `update`, so the library's loop runs it:

    python own_agent.py
    purejaxrl train own_agent: CartPole-v1 --seeds 4 --sweep agent.omega=1,10
"""

import argparse
import sys

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax import struct

import purejaxrl as rl


@struct.dataclass
class Config:
    """Each field is a setting, `agent.NAME`. Floats are leaves, so a sweep compiles once."""

    gamma: float = 0.99
    omega: float = 10.0
    epsilon: float = 0.1
    learning_rate: float = 1e-3
    network: nn.Module = struct.field(pytree_node=False, default=rl.Torso(layer_norm=True))

    traits = rl.Traits(actions="discrete", n_step=True, priorities=True)

    def check(self, prefix):
        # Under vmap or jit the value is not known, and the check has already been made.
        if not isinstance(self.omega, jax.core.Tracer) and self.omega <= 0:
            raise rl.UsageError(f"{prefix}omega must be above 0, not {self.omega}.")


@struct.dataclass
class State:
    params: dict
    opt_state: optax.OptState
    config: Config
    num_actions: int = struct.field(pytree_node=False)


class QNetwork(nn.Module):
    torso: nn.Module
    num_actions: int

    @nn.compact
    def __call__(self, observation):
        observation = jax.tree.map(lambda x: x.astype(jnp.float32), observation)
        return nn.Dense(self.num_actions)(self.torso(observation))


def q_values(state, params, observation):
    return QNetwork(state.config.network, state.num_actions).apply(params, observation)


def init(key, spec, config):
    example = jax.tree.map(lambda x: jnp.zeros((1, *x.shape), x.dtype), spec.observation)
    params = QNetwork(config.network, spec.num_actions).init(key, example)
    return State(params, optax.adam(config.learning_rate).init(params), config, spec.num_actions)


def act(state, observation, key, carry=None, *, explore=True):
    """Return a batch of actions, the carry (there is none) and extras to store (none either)."""
    action = q_values(state, state.params, observation).argmax(axis=-1)
    if explore:
        coin_key, action_key = jax.random.split(key)
        random = jax.random.randint(action_key, action.shape, 0, state.num_actions)
        at_random = jax.random.bernoulli(coin_key, state.config.epsilon, action.shape)
        action = jnp.where(at_random, random, action)
    return action, (), {}


def update(state, batch):
    config = state.config
    # The memory's view over n steps: its discount is γᵏ, or 0 after a true ending.
    ahead = batch.lookahead(config.gamma)
    later = q_values(state, state.params, ahead.next_observation)
    mellow = jax.nn.logsumexp(config.omega * later, axis=-1, b=1 / state.num_actions)
    target = ahead.reward + ahead.discount * mellow / config.omega

    def loss(params):
        values = q_values(state, params, batch.observation)
        error = target - jnp.take_along_axis(values, batch.action[:, None], axis=-1)[:, 0]
        return batch.mean(error**2), error  # `mean` applies any importance weights.

    (value, error), grads = jax.value_and_grad(loss, has_aux=True)(state.params)
    # Built here, from the config's leaf, so that the learning rate can be swept.
    steps, opt_state = optax.adam(config.learning_rate).update(grads, state.opt_state)
    state = state.replace(params=optax.apply_updates(state.params, steps), opt_state=opt_state)
    return state, {"loss": value, "priority": jnp.abs(error)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="one short run")
    quick = parser.parse_args().quick

    steps, seeds = (10_000, 1) if quick else (100_000, 4)
    this_module = sys.modules[__name__]
    experiment = rl.preset(this_module, "CartPole-v1", steps=steps, settings={"memory.n_step": 5})
    keys = jax.random.split(jax.random.key(0), seeds)
    result = jax.jit(jax.vmap(rl.train, in_axes=(None, 0)))(experiment, keys)
    print(f"Mean return after {steps:,} steps: {result.final_return.mean():.1f}")


if __name__ == "__main__":
    main()
