"""The networks in NumPy. Only this module knows how parameters are named and noise is drawn."""

import jax
import numpy as np
from scipy.special import expit


def in_float64(tree):
    def convert(leaf):
        leaf = np.asarray(leaf)
        return leaf.astype(np.float64) if leaf.dtype.kind == "f" else leaf

    return jax.tree.map(convert, tree)


def rows(tree, index):
    return jax.tree.map(lambda leaf: leaf[index], tree)


def sum_of_squares(params):
    return sum(np.sum(leaf**2) for leaf in jax.tree.leaves(params))


def _dense(p, x):
    return x @ p["kernel"] + p.get("bias", 0.0)


def torso(p, x, activation="relu"):
    layers = p["torso"]
    for i in range(sum(name.startswith("Dense") for name in layers)):
        x = _dense(layers[f"Dense_{i}"], x)
        if norm := layers.get(f"LayerNorm_{i}"):
            x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
            x = x * norm["scale"] + norm["bias"]
        x = np.tanh(x) if activation == "tanh" else np.maximum(x, 0)
    return x


def head(p, x):
    """The raw outputs. Noisy layers are taken at their mean."""
    layers = p["head"]
    if "NoisyDense_0" in layers:
        return _dense(layers["NoisyDense_1"], np.maximum(_dense(layers["NoisyDense_0"], x), 0))
    return _dense(layers["Dense_0"], x)


def mlp(p, x, activation="relu"):
    return head(p, torso(p, x, activation))


def gru(p, carry, x):
    cell = p["cell"]
    reset = expit(_dense(cell["ir"], x) + _dense(cell["hr"], carry))
    keep = expit(_dense(cell["iz"], x) + _dense(cell["hz"], carry))
    new = np.tanh(_dense(cell["in"], x) + reset * _dense(cell["hn"], carry))
    return (1 - keep) * new + keep * carry


def per_action(outputs, actions, dueling=False):
    """Split raw outputs into [..., actions, outputs]."""
    rows = outputs.reshape(*outputs.shape[:-1], actions + dueling, -1)
    if not dueling:
        return rows
    value, advantages = rows[..., :1, :], rows[..., 1:, :]
    return value + advantages - advantages.mean(-2, keepdims=True)


def twins(p, observation, unit):
    """The outputs of continuous critics, [critics, batch, outputs]."""
    count = len(jax.tree.leaves(p)[0])
    inputs = np.concatenate([observation, unit], axis=-1)
    return np.stack([mlp(rows(p, i), inputs) for i in range(count)])


def squashed_policy(p, observation):
    """The mean and the deviation before the tanh."""
    mean, log_std = np.split(mlp(p, observation), 2, axis=-1)
    return mean, np.exp(np.clip(log_std, -10, 2))


def policy_deviation(p):
    return np.exp(p["head"]["log_std"])


def is_noise_scale(path):
    return "spread" in jax.tree_util.keystr(path)


def table(values):
    """The parameters with which a network without hidden layers shows `values[one_hot]`."""
    values = np.asarray(values, np.float32)
    layer = {"kernel": values, "bias": np.zeros(values.shape[1], np.float32)}
    return {"torso": {}, "head": {"Dense_0": layer}}


def _update_noise(state, shape):
    return in_float64(jax.random.normal(jax.random.split(state.key)[1], shape))


def sac_noise(state, shape):
    """The standard normal noise that the next update uses: for a′, then for the actor's action."""
    return _update_noise(state, (2, *shape))


def td3_noise(state, shape):
    """The standard normal noise that the next update puts on the target's action."""
    return _update_noise(state, shape)
