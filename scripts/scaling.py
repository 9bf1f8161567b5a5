"""Measure time, memory, disk and traffic on copies of a corpus, and print a Markdown table.

    python -m scripts.scaling TRAIN --copies 1 3 10 --plot scaling.png -- --max-memory 3G

Whatever follows -- goes to fastfa train. A copy is a folder of links, under new speaker names.
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

import fastfa
from fastfa.evaluation.plots import new_figure, save_figure
from scripts.timing import take_turns


def link_copies(source: Path, target: Path, copies: int) -> None:
    labels = fastfa.Corpus.read(source).labels
    target.mkdir()
    sexes = dict(zip(labels.speakers, labels.sexes, strict=True))
    for k in range(copies):
        for speaker in sexes:
            (target / f"{speaker}-{k}").symlink_to(source.resolve() / speaker)
    lines = [f"{name}-{k} {sex}\n" for k in range(copies) for name, sex in sexes.items() if sex]
    if lines:
        (target / "spk2gender").write_text("".join(lines))


def measure(command: list[str], scratch: Path) -> tuple[float, ...]:
    """Seconds, and the peak resident memory, peak disk and network traffic in GiB."""
    start, sent, disk = time.perf_counter(), psutil.net_io_counters().bytes_sent, 0
    process = subprocess.Popen(
        command, env=os.environ | {"TMPDIR": str(scratch)}, stdout=sys.stderr
    )
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        with suppress(OSError):
            disk = max(disk, sum(path.stat().st_size for path in scratch.rglob("*.chunk")))
        time.sleep(0.2)
    if ended[1]:
        sys.exit("training failed")
    sizes = 1024 * ended[2].ru_maxrss, disk, psutil.net_io_counters().bytes_sent - sent
    return time.perf_counter() - start, *(size / 2**30 for size in sizes)


def train(options: argparse.Namespace, copies: int, workers: int) -> tuple[float, ...]:
    """Measure one training. Its workers are new, so it includes their imports."""
    with ExitStack() as stack:
        folder, settings = Path(stack.enter_context(TemporaryDirectory())), options.settings
        link_copies(options.train, folder / "train", copies)
        (folder / "scratch").mkdir()
        if workers:
            from distributed import LocalCluster

            cluster = LocalCluster(n_workers=workers, threads_per_worker=1, dashboard_address=None)
            settings = [*settings, "--scheduler", stack.enter_context(cluster).scheduler_address]
        words = ["train", str(folder / "train"), "-o", str(folder / "model.npz"), "--quiet"]
        return measure([sys.executable, "-m", "fastfa", *words, *settings], folder / "scratch")


def plot(path: Path, copies: list[int], rows: list[tuple[float, ...]]) -> None:
    figure, titles = new_figure(8, 3.2), ("Seconds", "Peak memory (G)")
    for k, (axes, title) in enumerate(zip(figure.subplots(1, 2), titles, strict=True)):
        values = [row[k] for row in rows]
        axes.plot(copies, values, "o-")
        axes.set(xlabel="Copies of the corpus", title=title, xticks=copies)
        axes.set_ylim(0, 1.15 * max(values))
        axes.grid(alpha=0.3)
    save_figure(figure, path)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("train", type=Path)
    parser.add_argument("--copies", type=int, nargs="+", default=[1])
    parser.add_argument(
        "--workers", type=int, nargs="+", default=[0], help="one-thread Dask workers; 0 is local"
    )
    parser.add_argument("--repeats", type=int, default=1, help="runs in turn; the fastest counts")
    parser.add_argument("--plot", type=Path, help="of the first number of workers")
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    options = parser.parse_args(words[:split], argparse.Namespace(settings=words[split + 1 :]))
    cases = list(product(options.copies, options.workers))
    results = take_turns([partial(train, options, *case) for case in cases], options.repeats)
    fastest = [min(runs) for runs in results]
    print("| Copies | Workers | Seconds | Peak memory, G | Peak disk, G | Traffic, G | All runs |")
    print("| --: " * 7 + "|")
    for case, best, runs in zip(cases, fastest, results, strict=True):
        cells = [*map(str, case), *(f"{value:.3g}" for value in best)]
        cells.append(", ".join(f"{seconds:.1f}" for seconds, *_ in runs))
        print(f"| {' | '.join(cells)} |")
    if options.plot:
        plot(options.plot, options.copies, fastest[:: len(options.workers)])


if __name__ == "__main__":
    main()
