"""The figures of loop.py as Markdown. A row whose figures were not measured is left out."""

import contextlib
import itertools
import tomllib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from benchmarks import published

# The seeds of each. A wide SAC trains one at a time on a core, so more would only take longer.
WORKLOADS = {"dqn-10k": 16, "dqn-100k": 16, "sac": 16, "sac-256": 2, "ppo": 16}
CONV_WORKLOADS = ("dqn-breakout", "ppo-breakout")
CAPACITIES = (10_000, 1_000_000)
MEMORY_CAPACITIES = (10_000, 16_000_000)
MEMORY_SEEDS = 2  # Few enough that all are in memory at once.
SEED_WORKLOADS, SEED_COUNTS = ("dqn-100k", "sac", "ppo"), (1, 16, 256, 4096)
BREAKOUT_SEEDS = 64
BREAKOUT = {
    "dqn-breakout": {"steps": 1_000_000, "memory.capacity": 100_000},
    "ppo-breakout": {"steps": 1_000_000},
}
MEMORIES = {
    "uniform": {},
    "prioritized": {"memory.prioritized": True},
    "3-step": {"memory.n_step": 3},
    "sequences": {"agent.recurrent": True, "agent.carry_size": 16, "memory.batch_size": 8},
}
_CARTPOLE_ROW_BYTES = 4 * (2 * 4 + 4)  # Two observations, the action, the reward and two flags.
_PARTS = {"first_state": "set-up", "advance": "training", "report": "evaluation"}
Figures = dict[str, Any]
Table = tuple[str, Callable[[Any], Sequence[Any]], Iterable[Any]]  # Header, row from item, items.


def flops_per_step(name: str) -> float:
    """Count the matrix products that the algorithm needs. A backward pass is two forward ones."""
    work = tomllib.loads((published.HERE / "workloads" / f"{name}.toml").read_text())
    agent, loop = work["agent"], work["loop"]
    sizes = [4, *agent["network"]["hidden_sizes"], 2]
    forward = 2 * sum(a * b for a, b in itertools.pairwise(sizes))
    if agent["name"] == "ppo":
        return forward * (2 + 2 * 3 * agent["epochs"])
    learning = 1 - loop["warmup_steps"] / work["steps"]
    replayed = work["memory"]["batch_size"] * loop["updates"] / loop["num_envs"]
    return forward * learning * (1 + replayed * {"dqn": 4, "sac": 16}[agent["name"]])


def render() -> str:
    """Return a section for each back end, whose tables hold every version of jax."""
    backends: dict[str, dict[str, Figures]] = {}
    for file in sorted((published.HERE / "results").glob("speed-*.json"), reverse=True):
        _, backend, _, version = file.stem.split("-")
        backends.setdefault(backend, {})[version] = published.load(file.stem)
    return "\n\n".join(_section(*each) for each in backends.items())


def _section(backend: str, versions: dict[str, Figures]) -> str:
    machines = [
        f"- {f['machine']['description']}. Matrix rate: {f['machine']['flops'] / 1e9:,.0f} GFLOP/s."
        for f in versions.values()
    ]
    parts, tables = [f"### {backend.upper()}", "\n".join(machines)], map(_tables, versions.values())
    for alike in zip(*tables, strict=True):
        header, _, items = alike[0]
        rows = []
        for item, (version, table) in itertools.product(items, zip(versions, alike, strict=True)):
            with contextlib.suppress(KeyError):
                first, *others = table[1](item)
                rows.append([first, version, *others])
        first, *others = header.split("|")
        parts.append(published.table([first, "jax", *others], rows) if rows else "")
    return "\n\n".join(filter(None, parts))


def _tables(f: Figures) -> list[Table]:
    def rate(key: str) -> str:
        return f"{f[key]['steps_per_second']:,.0f}"

    def ratio(key: str, other: str) -> str:
        return f"{f[key]['steps_per_second'] / f[other]['steps_per_second']:.2f}×"

    def against(key: str, other: str) -> str:
        return f"{rate(other)} ({ratio(key, other)})" if other in f else "not run"

    def headline(w: str) -> list[str]:
        ours = f"{w}/workers"
        share = f[ours]["steps_per_second"] * flops_per_step(w) / f["machine"]["flops"]
        theirs = [against(ours, f"{w}/rejax-{way}") for way in ("split", "processes")]
        return [f"`{w}`", rate(f"{w}/ours"), rate(ours), *theirs, f"{share:.0%}"]

    def others(w: str) -> list[str]:
        pairs = [(f"{w}/workers", f"{w}/{peer}") for peer in ("sb3", "sbx")]
        cells = [ratio(*pair) if pair[1] in f else "" for pair in pairs]
        return [f"`{w}`", *cells, ratio(f"{w}/ours-1", f"{w}/rejax-1")]

    def pair(row: tuple[str, str, str]) -> list[str]:
        work, peer, label = row
        ours, theirs = f"{work}/ours", f"{work}/{peer}"
        return [f"`{work}`", label, rate(ours), rate(theirs), f"**{ratio(ours, theirs)}**"]

    def capacity(kind: str) -> list[str]:
        keys = [[f"capacity/{kind}/{d}/{size}" for size in CAPACITIES] for d in ("train", "run")]
        return [kind, *(ratio(*both) for both in keys)]

    def many_seeds(row: tuple[str, int]) -> list[Any]:
        ours, theirs, run = (f"{row[0]}/{side}-{row[1]}" for side in ("train", "rejax", "program"))
        compiling = " / ".join(f"{f[k]['compile_seconds']:.0f}" for k in (ours, theirs) if k in f)
        run = rate(run) if run in f else ""
        return [f"`{row[0]}`", f"{row[1]:,}", rate(ours), against(ours, theirs), run, compiling]

    def breakout(w: str) -> list[str]:
        return [f"`{w}`", f"{BREAKOUT[w]['steps'] / f[f'{w}/million']['steps_per_second']:.2f}"]

    pairs = [(w, "flax", "`flax.linen.Conv`") for w in CONV_WORKLOADS]
    pairs.append(("prioritized", "flashbax", "flashbax"))
    return [
        (
            "Steps/s (our ratio)|`rl.run`|Workers|rejax, a device a core|rejax, a process a core|"
            "Share of matrix rate",
            headline,
            WORKLOADS,
        ),
        ("Our ratio|Stable-Baselines3|SBX|rejax, one seed each", others, WORKLOADS),
        ("16 seeds|Against|Ours, a second|Theirs|Ratio", pair, pairs),
        ("Cost of a step, capacity 1,000,000 over 10,000|`train`|`run`", capacity, MEMORIES),
        (
            "Work|Seeds|Steps/s|rejax (our ratio)|`run`'s program|Compile s, ours / rejax",
            many_seeds,
            itertools.product(SEED_WORKLOADS, SEED_COUNTS),
        ),
        (f"A million steps, {BREAKOUT_SEEDS} seeds|Seconds an agent", breakout, BREAKOUT),
        ("Also|Measured", lambda row: row(f), (_memory, _repeat, _compilation)),
    ]


def _memory(f: Figures) -> list[str]:
    small, large = (f[f"memory/{size}"]["peak_bytes"] for size in MEMORY_CAPACITIES)
    held = MEMORY_SEEDS * _CARTPOLE_ROW_BYTES * (MEMORY_CAPACITIES[1] - MEMORY_CAPACITIES[0])
    label = f"Peak memory over {held / 1e9:.2f} GB of buffers, checkpoints included"
    return [label, f"{(large - small) / held:.2f}× + {small / 1e9:.2f} GB"]


def _repeat(f: Figures) -> list[str]:
    cold, warm, again = (f["startup"][key] for key in ("cold", "warm", "compiled_again"))
    label = "To the first update, and again with another learning rate"
    return [label, f"{cold:.1f} s; {warm:.1f} s, {again} compilations"]


def _compilation(f: Figures) -> list[str]:
    found = f["compilation"]
    parts = [
        f"{label} {found['parts'][name]['seconds']:.1f} ({found['parts'][name]['kernels']})"
        for name, label in _PARTS.items()
    ]
    label = "Seconds to compile `dqn-10k`, each part alone (kernels)"
    return [label, ", ".join([f"tracing {found['tracing_seconds']:.1f}", *parts])]
