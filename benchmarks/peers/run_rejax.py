"""Time rejax on a workload, as jit(vmap(train)) with evaluation turned off."""

import argparse
import math
import multiprocessing
import os
from collections.abc import Callable
from typing import Any

import jax
import measure


def make_env(env_id: str) -> tuple[Any, Any]:
    """A gymnax environment whose `step` has the single `done` flag that rejax unpacks."""
    import gymnax  # Importing it starts JAX, after which --split could make no devices.

    env, params = gymnax.make(env_id)

    # A subclass, because gymnax's wrapper for this does not survive rejax's deepcopy.
    class SingleDone(type(env)):
        def step(self, *args: Any) -> tuple:
            observation, state, reward, terminated, truncated, info = super().step(*args)
            return observation, state, reward, terminated | truncated, info

    return SingleDone(), params


def make_algorithm(workload: measure.Workload) -> Any:
    import rejax  # Late, because it imports gymnax.

    agent, loop = workload["agent"], workload["loop"]
    name, sizes = agent["name"], tuple(agent["network"]["hidden_sizes"])
    env, env_params = make_env(workload["env"]["id"])
    config = {
        "env": env,
        "env_params": env_params,
        "total_timesteps": workload["steps"],
        "eval_freq": workload["steps"],  # rejax rounds the steps up to a multiple of this.
        "skip_initial_evaluation": True,
        "learning_rate": agent["learning_rate"],
        "gamma": agent["gamma"],
        "num_envs": loop["num_envs"],
        "agent_kwargs": {"activation": agent["network"]["activation"]},
    }
    if name == "ppo":
        config["agent_kwargs"]["hidden_layer_sizes"] = sizes
        config["num_steps"] = loop["rollout_steps"]
        config["num_epochs"] = agent["epochs"]
        config["num_minibatches"] = agent["minibatches"]
    else:
        if loop["rollout_steps"] != 1:
            raise SystemExit("rejax updates after every vector step: set loop.rollout_steps = 1.")
        config["num_epochs"] = loop["updates"]
        config["fill_buffer"] = loop["warmup_steps"]
        config["buffer_size"] = workload["memory"]["capacity"]
        config["batch_size"] = workload["memory"]["batch_size"]
    if name == "dqn":
        config["fill_buffer"] -= 1  # Its DQN tests this before stepping, its SAC afterwards.
        config["ddqn"] = agent["double"]
        config["polyak"] = 0.0
        config["target_update_freq"] = agent["target_period"] * loop["num_envs"] // loop["updates"]
    if name == "sac":
        config["hidden_layer_sizes"] = sizes  # Sizes in agent_kwargs would be overwritten.

    algorithm = rejax.get_algo(name).create(**config)
    if name == "dqn":  # `create` has no setting for the sizes of this network.
        algorithm = algorithm.replace(agent=algorithm.agent.clone(hidden_layer_sizes=sizes))
    return algorithm.replace(eval_callback=lambda *_: ())


def prepared(args: argparse.Namespace) -> tuple[Callable[[], float], float, int]:
    """Return a function that gives the steps a second, the compile time and the kernels."""
    algorithm = make_algorithm(args.workload)
    train = measure.over_seeds(lambda key: algorithm.train(key)[0], args.seeds, split=args.split)
    keys = jax.random.split(jax.random.PRNGKey(0), args.seeds)
    compiled, compile_seconds = measure.timed(lambda: jax.jit(train).lower(keys).compile())

    def steps_per_second() -> float:
        state, seconds = measure.timed(lambda: jax.block_until_ready(compiled(keys)))
        learner = state.q_ts if hasattr(state, "q_ts") else state.critic_ts
        steps, updates = jax.device_get((state.global_step, learner.step))
        print(f"{steps[0]} steps and {updates[0]} updates a seed in {seconds:.2f} s")
        return int(steps.sum()) / seconds

    return steps_per_second, compile_seconds, measure.kernels(compiled)


def on_one_core(args: argparse.Namespace, core: int, pipe: Any) -> None:
    os.sched_setaffinity(0, {core})
    measure.share_cores(1)
    steps_per_second, rate = prepared(args)[0], None
    while True:
        pipe.send(rate)
        pipe.recv()
        rate = steps_per_second()


def in_processes(args: argparse.Namespace) -> list[float]:
    """Divide the seeds among a process for each core, which all start a repeat together."""
    context, pipes = multiprocessing.get_context("spawn"), []
    cores = measure.usable_cores()[: math.gcd(args.seeds, len(measure.usable_cores()))]
    args.seeds //= len(cores)
    for core in cores:
        ours, theirs = context.Pipe()
        with theirs:
            context.Process(target=on_one_core, args=(args, core, theirs), daemon=True).start()
        pipes.append(ours)
    rates = []
    for pipe in pipes:
        pipe.recv()
    for _ in measure.turns(args):
        for pipe in pipes:
            pipe.send(None)
        rates.append(len(pipes) * min([pipe.recv() for pipe in pipes]))
    return rates


def main() -> None:
    parser = measure.make_parser(__doc__, split=True)
    parser.add_argument("--processes", action="store_true", help="one for each core")
    args = parser.parse_args()
    if args.processes:
        measure.report("rejax", in_processes(args), compile_seconds=None, peak=None)
        return
    if args.split:
        measure.share_cores(args.seeds)
    steps_per_second, compile_seconds, kernels = prepared(args)
    rates, peak = [steps_per_second() for _ in measure.turns(args)], measure.peak_bytes()
    measure.report("rejax", rates, compile_seconds=compile_seconds, peak=peak, kernels=kernels)


if __name__ == "__main__":
    main()
