"""How well the defaults learn tasks that have no preset. It writes into docs/results.md.

    python -m benchmarks.scores defaults SECTION [--only PATTERN] [--sb3-python PATH]

units     Classic tasks with other gains and offsets, for the five agents whose defaults were tuned.
agents    Every online agent on one small task, in large units.
peer      Gymnasium tasks that nothing was tuned on, beside Stable-Baselines3's defaults.
mujoco    sac on HalfCheetah and Hopper.
swing-up  Munchausen SAC beside SAC.
tuning    The tasks and seeds on which the defaults were chosen. It only prints.
"""

import fnmatch
import functools
import json
import os
import resource
import subprocess
import sys
from collections.abc import Iterator

import jax
import numpy as np

import purejaxrl as rl
from benchmarks import cli, published
from benchmarks.scores import tasks
from purejaxrl.experiments.registry import ONLINE_AGENTS, find_agent

FIRST_SEED, FIRST_TUNING_SEED = 100, 1000
STEPS = {"dqn": 150_000, "pqn": 400_000, "ppo": 400_000, "sac": 30_000, "td3": 30_000}
OTHER_STEPS = {"droq": 2000, "rainbow": 100_000}
# The agent, the steps, and the returns of a random policy and of a solved task.
UNTUNED = {
    "LunarLander-v3": ("dqn", 100_000, -180, 200),
    "FrozenLake-v1": ("dqn", 50_000, 0.01, 0.7),
    "Taxi-v4": ("ppo", 100_000, -770, 8),
    "InvertedPendulum-v5": ("ppo", 50_000, 5, 1000),
    "Reacher-v5": ("td3", 8_000, -43, -3.75),
    "InvertedDoublePendulum-v5": ("sac", 15_000, 50, 9100),
}
PEER_SEEDS, PEER_EPISODES = 2, 32
ONE_EVALUATION = {"evaluation.count": 1, "evaluation.episodes": 8, "evaluation.final_episodes": 32}
train = jax.jit(lambda experiment, key: rl.train(experiment, key).final_return)


def scores(agent, task, seeds, first=FIRST_SEED, **options):
    experiment = rl.preset(agent, task.make, settings=ONE_EVALUATION, **options)
    returns = [train(experiment, jax.random.key(first + seed)) for seed in range(seeds)]
    return task.score(returns).astype(float).round(3).tolist()


def takes(agent, task):
    kind = "discrete" if rl.make_env(task.make).spec.is_discrete else "continuous"
    return find_agent(agent).Config().traits.actions in (kind, "any")


def units() -> Iterator:
    for agent, steps in STEPS.items():
        for name, task in tasks.IN_OTHER_UNITS.items():
            if takes(agent, task):
                yield f"{agent}/{name}", functools.partial(scores, agent, task, 4, steps=steps)


def agents() -> Iterator:
    for kind, group in tasks.TUNING.items():
        task = tasks.in_units(group["Steer"], gain=[1000, 0.01], offset=[0, 5], pay=500)
        for agent in filter(functools.partial(takes, task=task), ONLINE_AGENTS):
            traits = find_agent(agent).Config().traits
            options = {"steps": OTHER_STEPS.get(agent, 100_000 if traits.on_policy else 20_000)}
            if traits.demonstrations:
                options["demos"] = tasks.steered(rl.make_env(task.make))
            yield f"{agent}/{kind}", functools.partial(scores, agent, task, 2, **options)


def tuning() -> Iterator:
    for agent, steps in STEPS.items():
        for kind, group in tasks.TUNING.items():
            for name, task in group.items():
                if takes(agent, task):
                    row = functools.partial(scores, agent, task, 2, FIRST_TUNING_SEED, steps=steps)
                    yield f"{agent}/{kind}/{name}", row


def swing_up() -> Iterator:
    for agent in ("sac", "munchausen_sac"):
        task = tasks.TUNING["continuous"]["SwingUp"]
        yield agent, functools.partial(scores, agent, task, 4, steps=20_000)


def command(*words):
    """Run a command on one core. Return what it printed as JSON, and its CPU seconds."""
    before, core = resource.getrusage(resource.RUSAGE_CHILDREN), min(os.sched_getaffinity(0))
    cold = {key: x for key, x in os.environ.items() if not key.startswith("JAX_")}
    os.sched_setaffinity(0, {core})  # The command inherits it.
    done = subprocess.run(list(map(str, words)), stdout=subprocess.PIPE, check=True, env=cold)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = sum(after[:2]) - sum(before[:2])
    return {"returns": json.loads(done.stdout.splitlines()[-1]), "seconds": round(seconds)}


def ours(agent, task, steps, episodes, seeds):
    settings = {
        "evaluation.count": 1,
        "evaluation.episodes": 4,
        "evaluation.final_episodes": episodes,
    }
    experiment = f"rl.preset({agent!r}, 'gymnasium/{task}', steps={steps}, settings={settings})"
    result = f"rl.run({experiment}, seeds={seeds}, seed={FIRST_SEED}, progress=False)"
    return command(
        sys.executable, "-c", f"import purejaxrl as rl; print({result}.final_returns.tolist())"
    )


def peer(python: str) -> Iterator:
    script, seeds = (
        published.HERE / "peers" / "run_sb3_defaults.py",
        range(FIRST_SEED, FIRST_SEED + PEER_SEEDS),
    )
    for task, (agent, steps, *_) in UNTUNED.items():
        work = agent, task, steps, PEER_EPISODES
        yield f"ours/{task}", functools.partial(ours, *work, PEER_SEEDS)
        yield f"sb3/{task}", functools.partial(command, python, script, *work, *seeds)


def mujoco() -> Iterator:
    for task in ("HalfCheetah-v5", "Hopper-v5"):
        yield task, functools.partial(ours, "sac", task, 100_000, 8, 3)


def listed(values, decimals=2):
    return ", ".join(f"{x:,.{decimals}f}" for x in values).replace("-", "−")


def peer_table(rows):
    table, totals = [], np.zeros((2, 2))
    for task, (agent, steps, random, solved) in UNTUNED.items():
        sides = [rows[f"{side}/{task}"] for side in ("ours", "sb3")]
        means = np.array([np.mean(side["returns"]) for side in sides])
        figures = np.array([(means - random) / (solved - random), [x["seconds"] for x in sides]])
        totals += figures
        returns = (listed(x["returns"], 0 if abs(solved) > 5 else 2) for x in sides)
        table.append([task, f"`{agent}`", f"{steps:,}", *returns, *figures[1].astype(int)])
    means = (f"{x / len(UNTUNED):.2f}" for x in totals[0])
    table.append(["Mean score; all seconds", "", "", *means, *totals[1].astype(int)])
    header = "Task", "Agent", "Steps", "Our returns", "SB3's", "Our CPU seconds", "SB3's"
    return published.table(header, table, text_columns=2)


def text_of(section, rows):
    if section == "peer":
        return peer_table(rows)
    if section == "mujoco":
        table = (
            [task, f"{np.mean(x['returns']):,.0f}", listed(x["returns"], 0)]
            for task, x in rows.items()
        )
        return published.table(("Task", "Mean return", "Seeds"), table)
    means = {row: np.mean(x) for row, x in rows.items()}
    if section == "agents":
        lowest = min(means, key=means.get)
        return (
            f"Over {len(rows)} pairs of an agent and a kind of action, on 2 seeds each, the mean "
            f"score is {np.mean([*means.values()]):.2f}. The lowest is {means[lowest]:.2f}, of "
            f"`{lowest}`."
        )
    table = ([f"`{row}`", f"{means[row]:.2f}", listed(x)] for row, x in rows.items())
    return published.table(("", "Mean score", "Seeds"), table)


def main() -> None:
    sections = {"units": units, "agents": agents, "mujoco": mujoco, "swing-up": swing_up}
    parser = cli.parser(__doc__)
    parser.add_argument("section", choices=[*sections, "peer", "tuning"])
    parser.add_argument("--only", default="*", metavar="PATTERN", help="the rows to measure")
    parser.add_argument("--sb3-python", default=sys.executable, metavar="PATH")
    arguments = parser.parse_args()
    sections |= {"tuning": tuning, "peer": functools.partial(peer, arguments.sb3_python)}
    section, rows = arguments.section, dict(sections[arguments.section]())
    for row in fnmatch.filter(rows, arguments.only):
        figures = rows[row]()
        print(row, figures, flush=True)
        if section != "tuning":
            published.record("defaults", f"{section}/{row}", figures)
        jax.clear_caches()
    found = published.load("defaults")
    if all(f"{section}/{row}" in found for row in rows):
        text = text_of(section, {row: found[f"{section}/{row}"] for row in rows})
        published.publish("results.md", f"defaults-{section}", text)


if __name__ == "__main__":
    main()
