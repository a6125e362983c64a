"""What A2C and PPO share: separate actor and critic networks, acting, and advantages."""

from typing import Any

import flax.linen as nn
import jax

from purejaxrl.core.agent import Traits
from purejaxrl.core.settings import setting
from purejaxrl.core.spec import PyTree, Spec, action_from_unit
from purejaxrl.core.transition import Batch
from purejaxrl.networks.torso import Torso
from purejaxrl.parts import _config, heads
from purejaxrl.parts._acting import Decision, batch_rows, carry_size, first_carry, jit_act, stored
from purejaxrl.parts._learning import State, new_state
from purejaxrl.parts._networks import Network
from purejaxrl.parts._returns import lambda_returns


class PolicyGradientConfig(_config.AgentConfig):
    network: nn.Module = Torso(activation="tanh")
    max_grad_norm: float = 0.5
    optimizer_epsilon: float = 1e-5
    gae_lambda: float = _config.lambda_setting(0.95)
    n_step: int | None = _config.n_step_setting()
    value_weight: float = setting(0.5, "The weight of the critic's squared error.", low=0)
    entropy_weight: float = setting(0.01, "The weight of the entropy bonus.", low=0)
    normalize_advantages: bool = setting(True, "Standardise the advantages of each rollout.")
    recurrent: bool = _config.recurrent_setting()
    carry_size: int = _config.carry_size_setting()

    traits = Traits(actions="any", on_policy=True)


def networks(spec: Spec, config: PolicyGradientConfig) -> dict[str, Network]:
    parts = {"actor": heads.Policy(spec), "critic": heads.Linear()}
    return {
        name: Network(spec, config.network, head, carry_size(config))
        for name, head in parts.items()
    }


def first_state(key: jax.Array, spec: Spec, config: PolicyGradientConfig) -> State:
    key, *keys = jax.random.split(key, 3)
    parts = zip(networks(spec, config).items(), keys, strict=True)
    return new_state(key, spec, config, {name: net.init(key) for (name, net), key in parts})


@jit_act
def act(
    state: State, observation: PyTree, key: jax.Array, carry: PyTree = None, *, explore: bool = True
) -> Decision:
    """Sample the policy, or take its mode. Continuous actions are clipped to their bounds."""
    spec, nets = state.spec, networks(state.spec, state.config)
    rows = batch_rows(spec, observation)
    if carry is None:
        carry = {name: net.blank_carry(rows) for name, net in nets.items()}
    # Without recurrence, the critic's output goes unused and is never computed.
    steps = {n: net.step(state.params[n], observation, carry[n]) for n, net in nets.items()}
    policy = steps["actor"][0]
    sample = policy.sample(key) if explore else policy.mode()
    extras = {"log_prob": policy.log_prob(sample)}
    if state.config.recurrent:
        extras["carry"] = carry
    if not spec.num_actions:
        extras["sample"] = sample
    action = sample if spec.num_actions else action_from_unit(spec, sample)
    return action, {name: step[1] for name, step in steps.items()}, extras


def unroll(part: str, params: PyTree, state: State, batch: Batch) -> tuple[Any, PyTree]:
    """Run the `actor` or the `critic` over a batch, from its first carry."""
    carry = first_carry(state.config, batch)
    network = networks(state.spec, state.config)[part]
    return network.unroll(params[part], batch.observation, carry and carry[part], batch.done)


def sampled(state: State, batch: Batch) -> jax.Array:
    """Return what the policy drew: a clipped action does not have the policy's density."""
    return batch.action if state.spec.num_actions else stored(batch, "sample", batch.action)


def targets_and_advantages(state: State, batch: Batch) -> tuple[jax.Array, jax.Array]:
    """Return the λ-returns and GAE's advantages, which are their excess over the values."""
    config = state.config
    value, carries = unroll("critic", state.params, state, batch)
    critic = networks(state.spec, config)["critic"]
    next_value, _ = critic.step(state.params["critic"], batch.next_observation, carries)
    target = lambda_returns(
        batch.one_step(config.gamma),
        next_value,
        batch.done,
        trace_lambda=config.gae_lambda,
        n_step=config.n_step,
    )
    advantage = target - value
    if config.normalize_advantages and advantage.size > 1:
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    return target, advantage
