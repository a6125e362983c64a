"""The offline agents' scores on HalfCheetah and their speed, for docs/offline.md.

    python -m benchmarks.scores offline [SECTION...] [--d3rlpy-python PATH]

Run nothing else beside the section `speed`. The dataset is kept under runs/offline/.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor

import purejaxrl as rl
from benchmarks import cli, published
from benchmarks.figures import score_cell
from benchmarks.speed.processes import measured, script

ENV, FIRST_SEED, SEEDS = "gymnasium/HalfCheetah-v4", 100, 3
AGENTS = ("bc", "td3_bc", "iql", "cql")
DATASET = published.HERE.parent / "runs" / "offline" / "cheetah-mixed.npz"
# Episodes, by the steps that their SAC had trained for. At 0 the actions are random.
MIXTURE = {0: 50, 20_000: 25, 40_000: 25}
WORKLOADS = ("bcq", "cql-discrete", *(f"{x}-{width}" for width in (128, 256) for x in AGENTS))


def mixed_dataset() -> rl.data.Dataset:
    """Record random actions, and a SAC at two stages of its training while it explores."""
    import jax
    import numpy as np

    from purejaxrl.policies.collect import collect

    if not DATASET.exists():
        experiment = rl.preset("sac", ENV)
        state, pieces = rl.start(experiment, jax.random.key(0)), []
        per_iteration = experiment.loop.num_envs * experiment.loop.rollout_steps
        policies = {0: None}
        for steps in sorted(MIXTURE)[1:]:
            iterations = np.int32((steps - int(state.steps)) // per_iteration)
            state = rl.advance(experiment, state, iterations)
            policies[steps] = rl.Policy.from_result(state)
        for steps, episodes in MIXTURE.items():
            how = {"episodes": episodes, "seed": steps, "explore": bool(steps)}
            pieces.append(collect(experiment.env, policies[steps], **how).transitions())
        whole = jax.tree.map(lambda *parts: np.concatenate(parts), *pieces)
        rl.data.write(rl.data.from_transitions(whole), DATASET)
    return rl.data.read(DATASET)


def cheetah(args: argparse.Namespace) -> None:
    import numpy as np

    rl.use_cpu_cores()
    dataset = mixed_dataset()
    returns = np.bincount(dataset.trajectory, dataset.reward)
    parts = np.split(returns, np.cumsum(list(MIXTURE.values()))[:-1])
    published.record("offline", "cheetah/data", [float(part.mean()) for part in parts])
    for agent in args.agents or AGENTS:
        result = rl.run(rl.preset(agent, ENV, data=dataset), seeds=SEEDS, seed=FIRST_SEED)
        figures = {
            "final_returns": result.summary["final_returns"],
            "updates": int(result.steps[-1]),
        }
        published.record("offline", f"cheetah/{agent}", figures | {"machine": published.machine()})
    found = published.load("offline")
    rows = [
        [f"`{agent}`", score_cell(row["final_returns"]), f"{row['updates']:,}"]
        for agent in AGENTS
        if (row := found.get(f"cheetah/{agent}"))
    ]
    means = ", ".join(f"{x:,.0f}".replace("-", "−") for x in found["cheetah/data"])
    text = f"The three parts of the data have mean returns of {means}.\n\n"
    published.publish(
        "offline.md", "cheetah", text + published.table(("Agent", "Return", "Updates"), rows)
    )


def speed(args: argparse.Namespace) -> None:
    from benchmarks.peers.measure import usable_cores

    if not args.d3rlpy_python:
        print("Skipping speed: it needs --d3rlpy-python.")
        return
    pythons = {"purejaxrl": {}, "d3rlpy": {"python": args.d3rlpy_python}}
    rows, cores = [], usable_cores()
    for workload in WORKLOADS:
        rates = {}
        for library, python in pythons.items():
            each = [
                script("peers/run_offline.py", library, workload, "--core", x, **python)
                for x in cores
            ]
            with ThreadPoolExecutor(len(cores)) as pool:
                rates[library] = sum(x["steps_per_second"] for x in pool.map(measured, each))
        published.record("offline", f"speed/{workload}", rates)
        ours, theirs = rates.values()
        rows.append([f"`{workload}`", f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}×"])
        print(*rows[-1], flush=True)
    table = published.table(("Updates a second", "purejaxrl", "d3rlpy", "Ratio"), rows)
    published.publish("offline.md", "speed", f"Measured on {published.machine()}.\n\n{table}")


def main() -> None:
    sections = {"speed": speed, "cheetah": cheetah}
    parser = cli.parser(__doc__)
    parser.add_argument(
        "--agents", nargs="+", choices=AGENTS, help="train only these on HalfCheetah"
    )
    parser.add_argument("--d3rlpy-python", help="a Python with peers/requirements-d3rlpy.txt")
    args = cli.parse_sections(parser, sections)
    for section in args.sections or sections:
        sections[section](args)


if __name__ == "__main__":
    main()
