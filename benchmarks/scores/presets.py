"""Train the shipped presets on seeds not used in tuning, and write docs/results.md.

    python -m benchmarks.scores presets                    every row that has no result yet
    python -m benchmarks.scores presets dqn/CartPole-v1    the rows that match these patterns, anew

An interrupted row goes on from its checkpoint under runs/scores/.
"""

import fnmatch
import shutil
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import purejaxrl as rl
from benchmarks import cli, published

# Tuning uses the seeds from 1000 up, and trying things out those from 0.
FIRST_SEED = 100
SCRATCH = published.HERE.parent / "runs" / "scores"
ALL_FOUR = {"agent.munchausen": True, "memory.prioritized": True, "memory.n_step": 3}
# Rows beyond the presets themselves, with their settings.
EXTRA_ROWS = {
    "sac_categorical/Pendulum-v1+all-extensions": ALL_FOUR,
    "ppo/jumanji/Snake-v1+no-mask": {},
}
GROUPS = {
    "suites": "Suites",
    "MinAtar": "MinAtar",
    "playground": "MuJoCo Playground",
    "bsuite": "Memory and exploration",
    "": "Classic control",
}


def row_names() -> list[str]:
    from purejaxrl.experiments.tuning import shipped_presets

    return [f"{agent}/{section}" for agent, section in shipped_presets()] + list(EXTRA_ROWS)


def group_of(row: str) -> str:
    env = row.partition("/")[2].partition("+")[0]
    if env.startswith("playground/"):
        return "playground"
    return "suites" if "/" in env else next(suffix for suffix in GROUPS if env.endswith(suffix))


def without_mask(name: str) -> rl.Env:
    """Return a jumanji task that does not tell which actions are legal."""
    import jumanji.wrappers

    class NoMask(jumanji.wrappers.Wrapper):
        def reset(self, key):
            return self.hidden(*self._env.reset(key))

        def step(self, state, action):
            return self.hidden(*self._env.step(state, action))

        def hidden(self, state, timestep):
            seen = timestep.observation._asdict()
            del seen["action_mask"]
            return state, timestep.replace(observation=seen)

    return rl.make_env(NoMask(jumanji.make(name.removeprefix("jumanji/"))))


def experiment(row: str) -> rl.Experiment:
    from benchmarks.scores import demonstrations

    agent, section = row.split("/", 1)
    env, _, variant = section.partition("+")
    settings, demos = dict(EXTRA_ROWS.get(row, {})), None
    if variant == "rnd":
        settings["curiosity.kind"] = variant
    if env.endswith("-MinAtar"):
        settings["env.max_steps_in_episode"] = 2500 if env.startswith("Freeway") else 1000
    if env == "DeepSea-bsuite":
        settings["env.size"] = demonstrations.DEEP_SEA_SIZE if agent == "dqfd" else 14
    if agent == "dqfd":
        demos = demonstrations.cart_pole() if env == "CartPole-v1" else demonstrations.deep_sea()
    if variant == "no-mask":
        tuned = rl.preset(agent, env).settings()
        same = {key: x for key, x in tuned.items() if not key.startswith(("env.", "agent.name"))}
        return rl.preset(agent, without_mask(env), settings=same)
    recurrent, curious = variant == "recurrent", variant == "curiosity"
    return rl.preset(
        agent, env, settings=settings, recurrent=recurrent, curiosity=curious, demos=demos
    )


def published_seeds(row: str) -> int:
    found = published.load("scores").get(row)
    return len(found["final_returns"]) if found else 5 if group_of(row) == "MinAtar" else 8


def measure(row: str, seeds: int) -> dict[str, Any]:
    folder = SCRATCH / row.replace("/", "-")
    began, cpu_began = time.perf_counter(), time.process_time()
    resumed = (folder / "config.toml").exists()
    if resumed:
        result = rl.resume(folder)
    else:
        result = rl.run(experiment(row), seeds=seeds, seed=FIRST_SEED, out=folder)
    summary = result.summary
    parts = [summary[f"{part}_seconds"] for part in ("compile", "train", "evaluation")]
    figures = {
        "final_returns": summary["final_returns"],
        "steps": result.steps.tolist(),
        "returns": result.returns.astype(float).round(2).tolist(),
        "wall_seconds": round(sum(parts) if resumed else time.perf_counter() - began, 1),
        "cpu_seconds": None if resumed else round(time.process_time() - cpu_began, 1),
        "train_seconds": round(parts[1], 2),
        "evaluation_seconds": round(parts[2], 2),
        "machine": published.machine(),
        "first_seed": FIRST_SEED,
    }
    published.record("scores", row, figures)
    shutil.rmtree(folder)
    return figures


def write_docs() -> None:
    from benchmarks.figures import curves_figure, score_cell

    results = {row: published.load("scores").get(row) for row in row_names()}
    current = f"purejaxrl {version('purejaxrl')}"
    parts, left = [], dict(sorted(results.items(), key=lambda item: item[0].split("/")[::-1]))
    for suffix, title in GROUPS.items():
        rows = {row: left.pop(row) for row in list(left) if group_of(row) == suffix}
        cells, panels = [], {}
        for row, found in rows.items():
            agent, section = row.split("/", 1)
            env, _, variant = section.partition("+")
            label = f"{agent} + {variant}" if variant else agent
            if found is None:
                cells.append([env, label, "not measured", "", ""])
                continue
            panels.setdefault(env, {})[label] = found
            mark = "" if found["machine"].endswith(current) else " †"
            finals = found["final_returns"]
            cells.append(
                [env, label + mark, score_cell(finals), len(finals), f"{found['steps'][-1]:,}"]
            )
        header = "Environment", "Agent", "Return", "Seeds", "Steps"
        text = f"### {title}\n\n{published.table(header, cells, text_columns=2)}"
        if panels:
            image = Path("images") / f"scores-{suffix.lower() or 'classic'}.png"
            curves_figure(panels, published.DOCS / image)
            text += f"\n\n![Learning curves: {title}]({image.as_posix()})"
        parts.insert(0, text)
    published.publish("results.md", "scores", "\n\n".join(parts))


def main() -> None:
    parser = cli.parser(__doc__)
    parser.add_argument("rows", nargs="*", metavar="AGENT/ENV", help="* matches any text")
    parser.add_argument("--seeds", type=int, help="by default as many as the row has")
    parser.add_argument("--docs-only", action="store_true", help="train nothing")
    args = parser.parse_args()
    rl.use_cpu_cores()  # But no cache on disk, as the times include compilation.
    known = row_names()
    chosen = [] if args.rows else [row for row in known if row not in published.load("scores")]
    for pattern in args.rows:
        chosen += fnmatch.filter(known, pattern) or parser.error(f"no row matches {pattern!r}")
    for row in [] if args.docs_only else chosen:
        try:
            measure(row, args.seeds or published_seeds(row))
        except rl.UsageError as error:  # Such as an optional extra that is not installed.
            print(f"Skipping {row}: {error}")
    write_docs()


if __name__ == "__main__":
    main()
