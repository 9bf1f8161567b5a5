"""Measure time, memory, disk and traffic on copies of a corpus, and print a Markdown table.

    python -m scripts.scaling TRAIN --copies 1 3 10 --plot scaling.png -- --max-memory 3G

Whatever follows -- goes to fastfa train. A copy is a folder of links, under new speaker names.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

import fastfa
from fastfa.evaluation.plots import new_figure, save_figure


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
        time.sleep(0.5)
    if ended[1]:
        sys.exit("training failed")
    sizes = 1024 * ended[2].ru_maxrss, disk, psutil.net_io_counters().bytes_sent - sent
    return time.perf_counter() - start, *(size / 2**30 for size in sizes)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("train", type=Path)
    parser.add_argument("--copies", type=int, nargs="+", default=[1])
    parser.add_argument("--workers", type=int, help="use this many one-thread Dask workers")
    parser.add_argument("--plot", type=Path)
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    options, settings, rows = parser.parse_args(words[:split]), words[split + 1 :], []
    print(
        "| Copies | Seconds | Peak memory, G | Peak disk, G | Traffic, G |\n" + "| --: " * 5 + "|"
    )
    for copies in options.copies:
        with ExitStack() as stack:
            folder, where = Path(stack.enter_context(tempfile.TemporaryDirectory())), []
            link_copies(options.train, folder / "train", copies)
            (folder / "scratch").mkdir()
            if options.workers:
                from distributed import LocalCluster

                cluster = LocalCluster(
                    n_workers=options.workers, threads_per_worker=1, dashboard_address=None
                )
                where = ["--scheduler", stack.enter_context(cluster).scheduler_address]
            train = ["train", str(folder / "train"), "-o", str(folder / "model.npz"), "--quiet"]
            rows.append(
                measure(
                    [sys.executable, "-m", "fastfa", *train, *where, *settings], folder / "scratch"
                )
            )
        print(
            f"| {copies} | {rows[-1][0]:.0f} | "
            + " | ".join(f"{x:.2f}" for x in rows[-1][1:])
            + " |",
            flush=True,
        )
    if options.plot:
        figure = new_figure(8, 3.2)
        for k, (axes, title) in enumerate(
            zip(figure.subplots(1, 2), ("Seconds", "Peak memory (G)"), strict=True)
        ):
            values = [row[k] for row in rows]
            axes.plot(options.copies, values, "o-")
            axes.set(
                xlabel="Copies of the corpus",
                title=title,
                xticks=options.copies,
                ylim=(0, 1.15 * max(values)),
            )
            axes.grid(alpha=0.3)
        save_figure(figure, options.plot)


if __name__ == "__main__":
    main()
