"""Run folders with made-up returns, written without training anything."""

import itertools
import json

import numpy as np
import tomli_w


def write_run(
    folder,
    finals,
    *,
    agent="dqn",
    env="CartPole-v1",
    tables=None,
    sweep=None,
    seed=0,
    diverged=None,
    finished=True,
    evaluations=4,
    noise=0.0,
):
    """Each run climbs from 0 to its entry of `finals`. `diverged` maps a run to its step."""
    sweep, diverged = sweep or {}, diverged or {}
    grid = list(itertools.product(*sweep.values()))
    seeds, steps = len(finals) // len(grid), 1000 * evaluations
    config = {"format": 1, "steps": steps, "seeds": seeds, "seed": seed}
    config |= {"agent": {"name": agent, "learning_rate": 0.001}, "env": {"id": env}}
    for name, table in ((tables or {}) | ({"sweep": sweep} if sweep else {})).items():
        config[name] = config.get(name, {}) | table
    folder.mkdir(parents=True)
    (folder / "config.toml").write_text(tomli_w.dumps(config), encoding="utf-8")

    generator = np.random.default_rng(0)
    lines = ["run,seed,step,train_return,eval_return,loss"]
    for step, run in itertools.product(range(1000, steps + 1, 1000), range(len(finals))):
        value = finals[run] * step / steps + noise * generator.normal()
        cells = ",," if step >= diverged.get(run, np.inf) else f"{value / 2},{value},0.5"
        lines.append(f"{run},{seed + run % seeds},{step},{cells}")
    (folder / "metrics.csv").write_text("\n".join(lines) + "\n")

    if finished:
        runs = [
            {
                "seed": seed + run % seeds,
                "settings": dict(zip(sweep, grid[run // seeds], strict=True)),
                "env_steps": steps,
                "diverged_at_step": diverged.get(run),
            }
            for run in range(len(finals))
        ]
        returns = [None if run in diverged else float(final) for run, final in enumerate(finals)]
        summary = {"format": 1, "agent": agent, "env": env, "env_steps": steps}
        summary |= {"final_returns": returns, "runs": runs}
        (folder / "summary.json").write_text(json.dumps(summary))
    return folder
