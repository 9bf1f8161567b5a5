"""Collect an experiment's results, and write them as JSON and Markdown."""

import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fastfa import evaluate
from fastfa.base import Array
from fastfa.evaluation import plots
from fastfa.experiments.task import Task
from fastfa.files import PathLike, check_writable, write_whole

log = logging.getLogger(__name__)

Row = dict[str, Any]
_OUTPUTS = ("results.json", "results.md", "duration.json", "*.png")
_SEXES = {"all": "All", "f": "Female", "m": "Male"}


class Report:
    """The files of one experiment, in ``folder``."""

    def __init__(self, task: Task, folder: PathLike, title: str) -> None:
        plots.new_figure()  # without matplotlib, fail now and not after the training
        self.folder, self.labels = Path(folder), task.trials.is_target
        self.folder.mkdir(parents=True, exist_ok=True)
        for pattern in _OUTPUTS:
            for path in self.folder.glob(pattern):
                check_writable(path)
        self.rows: list[Row] = []
        self._title, self._notes, self._sections = title, list[str](), list[str]()
        masks = {sex: (task.sexes[0] == sex) & (task.sexes[1] == sex) for sex in "fm"}
        self.masks: dict[str, Any] = {"all": slice(None)} | {
            sex: mask for sex, mask in masks.items() if len(set(self.labels[mask])) == 2
        }

    def note(self, text: str) -> None:
        """Record a departure from the paper."""
        log.info(text)
        self._notes.append(text)

    def size(self, what: str, paper: int, used: int, reason: str, asked: bool = False) -> None:
        """Record a size, if it is not the paper's."""
        if used != paper:
            verb = "lowered" if used < paper else "raised"
            why = "as asked" if asked else reason
            self.note(f"{what}: {verb} from the paper's {paper} to {used}, {why}.")

    def grouping(self, groups: int) -> None:
        """Record whether the sexes were pooled."""
        if groups == 1:
            self.note(
                "One system serves both sexes, where the paper has one for each: the sexes are "
                "unknown, or each alone has too few speakers. --by-sex trains them apart."
            )

    def measure(self, system: str, scores: Array, **settings: object) -> list[Row]:
        """A row of metrics for all the trials, and for each sex."""
        return [
            {"system": system, "sex": sex, **settings, **evaluate(scores[mask], self.labels[mask])}
            for sex, mask in self.masks.items()
        ]

    def table(self, title: str, systems: Mapping[str, list[Row]]) -> None:
        """Add a table in the papers' layout."""
        metrics = ("EER %", "minDCF08", "minDCF10")
        header = [f"{_SEXES[sex]} {metric}" for sex in self.masks for metric in metrics]
        lines = []
        for name, rows in systems.items():
            line = [name]
            for row in rows:
                line.append(f"{100 * row['eer']:.2f}")
                line += [f"{row[cost]:.3f}" for cost in ("min_dcf08", "min_dcf10")]
            lines.append(line)
        self.section(title, ["System", *header], lines)

    def section(self, title: str, header: Sequence[str], lines: Iterable[Sequence[str]]) -> None:
        """Add any table."""
        rows = [header, ["---", *["--:"] * (len(header) - 1)], *lines]
        self._sections.append(f"## {title}\n\n" + "".join(f"| {' | '.join(x)} |\n" for x in rows))

    def det(self, name: str, systems: Mapping[str, Array]) -> None:
        """Draw DET curves for all the trials and for each sex."""
        figure = plots.new_figure(5.2 * len(self.masks), 5.2)
        panels = figure.subplots(1, len(self.masks), squeeze=False)[0]
        for (sex, mask), axes in zip(self.masks.items(), panels, strict=True):
            plots.plot_det({k: x[mask] for k, x in systems.items()}, self.labels[mask], axes)
            axes.set_title(f"{_SEXES[sex]} trials")
        plots.save_figure(figure, self.folder / name)

    def write_json(self, name: str, rows: list[Row]) -> None:
        """Write rows to a file in the folder."""
        with write_whole(self.folder / name) as file:
            file.write(json.dumps(rows, indent=1).encode())

    def finish(self) -> str:
        """Write results.json and results.md, and return the Markdown."""
        notes = "".join(f"- {note}\n" for note in self._notes) or "None.\n"
        text = "\n".join(
            [f"# {self._title}\n", *self._sections, f"## Departures from the paper\n\n{notes}"]
        )
        self.write_json("results.json", self.rows)
        with write_whole(self.folder / "results.md") as file:
            file.write(text.encode())
        return text
