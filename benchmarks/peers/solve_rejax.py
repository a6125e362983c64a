"""Train rejax with its published settings, and print each evaluation as `seed,return`.

All seeds are one program, spread over a device for each core. rejax would score a policy
by sampling, so it is given its likeliest actions, as the others are.
"""

from typing import Any
from unittest import mock

import jax
import measure
from run_rejax import make_env


def main() -> None:
    args = measure.solving_parser(__doc__).parse_args()
    measure.share_cores(len(args.seeds))

    import rejax  # Late, because it imports gymnax.
    from rejax.evaluate import evaluate

    env, params = make_env(args.task)
    config = measure.published("rejax", args.task)[args.agent]
    algorithm = rejax.get_algo(args.agent).create(
        **config, env=env, env_params=params, skip_initial_evaluation=True
    )

    def train(seed: jax.Array) -> jax.Array:
        def report(algorithm: Any, state: Any, key: jax.Array) -> tuple:
            act, limit = algorithm.make_act(state), params.max_steps_in_episode
            likeliest = {"sample": lambda self, **_: self.mode()}
            with (
                mock.patch.multiple("distrax.Categorical", **likeliest),
                mock.patch.multiple("distrax.MultivariateNormalDiag", **likeliest),
            ):
                returns = evaluate(act, key, env, params, args.episodes, limit)[1]
            jax.debug.callback(measure.print_evaluation, seed, returns.mean())
            return ()

        state, _ = algorithm.replace(eval_callback=report).train(jax.random.PRNGKey(seed))
        return state.global_step

    spread = measure.over_seeds(train, len(args.seeds), split=True)
    jax.block_until_ready(jax.jit(spread)(jax.numpy.array(args.seeds)))


if __name__ == "__main__":
    main()
