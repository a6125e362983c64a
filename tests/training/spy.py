"""An agent of a user's own that learns nothing, and records the batches that the loop gives it."""

import jax
import jax.numpy as jnp
from flax import struct

import purejaxrl as rl

_MOST_UPDATES = 64


@struct.dataclass
class Config:
    gamma: float = 0.5
    fails_at: float = -1.0
    schedule_updates: float | None = None
    shape: tuple[int, ...] = struct.field(default=(), pytree_node=False)
    on_policy: bool = struct.field(default=False, pytree_node=False)
    overlap: int = struct.field(default=0, pytree_node=False)
    demonstrations: bool = struct.field(default=False, pytree_node=False)

    @property
    def traits(self):
        kind = {name: getattr(self, name) for name in ("on_policy", "overlap", "demonstrations")}
        return rl.Traits(actions="discrete", n_step=True, priorities=True, **kind)


@struct.dataclass
class State:
    config: Config
    updates: jax.Array
    log: dict


_READERS = {
    "first": lambda batch: batch.observation[..., 0],
    "cue": lambda batch: batch.observation[..., 1],
    "next_first": lambda batch: batch.next_observation[..., 0],
    "action": lambda batch: batch.action,
    "reward": lambda batch: batch.reward,
    "terminated": lambda batch: batch.terminated,
    "truncated": lambda batch: batch.truncated,
    "carry": lambda batch: batch.extras.get("carry"),
    "acted_on": lambda batch: batch.extras.get("acted_on"),
    "weight": lambda batch: batch.weight,
    "is_demo": lambda batch: batch.is_demo,
    "n_reward": lambda batch: batch.n_step and batch.n_step.reward,
    "n_discount": lambda batch: batch.n_step and batch.n_step.discount,
    "n_next_first": lambda batch: batch.n_step and batch.n_step.next_observation[..., 0],
}


def init(key, spec, config):
    blank = jnp.full((_MOST_UPDATES, *config.shape), jnp.nan, jnp.float32)
    return State(config, jnp.int32(0), dict.fromkeys(_READERS, blank))


def act(state, observation, key, carry=None, *, explore=True):
    """Action 1 when exploring, else 0. The carry counts the steps of the episode."""
    carry = jnp.zeros(len(observation)) if carry is None else carry
    extras = {} if state.config.demonstrations else {"carry": carry, "acted_on": observation[:, 0]}
    return jnp.full(len(observation), int(explore)), carry + 1, extras


def update(state, batch):
    seen = {name: read(batch) for name, read in _READERS.items()}
    log = {
        name: old if seen[name] is None else old.at[state.updates].set(jnp.float32(seen[name]))
        for name, old in state.log.items()
    }
    loss = jnp.where(state.updates == state.config.fails_at, jnp.nan, jnp.float32(state.updates))
    metrics = {"loss": loss, "priority": 1 + seen["first"]}
    return state.replace(updates=state.updates + 1, log=log), metrics


def log_of(result):
    return {name: rows[: result.state.updates] for name, rows in result.state.log.items()}
