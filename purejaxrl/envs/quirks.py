"""Parameters of gymnax 1.1 that would not do what their names say."""

from collections.abc import Iterable
from typing import Any

from purejaxrl.core.errors import no_effect

_NEVER_READ = "gymnax never reads it"
_WITHOUT_EFFECT = {
    ("CartPole-v1", "total_mass"): "it follows from env.masscart and env.masspole",
    ("CartPole-v1", "polemass_length"): "it follows from env.masspole and env.length",
    ("Acrobot-v1", "link_length_2"): _NEVER_READ,
    ("Asterix-MinAtar", "shot_cool_down"): _NEVER_READ,
    ("Seaquest-MinAtar", "ramp_interval"): _NEVER_READ,
    ("Seaquest-MinAtar", "enemy_move_interval"): _NEVER_READ,
}


def has_effect(name: str, key: str) -> bool:
    """Tell whether the environment `name` reads a parameter."""
    return (name, key) not in _WITHOUT_EFFECT


def check_effect(name: str, keys: Iterable[str]) -> None:
    """Refuse options of the environment `name` that would be ignored."""
    for key in keys:
        if reason := _WITHOUT_EFFECT.get((name, key)):
            raise no_effect(f"env.{key}", f"here: {reason}")


def make_gymnax(name: str, **arguments: Any) -> tuple[Any, Any]:
    """`gymnax.make`, with a CartPole whose physics follow its masses and its length."""
    import gymnax  # Slow to import.

    from purejaxrl.envs.cartpole import CartPole

    env, params = gymnax.make(name, **arguments)
    return CartPole() if name == "CartPole-v1" else env, params
