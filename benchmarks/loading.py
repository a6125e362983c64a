"""Time and peak memory to load the made-up table, and one ten times as large.

Every load runs in a fresh process. Both figures leave out what importing the library costs.

    python benchmarks/loading.py
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from made_up_table import write_table


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6


def load(path: Path) -> tuple[float, float, float]:
    """Return the wall seconds, the CPU seconds and the rise in peak memory."""
    from purejaxrl.data import read

    memory, wall, cpu = peak_megabytes(), time.perf_counter(), time.process_time()
    read(path)
    return time.perf_counter() - wall, time.process_time() - cpu, peak_megabytes() - memory


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trajectories", type=int, default=20_000, help="in the smaller table")
    parser.add_argument(
        "--formats", nargs="+", choices=["csv", "parquet"], default=["csv", "parquet"]
    )
    arguments = parser.parse_args()
    print("| Format | Trajectories | Rows | File MB | Seconds | CPU seconds | Peak MB |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for suffix in arguments.formats:
        for trajectories in (arguments.trajectories, 10 * arguments.trajectories):
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, f"table.{suffix}")
                rows = in_fresh_process(write_table, path, trajectories)
                wall, cpu, memory = in_fresh_process(load, path)
                print(
                    f"| {suffix} | {trajectories:,} | {rows:,} | {path.stat().st_size / 1e6:,.0f} "
                    f"| {wall:.1f} | {cpu:.1f} | {memory:,.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
