"""The cores and memory that this process may use, container limits included."""

import gc
import math
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import psutil

from fastfa.errors import FastfaError

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def _cgroup_values(controller: str, name: str) -> list[list[int]]:
    """The numbers in a control file of our group and of each group above it."""
    if not _MEMBERSHIP.exists():
        return []
    values = []
    for line in _MEMBERSHIP.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                file = _CGROUPS / controller / folder / name
                words = file.read_text().split() if os.access(file, os.R_OK) else []
                if words and words[0].isdigit():  # "max" and -1 mean no limit
                    values.append([int(word) for word in words])
    return values


@cache
def _core_quota() -> float:
    quotas = _cgroup_values("cpu", "cpu.cfs_quota_us")
    period = _cgroup_values("cpu", "cpu.cfs_period_us")
    pairs = _cgroup_values("", "cpu.max") + [quota + period[0] for quota in quotas]
    return min((quota / length for quota, length in pairs), default=math.inf)


def available_cores() -> int:
    """Cores allowed by the affinity mask and by any CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, _core_quota()))


def resident_memory() -> int:
    """Bytes that this process holds now."""
    return int(psutil.Process().memory_info().rss)


def available_memory() -> int:
    """Bytes that this process could hold, on this machine and in its container."""
    limits = _cgroup_values("", "memory.max") + _cgroup_values("memory", "memory.limit_in_bytes")
    free = psutil.virtual_memory().available + resident_memory()
    return int(min([free, *(limit for (limit,) in limits)]))


def disk_for_temporaries() -> str:
    """The temporary folder, or /var/tmp where the usual /tmp is in memory."""
    folder = tempfile.gettempdir()
    mounts = {x.mountpoint: x.fstype for x in psutil.disk_partitions(all=True)}
    in_memory = folder == "/tmp" and mounts.get(folder) == "tmpfs"
    return "/var/tmp" if in_memory and os.access("/var/tmp", os.W_OK) else folder


def parse_size(size: int | str) -> int:
    """Read a number of bytes such as ``3G`` or ``500M``. G is 2³⁰."""
    if isinstance(size, int) and size > 0:
        return size
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(?:([KMGT])(?:I?B)?|B)?", str(size).strip().upper())
    if not match or not float(match[1]):
        raise FastfaError(f"cannot read the size {size!r}: write it like 3G or 500M")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " "))


def format_size(size: float) -> str:
    """Write a number of bytes as ``parse_size`` reads it, rounded up."""
    return f"{math.ceil(size / 2**30 * 10) / 10}G" if size >= 2**30 else f"{-(-size // 2**20):.0f}M"


@contextmanager
def paused_collector() -> Iterator[None]:
    """Hold off the garbage collector, which takes a fifth of the time of a large import."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
