"""Reproduce the papers' effects, and write them into docs/results.md.

    python -m benchmarks.effects papers [EFFECT...]

Every arm picks its own learning rate from one grid on the tuning seeds, by its mean return over
training, and is then reported on other seeds. Munchausen DQN and the Blind Cliffwalk have a fixed
rate.
"""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import purejaxrl as rl
from benchmarks import bare, cli, published
from purejaxrl.cli.startup import prepare_jax

TUNING_SEED = 1000
RATE = "agent.learning_rate"
Arms = dict[str, dict[str, Any]]


def compare(
    arms: Mapping[str, rl.Experiment],
    rates: Sequence[float],
    *,
    first_seed: int = 0,
) -> Arms:
    results = {}
    for label, experiment in arms.items():
        tuning = rl.run(experiment, seeds=2, seed=TUNING_SEED, sweep={RATE: rates})
        means = np.nan_to_num(tuning.returns.reshape(len(rates), -1).mean(axis=1), nan=-np.inf)
        rate = rates[int(means.argmax())]
        result = rl.run(experiment.with_settings({RATE: rate}), seeds=8, seed=first_seed)
        results[label] = {
            "rate": rate,
            "steps": result.steps.tolist(),
            "returns": result.returns.astype(float).round(3).tolist(),
            "final_returns": result.summary["final_returns"],
        }
    return results


def munchausen() -> Arms:
    from benchmarks.effects import revisiting_rainbow

    return revisiting_rainbow.compare()


def dqfd() -> Arms:
    from benchmarks.scores import demonstrations

    demos = demonstrations.acrobot()
    settings = {"steps": 20_000, "loop.normalize_observations": True, "memory.n_step": 10}
    settings |= {"memory.prioritized": True, "memory.priority_exponent": 0.4}
    settings |= {"memory.importance_exponent": 0.6, "agent.margin": 0.8, "agent.margin_weight": 1.0}
    print(f"The demonstrations' mean return is {demos.reward.sum() / demos.terminated.sum():.1f}.")
    full = bare.experiment("dqfd", "Acrobot-v1", settings, demos)
    # DQN's preset for Acrobot is made for millions of steps, so it gets DQfD's settings here.
    theirs = rl.preset("dqn", "Acrobot-v1").settings().keys() - {"agent.name", "env.id"}
    same = {key: value for key, value in full.settings().items() if key in theirs}
    exploring = {"agent.epsilon_start": 1.0, "agent.epsilon_fraction": 0.2, "agent.loss": "huber"}
    arms = {
        "dqfd": full,
        "without the margin loss": full.with_settings({"agent.margin_weight": 0.0}),
        "without the n-step loss": full.with_settings({"agent.n_step_weight": 0.0}),
        "dqn": rl.preset("dqn", "Acrobot-v1", settings=same | exploring),
    }
    return compare(arms, (3e-4, 1e-3, 3e-3), first_seed=100)


def sac() -> Arms:
    shared = {"steps": 40_000, "agent.temperature": 0.05, "evaluation.final_episodes": 32}
    shared |= {"loop.num_envs": 4}
    support = {"agent.min_return": -10.0, "agent.max_return": 110.0}
    variants = {
        "sac": ("sac", {}),
        "munchausen": ("munchausen_sac", {"agent.munchausen_floor": -1.0}),
        "categorical": ("sac_categorical", support),
        "prioritized": ("sac", {"memory.prioritized": True}),
        "5-step": ("sac", {"memory.n_step": 5}),
    }
    arms = {
        label: bare.experiment(agent, "playground/CartpoleSwingup", shared | settings)
        for label, (agent, settings) in variants.items()
    }
    return compare(arms, (1e-3, 3e-3), first_seed=100)


def curiosity() -> Arms:
    curious = rl.preset("dqn", "DeepSea-bsuite", settings={"env.size": 14}, curiosity=True)
    arms = {"dqn + curiosity": curious, "dqn": curious.replace(curiosity=None)}
    return compare(arms, (1e-3, 3e-3), first_seed=100)  # The size was chosen on seeds from 0.


def cliffwalk() -> Arms:
    from benchmarks.effects import blind_cliffwalk

    return blind_cliffwalk.compare()


def transfer() -> Arms:
    from benchmarks.effects import reward_change

    return reward_change.compare()


# Each effect with its plot's title, and any other options of the plot.
EFFECTS = {
    "munchausen": (
        munchausen,
        "SpaceInvaders-MinAtar, with sticky actions",
        {"labels": ("Environment steps", "Return in training")},
    ),
    "cliffwalk": (
        cliffwalk,
        "Blind Cliffwalk",
        {"labels": ("States", "Updates needed"), "log": True},
    ),
    "dqfd": (dqfd, "Acrobot, with ten imperfect demonstrations", {}),
    "sac": (sac, "CartpoleSwingup", {}),
    "curiosity": (curiosity, "DeepSea, size 14", {}),
    "transfer": (transfer, "Two goals, after their rewards change places", {}),
}


def write_docs() -> None:
    from benchmarks.figures import curves_figure, score_cell

    for name, found in published.load("effects").items():
        _, title, options = EFFECTS[name]
        image = f"images/effect-{name}.png"
        curves_figure({title: found["arms"]}, published.DOCS / image, **options)
        rows = [
            (
                *(label, score_cell(arm["final_returns"])),
                score_cell(np.mean(arm["returns"], axis=1).tolist()),
                *map(score_cell, arm.get("also", {}).values()),
            )
            for label, arm in found["arms"].items()
        ]
        header = ("Arm", "At the end", "Mean over the curve")
        header += tuple(next(iter(found["arms"].values())).get("also", {}))
        published.publish(
            "results.md", name, f"{published.table(header, rows)}\n\n![{title}]({image})"
        )


def main() -> None:
    parser = cli.parser(__doc__)
    parser.add_argument("--docs-only", action="store_true", help="train nothing")
    args = cli.parse_sections(parser, EFFECTS)
    prepare_jax(runs=8)
    for name in [] if args.docs_only else args.sections or EFFECTS:
        began, arms = time.process_time(), EFFECTS[name][0]()
        seconds = round(time.process_time() - began)
        published.record(
            "effects", name, {"arms": arms, "cpu_seconds": seconds, "machine": published.machine()}
        )
    write_docs()


if __name__ == "__main__":
    main()
