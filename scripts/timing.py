"""Time pieces of work side by side, on a machine whose speed drifts."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from fastfa.compute.threads import thread_count

Work = Callable[[], object]
Result = TypeVar("Result")


class Timing(NamedTuple):
    seconds: float
    cpu: float  # seconds on all threads, those of child processes included

    @property
    def serial(self) -> float:
        """The seconds spent on one thread, if the rest was spent on all of them."""
        return max(0, thread_count() * self.seconds - self.cpu) / max(1, thread_count() - 1)

    def __str__(self) -> str:
        return f"{self.seconds:.3g} s, {self.serial / self.cpu:.0%} serial"


def timed(work: Work) -> Timing:
    start, cpu = time.perf_counter(), sum(os.times()[:4])
    work()
    return Timing(time.perf_counter() - start, sum(os.times()[:4]) - cpu)


def take_turns(works: Sequence[Callable[[], Result]], repeats: int) -> list[list[Result]]:
    """Each work's results. They take turns, so that a slow spell falls on all alike."""
    rounds = [[work() for work in works] for _ in range(repeats)]
    return [list(results) for results in zip(*rounds, strict=True)]


def in_turn(*works: Work, repeats: int) -> list[Timing]:
    """The fastest run of each."""
    return [min(runs) for runs in take_turns([partial(timed, work) for work in works], repeats)]


def command(*words: object) -> Work:
    """A fastfa command in a new process."""
    line = [sys.executable, "-m", "fastfa", *map(str, words), "--quiet"]
    return partial(subprocess.run, line, check=True, stdout=subprocess.DEVNULL)
