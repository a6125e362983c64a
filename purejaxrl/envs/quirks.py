"""Parameters of gymnax 1.1 that would not do what their names say."""

import dataclasses
from collections.abc import Collection
from typing import Any

from purejaxrl.core.errors import UsageError

# By the module that defines the parameters.
_UNREAD = {
    "gymnax.environments.classic_control.acrobot": ("link_length_2",),
    "gymnax.environments.minatar.asterix": ("shot_cool_down",),
    "gymnax.environments.minatar.seaquest": ("ramp_interval", "enemy_move_interval"),
}
_CARTPOLE = "gymnax.environments.classic_control.cartpole"


def changed_params(params: Any, changes: dict[str, Any], given: Collection[str]) -> Any:
    """Replace some parameters, and those that follow from them unless they were `given` too."""
    home = type(params).__module__
    for key in changes.keys() & _UNREAD.get(home, ()):
        raise UsageError(f"env.{key} would have no effect: gymnax never reads it.")
    params = dataclasses.replace(params, **changes)
    if home != _CARTPOLE:
        return params
    if "masscart" in given and "total_mass" in given:
        raise UsageError("env.masscart has no effect beside env.total_mass. Give one of them.")
    if changes.keys() & {"masscart", "masspole"} and "total_mass" not in given:
        params = params.replace(total_mass=params.masscart + params.masspole)
    if changes.keys() & {"masspole", "length"} and "polemass_length" not in given:
        params = params.replace(polemass_length=params.masspole * params.length)
    return params
