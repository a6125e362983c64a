"""What the peers' scripts share: their arguments, the clock and the line they print last."""

import argparse
import json
import math
import os
import resource
import statistics
import sys
import time
import tomllib
from collections.abc import Callable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

Workload = dict[str, Any]
WAITING = "Waiting for its turn."


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def read_workload(path: str) -> Workload:
    try:
        workload = tomllib.loads(Path(path).read_text())
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise argparse.ArgumentTypeError(f"cannot read {path}: {error}") from error
    if workload.get("agent", {}).get("name") not in ("ppo", "dqn", "sac"):
        raise argparse.ArgumentTypeError(f"agent.name in {path} must be ppo, dqn or sac")
    return workload


def make_parser(
    description: str | None, *, workload: bool = True, split: bool = False
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    if workload:
        parser.add_argument("workload", type=read_workload, help="a workload's TOML file")
    parser.add_argument("--seeds", type=positive, default=16, help="independent runs")
    parser.add_argument("--repeats", type=positive, default=3, help="timings to take a median of")
    parser.add_argument("--turns", action="store_true", help="wait for a line before each timing")
    if split:
        parser.add_argument(
            "--split", action="store_true", help="make one CPU device per core and shard the seeds"
        )
    return parser


def turns(args: argparse.Namespace) -> Iterator[int]:
    """Count the repeats. Sides that take turns meet the same changes in the machine's speed."""
    for repeat in range(args.repeats):
        if args.turns:
            print(WAITING, flush=True)
            input()
        yield repeat


def kernels(compiled: Any) -> int:
    """Count the fused kernels of a program: on a CPU, XLA compiles each one separately."""
    return compiled.as_text().count(" fusion(")


def usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def over_seeds(function: Callable, seeds: int, *, split: bool) -> Callable:
    """Map `function` over seeds. To split them, call this before JAX's first operation."""
    import jax  # Not at the top: it would count towards Stable-Baselines3's memory.

    if not split:
        return jax.vmap(function)
    jax.config.update("jax_num_cpu_devices", math.gcd(seeds, len(usable_cores())))
    devices = jax.devices()[: math.gcd(seeds, jax.device_count())]
    mesh = jax.sharding.Mesh(devices, ("seeds",))
    spec = jax.sharding.PartitionSpec("seeds")
    return jax.shard_map(
        jax.vmap(function), mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False
    )


def timed(function: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    result = function()
    return result, time.perf_counter() - start


def peak_bytes() -> int:
    """The peak resident memory of this process."""
    # On Linux ru_maxrss starts from the parent's peak, which would hide a smaller one here.
    status = Path("/proc/self/status")
    if status.exists():
        for line in status.read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def report(
    package: str, rates: Sequence[float], *, compile_seconds: float | None, peak: int, **more: Any
) -> None:
    result = {"compile_seconds": compile_seconds, "peak_bytes": peak, "version": version(package)}
    print(json.dumps(rate_figures(rates) | result | more))


def rate_figures(rates: Sequence[float]) -> dict[str, Any]:
    return {"steps_per_second": statistics.median(rates), "rates": [round(r, 1) for r in rates]}
