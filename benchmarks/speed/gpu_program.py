"""Count what XLA makes of training for an H100. It needs no card, and gives no times.

    pip install --no-deps jax-cuda12-pjrt==VERSION_OF_JAX nvidia-cuda-nvcc-cu12
    python -m benchmarks.speed gpu_program [WORK...]    add rows to docs/performance.md
    python -m benchmarks.speed gpu_program --check      hold prioritized DQN to its limits

WORK is a workload, or an agent's name for its preset. Each is compiled for 256 seeds, under `run`
and under `vmap(train)`.
"""

import os
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
from jax.experimental import topologies

import purejaxrl as rl
from benchmarks import cli, published
from benchmarks.speed import hlo
from purejaxrl.experiments.registry import AGENTS, find_agent
from purejaxrl.policies.collect import collect
from purejaxrl.runs import cohorts, config_file, program

SEEDS = 256
WORKLOADS = {
    "dqn-100k": ("dqn-100k", {}),
    "prioritized": ("dqn-100k", {"memory.prioritized": True}),
    "sac-64": ("sac", {}),
    "ppo-64": ("ppo", {}),
    "dqn-breakout": ("dqn-breakout", {}),
}
WORKS = [*WORKLOADS, *AGENTS]
MOST_KERNELS, LARGEST_COPY, ESTIMATE_TOLERANCE = 78, 2**20, 0.25
# The library sort needs the card itself, to size its scratch memory.
OPTIONS = {"xla_gpu_enable_cub_radix_sort": False}


def experiment_for(work: str) -> rl.Experiment:
    if work in WORKLOADS:
        name, settings = WORKLOADS[work]
        file = config_file.read(published.HERE / "workloads" / f"{name}.toml")
        # Seven evaluations divide no budget evenly, which is the harder case.
        return (
            config_file.build_job(file).points[0].with_settings(settings | {"evaluation.count": 7})
        )
    traits = find_agent(work).Config().traits
    env = rl.make_env("Pendulum-v1" if traits.actions == "continuous" else "CartPole-v1")
    logged = collect(env, None, episodes=10) if traits.demonstrations or traits.offline else None
    return rl.preset(work, env, **{"data" if traits.offline else "demos": logged})


def loops(compiled: jax.stages.Compiled) -> dict[str, Any]:
    """Describe the loop over iterations: the one of known length that is heaviest, with its own."""
    whole = hlo.program(compiled.as_text())
    known = [loop for loop in whole.walk() if loop.trips and all(x.trips for x in loop.walk())]
    found = max(
        (loop for loop in known if loop is not whole),
        key=lambda loop: sum(len(x.kernels) for x in loop.walk()),
    )
    return {
        "trips": found.trips,
        "kernels": [len(loop.kernels) for loop in found.walk()],
        "largest_copy": max(loop.largest_copy for outer in whole.inner for loop in outer.walk()),
    }


def under_run(experiment: rl.Experiment, card: jax.Device) -> dict[str, Any]:
    made = program.Program([experiment], SEEDS, [card])
    parts = {name: traced.lower().compile(OPTIONS) for name, traced in made._traced()}
    needed = max(map(program.bytes_needed, parts.values()))
    estimate = SEEDS * cohorts.bytes_per_run(experiment, made)
    return loops(parts["advance"]) | {"needed_bytes": needed, "estimated_bytes": estimate}


def under_train(experiment: rl.Experiment, card: jax.Device) -> dict[str, Any]:
    sharding = jax.sharding.SingleDeviceSharding(card)
    shapes = jax.eval_shape(lambda: (experiment, jax.random.split(jax.random.key(0), SEEDS)))
    arguments = jax.tree.map(lambda x: x.update(sharding=sharding), shapes)
    return loops(jax.jit(jax.vmap(rl.train, (None, 0))).lower(*arguments).compile(OPTIONS))


def measure(work: str) -> dict[str, Any]:
    card = topologies.get_topology_desc(
        platform="cuda",
        target_config=(published.HERE / "speed" / "h100.textproto").read_text(),
        topology="1x1x1",
    ).devices[0]
    experiment = experiment_for(work)
    jax.clear_caches()  # Recording the data traced for a CPU.
    with mock.patch("jax.default_backend", return_value="gpu"):
        found = {"run": under_run(experiment, card), "train": under_train(experiment, card)}
    print(work, found, flush=True)
    return found | {"jax": jax.__version__}


def faults(found: dict[str, Any]) -> Iterator[str]:
    for driver in ("run", "train"):
        kernels, copied = sum(found[driver]["kernels"]), found[driver]["largest_copy"]
        if not 0.5 * MOST_KERNELS < kernels <= MOST_KERNELS:
            yield f"{driver}: the loop of known length has {kernels} kernels."
        if copied > LARGEST_COPY:
            yield f"{driver}: a loop copies {copied:,} bytes."
    ratio = found["run"]["estimated_bytes"] / found["run"]["needed_bytes"]
    if abs(ratio - 1) > ESTIMATE_TOLERANCE:
        yield f"The estimate is {ratio:.2f} times the memory needed."


def publish() -> None:
    results = published.load("gpu-program")
    rows = [
        [
            f"`{work}`",
            *(" + ".join(map(str, found[driver]["kernels"])) for driver in ("run", "train")),
            f"{max(found[driver]['largest_copy'] for driver in ('run', 'train')) / 1e6:,.2f}",
            *(f"{found['run'][name] / 1e6:,.0f}" for name in ("needed_bytes", "estimated_bytes")),
        ]
        for work in WORKLOADS
        if (found := results.get(work))
    ]
    header = "Work", "Kernels, `run`", "`vmap(train)`", "Largest copy, MB", "Needs MB", "Estimate"
    versions = " and ".join(sorted({found["jax"] for found in results.values()}))
    text = f"{published.table(header, rows)}\n\nCompiled by jax {versions}."
    published.publish("performance.md", "gpu-program", text)


def main() -> None:
    parser = cli.parser(__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail past a limit")
    args = cli.parse_sections(parser, WORKS)
    if args.check:
        if args.sections:
            parser.error("--check takes no WORK")
        sys.exit("\n".join(faults(measure("prioritized"))) or None)
    for work in args.sections or WORKLOADS:
        print(work, found := measure(work))
        if work in WORKLOADS:
            published.record("gpu-program", work, found)
            publish()


if __name__ == "__main__":
    main()
