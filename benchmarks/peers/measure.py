"""What the peers' scripts share: their arguments, the clock and the line they print last."""

import argparse
import functools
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


def solving_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("task")
    parser.add_argument("agent")
    parser.add_argument("--score", type=float, required=True, help="at which a seed may stop")
    parser.add_argument("--episodes", type=positive, required=True, help="of an evaluation")
    parser.add_argument("--seeds", type=int, nargs="+", required=True)
    return parser


def published(source: str, task: str) -> dict[str, dict[str, Any]]:
    """Return the settings that a peer publishes for a task, by agent."""
    text = Path(__file__).with_name("published.toml").read_text()
    return tomllib.loads(text)[source].get(task, {})


def print_evaluation(seed: Any, mean_return: Any) -> None:
    """In one write, as several threads or processes share the output."""
    os.write(sys.stdout.fileno(), f"{int(seed)},{float(mean_return)}\n".encode())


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


def share_cores(seeds: int) -> None:
    """Set the CPU up as purejaxrl does for itself. Call it before JAX's first operation."""
    import jax  # Not at the top: it would count towards Stable-Baselines3's memory.

    jax.config.update("jax_num_cpu_devices", math.gcd(seeds, len(usable_cores())))
    flags = os.environ.get("XLA_FLAGS", "")
    os.environ["XLA_FLAGS"] = f"{flags} --xla_cpu_multi_thread_eigen=false".strip()


def over_seeds(function: Callable, seeds: int, *, split: bool, shared: int = 0) -> Callable:
    """Map `function` over seeds, and over devices too. Its first `shared` arguments are common."""
    import jax

    def mapped(*arguments: Any) -> Any:
        one, rows = functools.partial(function, *arguments[:shared]), arguments[shared:]
        if seeds > 1:
            return jax.vmap(one)(*rows)
        result = one(*jax.tree.map(lambda x: x[0], rows))  # A batch axis of one hinders XLA.
        return jax.tree.map(lambda x: jax.numpy.asarray(x)[None], result)

    def sharded(*arguments: Any) -> Any:
        mesh = jax.sharding.Mesh(jax.devices()[: math.gcd(seeds, jax.device_count())], ("seeds",))
        common, rows = jax.sharding.PartitionSpec(), jax.sharding.PartitionSpec("seeds")
        specs = tuple(common if index < shared else rows for index in range(len(arguments)))
        spread = jax.shard_map(mapped, mesh=mesh, in_specs=specs, out_specs=rows, check_vma=False)
        return spread(*arguments)

    return sharded if split and seeds > 1 else mapped


def timed(function: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    result = function()
    return result, time.perf_counter() - start


def peak_bytes() -> int:
    """The peak memory in use on an accelerator, or else resident in this process."""
    jax = sys.modules.get("jax")
    if jax and jax.default_backend() != "cpu":
        return sum(device.memory_stats()["peak_bytes_in_use"] for device in jax.local_devices())
    # On Linux ru_maxrss starts from the parent's peak, which would hide a smaller one here.
    status = Path("/proc/self/status")
    if status.exists():
        for line in status.read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def report(
    package: str,
    rates: Sequence[float],
    *,
    compile_seconds: float | None,
    peak: int | None,
    **more: Any,
) -> None:
    result = {"compile_seconds": compile_seconds, "peak_bytes": peak, "version": version(package)}
    print(json.dumps(rate_figures(rates) | result | more))


def rate_figures(rates: Sequence[float]) -> dict[str, Any]:
    return {"steps_per_second": statistics.median(rates), "rates": [round(r, 1) for r in rates]}
