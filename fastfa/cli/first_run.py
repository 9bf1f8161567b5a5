"""Shorten the first run after an install, by compiling the later kernels in other processes.

Numba compiles one kernel at a time in a process. While the command compiles those that find the
speech, others take some noise through the later stages, and leave their kernels in the cache.
"""

import subprocess
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from fastfa_kernels import before_compiling

_FIRST_KERNEL = "sounds.measure"  # that audio meets
_SLOWEST_KERNELS = {"frames": "front_end.analyse", "vectors": "ivector.solve_posteriors"}


@contextmanager
def compiling_ahead(options: Namespace) -> Iterator[None]:
    """Start those processes if the kernels turn out to be missing, and end them with the block."""

    def start_all() -> None:
        from fastfa.compute.machine import available_cores

        if min(available_cores(), getattr(options, "threads", None) or sys.maxsize) < 2:
            return
        for stage, kernel in _SLOWEST_KERNELS.items():
            with suppress(OSError):  # the command then compiles everything itself
                process = processes.enter_context(_start(stage))
                processes.callback(process.kill)
                before_compiling[kernel] = process.wait

    with ExitStack() as processes:
        if not getattr(options, "max_memory", None):  # which has no room for them
            before_compiling[_FIRST_KERNEL] = start_all
        yield


def _start(stage: str) -> "subprocess.Popen[bytes]":
    command, nowhere = [sys.executable, "-P", "-m", __name__, stage], subprocess.DEVNULL
    return subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere)


def compile_stage(stage: str) -> None:
    """Run a stage of the starter model on noise, so that its kernels are compiled."""
    import numpy as np

    from fastfa.features.sound import Sound
    from fastfa.features.voicing import BANDS
    from fastfa.loading import load
    from fastfa_kernels.voicing import COLUMNS

    with load("starter").engine(threads=1) as engine:
        extractor, rng = engine.first.extractor, np.random.default_rng(0)
        if stage == "frames":
            voicing = np.zeros((40, BANDS + COLUMNS), np.float32)
            noise = Sound(rng.standard_normal(16000, np.float32), 16000, 1.0, voicing)
            extractor.front_end.for_speech().analyse([noise])
        elif extractor.ubm is not None:
            frames = rng.standard_normal((1, 100, extractor.front_end.dim), np.float32)
            extractor.embeddings["vectors"].transform(extractor.ubm.stats(frames))


if __name__ == "__main__":
    import gc

    gc.disable()  # compiling makes many objects, and this process is short
    compile_stage(sys.argv[1])
