"""Train Stable-Baselines3 or SBX with RL Zoo's settings, and print each evaluation likewise.

Each core has a single-threaded process, which takes the next seed once its own has the score.
"""

import argparse
import functools
import importlib
import multiprocessing
import os
from typing import Any

import measure

EVALUATIONS, MOST_STEPS_BETWEEN = 40, 10_000


def hold_to_a_core(cores: Any) -> None:
    core = cores.get()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {core})


def solve(args: argparse.Namespace, seed: int) -> None:
    import numpy as np
    from stable_baselines3.common import callbacks, env_util, evaluation, noise, utils, vec_env

    library = importlib.import_module(args.library)
    if args.library == "sbx":
        import jax

        jax.config.update("jax_cpu_enable_async_dispatch", False)
        if cache := os.environ.get("XDG_CACHE_HOME"):  # So that later seeds compile less.
            jax.config.update("jax_compilation_cache_dir", f"{cache}/sbx")
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    settings = measure.published("zoo", args.task)[args.agent]
    steps = settings.pop("n_timesteps")
    envs = env_util.make_vec_env(args.task, settings.pop("n_envs", 1), seed=seed)
    judges = env_util.make_vec_env(args.task, args.episodes, seed=seed + 10**6)
    if settings.pop("normalize", False):
        envs = vec_env.VecNormalize(envs, gamma=settings.get("gamma", 0.99))
        judges = vec_env.VecNormalize(judges, training=False, norm_reward=False)
    if deviation := settings.pop("noise_std", None):
        zeros = np.zeros(envs.action_space.shape)
        settings["action_noise"] = noise.NormalActionNoise(zeros, zeros + deviation)
    for name, value in settings.items():
        if isinstance(value, list):
            settings[name] = utils.LinearSchedule(*value, end_fraction=1.0)

    class Evaluate(callbacks.BaseCallback):
        def _on_step(self) -> bool:
            vec_env.sync_envs_normalization(envs, judges)
            score, _ = evaluation.evaluate_policy(self.model, judges, args.episodes)
            measure.print_evaluation(seed, score)
            return score < args.score

    algorithm = getattr(library, "CrossQ" if args.agent == "crossq" else args.agent.upper())
    model = algorithm("MlpPolicy", envs, seed=seed, device="cpu", **settings)
    every = min(steps // EVALUATIONS, MOST_STEPS_BETWEEN)
    every = max(every, settings.get("n_steps", 1) * envs.num_envs)  # Once for each policy.
    model.learn(steps, callbacks.EveryNTimesteps(every, Evaluate()), log_interval=None)


def main() -> None:
    parser = measure.solving_parser(__doc__)
    parser.add_argument("--library", choices=("stable_baselines3", "sbx"), required=True)
    args = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    context, cores = multiprocessing.get_context("spawn"), measure.usable_cores()
    free = context.SimpleQueue()
    for core in cores:
        free.put(core)
    with context.Pool(min(len(cores), len(args.seeds)), hold_to_a_core, [free]) as pool:
        list(pool.imap_unordered(functools.partial(solve, args), args.seeds))


if __name__ == "__main__":
    main()
