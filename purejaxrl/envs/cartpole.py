"""gymnax's CartPole, which alone would keep its default total mass and moment."""

from typing import Any

from gymnax.environments.classic_control import cartpole


class CartPole(cartpole.CartPole):
    def step_env(self, key: Any, state: Any, action: Any, params: Any) -> Any:
        derived = params.replace(
            total_mass=params.masscart + params.masspole,
            polemass_length=params.masspole * params.length,
        )
        return super().step_env(key, state, action, derived)
