"""The losses on rollouts and sequences in NumPy, in the form of those in `equations`."""

import numpy as np
from scipy.special import log_softmax
from scipy.stats import norm

from tests.agents import layout
from tests.agents.equations import action_outputs, ended, greedy_value, mean, pick, td_loss


def unroll(config, params, batch, part=None, burn_in_params=None):
    """Return the outputs at each step's observation, and at its next observation."""
    activation = config.network.activation
    if not config.recurrent:
        both = (batch.observation, batch.next_observation)
        return tuple(layout.mlp(params, x, activation) for x in both)
    stored = batch.extras["carry"]
    carry, now, later = (stored[part] if part else stored)[0], [], []
    for t in range(len(batch.reward)):
        p = burn_in_params if t < getattr(config, "burn_in", 0) else params
        carry = layout.gru(p, carry, layout.torso(p, batch.observation[t], activation))
        peek = layout.gru(p, carry, layout.torso(p, batch.next_observation[t], activation))
        now.append(layout.head(p, carry))
        later.append(layout.head(p, peek))
        carry = carry * ~ended(batch)[t, :, None]
    return np.array(now), np.array(later)


def _q(config, params, batch, burn_in_params=None):
    outputs = unroll(config, params, batch, burn_in_params=burn_in_params)
    return [action_outputs(config, x)[..., 0] for x in outputs]


def lambda_returns(batch, next_value, gamma, trace_lambda, n_step=None):
    """The forward view: k-step returns weighted by (1 − λ)·λᵏ⁻¹, and the longest by the rest."""
    returns = np.zeros(next_value.shape)
    for start, env in np.ndindex(returns.shape):
        rewards = 0.0
        for k, t in enumerate(range(start, len(returns)), 1):
            rewards += gamma ** (k - 1) * batch.reward[t, env]
            k_step = rewards + (0 if batch.terminated[t, env] else gamma**k * next_value[t, env])
            longest = ended(batch)[t, env] or t == len(returns) - 1 or k == n_step
            weight = trace_lambda ** (k - 1) * (1 if longest else 1 - trace_lambda)
            returns[start, env] += weight * k_step
            if longest:
                break
    return returns


def recurrent_dqn(live, state, batch):
    config = state.config
    online, target = (_q(config, p, batch, p)[1] for p in (state.params, state.target_params))
    value, view = greedy_value(config, online, target), batch.n_step
    targets = np.zeros(value.shape)
    for t, row in np.ndindex(value.shape):
        last = t + view.steps[t, row] - 1
        targets[t, row] = view.reward[t, row] + view.discount[t, row] * value[last, row]
    error = targets - pick(_q(config, live, batch, state.params)[0], batch.action)
    learned = slice(config.burn_in, None)
    error = error[learned]
    return mean(layout.rows(batch, learned), td_loss(config, error)), np.abs(error)


def sarsa(live, state, rollout):
    config, batch = state.config, layout.rows(rollout, slice(-1))
    later = _q(config, state.params, batch)[1]
    # With ε 0, the action drawn after a time limit is the greedy one.
    value = pick(later, np.where(ended(batch), later.argmax(-1), rollout.action[1:]))
    target = lambda_returns(batch, value, config.gamma, config.trace_lambda, config.n_step)
    return td_loss(config, target - pick(_q(config, live, batch)[0], batch.action)).mean(), None


def pqn(live, state, batch):
    config = state.config
    value = _q(config, state.params, batch)[1].max(-1)
    target = lambda_returns(batch, value, config.gamma, config.trace_lambda, config.n_step)
    return np.mean((target - pick(_q(config, live, batch)[0], batch.action)) ** 2) / 2, None


def log_policy_and_entropy(params, state, batch):
    outputs = unroll(state.config, params["actor"], batch, "actor")[0]
    if state.spec.num_actions:
        log_p = log_softmax(outputs, axis=-1)
        return pick(log_p, batch.action), -np.sum(np.exp(log_p) * log_p, axis=-1).mean()
    deviation = layout.policy_deviation(params["actor"])
    log_p = norm.logpdf(batch.extras["sample"], outputs, deviation).sum(-1)
    return log_p, np.sum(np.log(2 * np.pi * np.e * deviation**2)) / 2


def _actor_critic(live, state, batch, objective):
    config = state.config
    value, later = (x[..., 0] for x in unroll(config, state.params["critic"], batch, "critic"))
    target = lambda_returns(batch, later, config.gamma, config.gae_lambda, config.n_step)
    advantage = target - value
    if config.normalize_advantages:
        advantage = (advantage - advantage.mean()) / advantage.std()
    log_p, entropy = log_policy_and_entropy(live, state, batch)
    error = target - unroll(config, live["critic"], batch, "critic")[0][..., 0]
    loss = config.value_weight * np.mean(error**2) - config.entropy_weight * entropy
    return loss - objective(log_p, advantage).mean(), None


def a2c(live, state, batch):
    return _actor_critic(live, state, batch, lambda log_p, advantage: log_p * advantage)


def ppo(live, state, batch):
    def objective(log_p, advantage):
        ratio, clip = np.exp(log_p - batch.extras["log_prob"]), state.config.clip
        return advantage * np.where(advantage > 0, ratio.clip(max=1 + clip), ratio.clip(1 - clip))

    return _actor_critic(live, state, batch, objective)
