"""Time Pendulum against RLtools, for that section of docs/performance.md.

    pip install -r benchmarks/peers/requirements-rltools.txt
    python -m benchmarks.speed pendulum

Run nothing else meanwhile.
"""

from benchmarks import cli, published
from benchmarks.speed.loop import ours, workload
from benchmarks.speed.processes import in_turns, script
from benchmarks.speed.tables import WORKLOADS

SEEDS = {"ppo-pendulum": 16, "sac": WORKLOADS["sac"], "sac-256": WORKLOADS["sac-256"]}


def main() -> None:
    cli.parser(__doc__).parse_args()
    rows = []
    for name, count in SEEDS.items():
        seeds = "--seeds", count
        theirs = script("peers/run_rltools.py", workload(name), *seeds)
        found = dict(in_turns({"ours": ours("workers", name, *seeds), "rltools": theirs}))
        published.record("pendulum", name, found | {"machine": published.machine()})
        rate, other = (found[side]["steps_per_second"] for side in ("ours", "rltools"))
        rows.append([f"`{name}`", f"{rate:,.0f}", f"{other:,.0f} ({rate / other:.2f}×)"])
    table = published.table(("Steps/s (our ratio)", "Workers", "RLtools"), rows)
    text = f"{table}\n\nMeasured on {published.machine()}."
    published.publish("performance.md", "pendulum", text)
    print(text)


if __name__ == "__main__":
    main()
