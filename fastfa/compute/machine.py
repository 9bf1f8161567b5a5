"""The cores and memory that this process may use, container limits included."""

import math
import os
import re
import tempfile
from functools import cache
from pathlib import Path

import psutil

from fastfa.errors import FastfaError

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK")
_MEMORY_FILES = {  # in versions 2 and 1: the limit, the usage, and the prefix in memory.stat
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def _cgroups(controller: str) -> list[Path]:
    """The folders of our control group and of those above it. Version 2's controller is ""."""
    if not _MEMBERSHIP.exists():
        return []
    folders = []
    for line in _MEMBERSHIP.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            folders += [_CGROUPS / controller / folder for folder in (own, *own.parents)]
    return folders


def _words(file: Path) -> list[str]:
    return file.read_text().split() if os.access(file, os.R_OK) else []


def _numbers(file: Path) -> list[int]:
    """The numbers in a control file. There are none if it is absent or says "max" or -1."""
    words = _words(file)
    return [int(word) for word in words] if words and words[0].isdigit() else []


@cache
def _core_quota() -> float:
    quotas = [_numbers(group / "cpu.max") for group in _cgroups("")]
    for group in _cgroups("cpu"):
        quotas.append(_numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us"))
    return min((quota[0] / quota[1] for quota in quotas if len(quota) == 2), default=math.inf)


def available_cores() -> int:
    """Cores allowed by the affinity mask, by any CPU quota, and by the environment."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    settings = (os.environ.get(name, "").partition(",")[0].strip() for name in _THREAD_VARIABLES)
    limits = [int(text) for text in settings if text.isdecimal() and int(text)]
    return math.ceil(min(cores or 1, _core_quota(), *limits))


def resident_memory() -> int:
    """Bytes that this process holds now."""
    return int(psutil.Process().memory_info().rss)


def _container_room(group: Path, limit_file: str, usage_file: str, prefix: str) -> float:
    """What a group's limit leaves to this process, after the others in it. Caches can be freed."""
    limit = _numbers(group / limit_file)
    if not limit:
        return math.inf
    words = _words(group / "memory.stat")
    statistics = dict(zip(words[::2], words[1::2], strict=True))
    caches = sum(int(statistics.get(prefix + x, 0)) for x in ("active_file", "inactive_file"))
    others = sum(_numbers(group / usage_file)) - caches - resident_memory()
    return limit[0] - max(others, 0)


def available_memory() -> int:
    """Bytes that this process could hold, on this machine and in its container."""
    rooms = [psutil.virtual_memory().available + resident_memory()]
    for controller, names in _MEMORY_FILES.items():
        rooms += [_container_room(group, *names) for group in _cgroups(controller)]
    return int(min(rooms))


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
    if size >= 2**30:
        return f"{math.ceil(size / 2**30 * 10) / 10}G"
    return f"{math.ceil(size / 2**20)}M"
