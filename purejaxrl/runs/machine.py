"""What this process may use of its machine, under containers and Slurm. It does not start JAX."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_GROUPS, _OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_DEVICES = Path("/dev")


def available_cores() -> int:
    """Count the cores that this process may use, under its affinity and its container's quota."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    quotas = _limits("", "cpu.max"), _limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([cores, *(math.ceil(quota / period) for each in quotas for quota, period in each)])


def free_memory(*others: psutil.Process) -> int:
    """Return the bytes that this process, and `others` under the same limits, could still take."""
    groups = *_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")
    limits = [limit for (limit,) in groups]
    # Slurm may enforce its limit without a control group. It counts in MiB, and 0 is no limit.
    per_cpu = _variable("SLURM_MEM_PER_CPU") * _variable("SLURM_CPUS_ON_NODE")
    if granted := _variable("SLURM_MEM_PER_NODE") or per_cpu:
        limits.append(granted * 2**20)
    used = sum(process.memory_info().rss for process in (psutil.Process(), *others))
    return max(0, min([psutil.virtual_memory().available, *(limit - used for limit in limits)]))


def own_gpu(rank: int) -> list[int] | None:
    """Choose one of the GPUs that it can see for a host's `rank`-th process, if there are any."""
    if "JAX_LOCAL_DEVICE_IDS" in os.environ:
        return None
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        count = len(list(_DEVICES.glob("nvidia[0-9]*")))
    else:
        count = sum(1 for name in visible.split(",") if name.strip())
    return [rank % count] if count else None


def _variable(name: str) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else 0


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """Yield the numbers in `files` for our control group and each above it, where it has a limit.

    Version 1 has a tree for each controller. Version 2 has one, whose controller is "".
    """
    own = Path()
    with contextlib.suppress(OSError):
        for line in _OWN_GROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                own = Path(path.lstrip("/"))
    for group in (own, *own.parents):
        try:
            texts = [(_GROUPS / controller / group / name).read_text() for name in files]
            numbers = list(map(int, " ".join(texts).split()))
        except (OSError, ValueError):  # No such group, or the limit is "max".
            continue
        if min(numbers, default=0) > 0:
            yield numbers
