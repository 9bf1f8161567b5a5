"""DET curves, score distributions, Tippett plots, Bayes error plots and timelines.

They need the extra ``plot``.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, ndtri

from fastfa.base import Array, as_array, as_targets
from fastfa.errors import FastfaError
from fastfa.evaluation.metrics import Roc
from fastfa.files import PathLike, check_writable, write_whole
from fastfa.io.lists.rttm import Turn, by_recording
from fastfa.printable import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Systems = ArrayLike | Mapping[str, ArrayLike]
_PERCENTS = (0.001, 0.01, 0.1, 0.5, 2, 5, 10, 20, 40, 60, 80, 95)  # DCF10's minimum is near 0.01
_KINDS = (("target", "C0"), ("non-target", "C1"))
_RATIO_AXIS = "Score, or likelihood ratio (natural log)"
_STYLES = ("-", "--", ":", "-.")
_MOST_TIMELINES = 20
_FORMATS = ("png", "pdf", "svg", "jpg", "jpeg", "eps")


def new_figure(width: float = 5.5, height: float = 5.0) -> "Figure":
    """Make a matplotlib figure that needs no display. Its sizes are in inches."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise FastfaError("plots need matplotlib: install fastfa with the extra [plot]") from None
    return Figure((width, height), layout="constrained")


def save_figure(figure: "Figure", path: PathLike) -> None:
    """Write a figure as .png, .pdf, .svg, .jpg or .eps, as the path's suffix says."""
    suffix = _format_of(path)
    with write_whole(path) as file:
        figure.savefig(file, format=suffix, dpi=130)


def _format_of(path: PathLike) -> str:
    if (suffix := Path(path).suffix[1:].lower()) not in _FORMATS:
        raise FastfaError(f"{path}: a plot's name must end in one of .{', .'.join(_FORMATS)}")
    return suffix


def check_plot_output(path: PathLike) -> None:
    """Fail now, rather than after long work, if a plot cannot be drawn or written."""
    _format_of(path)
    check_writable(path)
    new_figure()


def _systems(scores: Systems, is_target: ArrayLike) -> Iterator[tuple[str, str, Array, Array]]:
    """Each system's name, colour, scores and labels."""
    named = scores if isinstance(scores, Mapping) else {"": scores}
    for k, (name, values) in enumerate(named.items()):
        array = as_array(values, "scores", "N", finite=False)
        if not (finite := np.isfinite(array)).all():  # drawn just beyond the other scores
            array = array.clip(array[finite].min(initial=0) - 1, array[finite].max(initial=0) + 1)
        yield name, f"C{k}", array, as_targets(is_target, len(array))


def _kinds(scores: Systems, is_target: ArrayLike) -> Iterator[tuple[str, str, str, Array]]:
    """The name, colour, line style and scores of each system's targets, and of its non-targets."""
    for style, (name, _, values, labels) in zip(cycle(_STYLES), _systems(scores, is_target)):
        for (kind, colour), rows in zip(_KINDS, (labels, ~labels), strict=True):
            yield f"{name} {kind}", colour, style, values[rows]


def _label(axes: "Axes", entries: list[tuple[Any, str]], title: str, x: str, y: str) -> "Axes":
    axes.set(title=title, xlabel=x, ylabel=y)
    axes.grid(alpha=0.3)
    handles, texts = zip(*entries, strict=True)
    for text in axes.legend(
        handles, [printable(x.strip()) for x in texts], fontsize="small"
    ).get_texts():
        text.set_parse_math(False)  # a system's name is text, never a formula
    return axes


def plot_det(scores: Systems, is_target: ArrayLike, axes: "Axes | None" = None) -> "Axes":
    """Plot misses against false alarms on normal-deviate scales, with each EER marked.

    ``scores`` are one system's (N,), or a mapping from names to those of several. It draws on
    ``axes``, or else on a new figure, and returns the axes.
    """
    axes, entries = axes or new_figure().subplots(), []
    for name, colour, values, labels in _systems(scores, is_target):
        roc = Roc.of(values, labels)
        misses, false_alarms = (ndtri(rate.clip(1e-7, 1 - 1e-7)) for rate in roc.rates())
        (line,) = axes.plot(false_alarms, misses, color=colour)
        equal_rate = ndtri(max(roc.eer(), 1e-7))
        axes.plot(equal_rate, equal_rate, "o", color=colour, markersize=4)
        entries.append((line, f"{name} EER {roc.eer():.2%}"))
    ticks, texts = ndtri(np.array(_PERCENTS) / 100), [f"{x:g}" for x in _PERCENTS]
    axes.set_xticks(ticks, texts)
    axes.set_yticks(ticks, texts)
    axes.set(xlim=(ticks[0], ticks[-3]), ylim=(ticks[2], ticks[-1]))
    axes.tick_params(labelsize="small")
    return _label(axes, entries, "DET curve", "False alarms (%)", "Misses (%)")


def plot_distributions(scores: Systems, is_target: ArrayLike, axes: "Axes | None" = None) -> "Axes":
    """Plot histograms of target and non-target scores. The arguments are those of ``plot_det``."""
    axes, entries = axes or new_figure().subplots(), []
    for name, colour, style, values in _kinds(scores, is_target):
        density, edges = np.histogram(values, 60, density=True)
        steps = axes.stairs(density, edges, color=colour, linestyle=style)
        entries.append((steps, name))
    return _label(axes, entries, "Score distributions", _RATIO_AXIS, "Density")


def plot_tippett(scores: Systems, is_target: ArrayLike, axes: "Axes | None" = None) -> "Axes":
    """Plot the share of each kind of trial above each ratio. The arguments are ``plot_det``'s."""
    axes, entries = axes or new_figure().subplots(), []
    shares = np.linspace(0, 1, 1001)
    for name, colour, style, values in _kinds(scores, is_target):
        (line,) = axes.plot(np.quantile(values, shares), 1 - shares, color=colour, linestyle=style)
        entries.append((line, name))
    axes.axvline(0, color="grey", linewidth=0.8)
    return _label(axes, entries, "Tippett plot", _RATIO_AXIS, "Share at or above")


def plot_bayes_error(scores: Systems, is_target: ArrayLike, axes: "Axes | None" = None) -> "Axes":
    """Plot the actual and the minimum cost against the prior. The arguments are ``plot_det``'s."""
    axes, entries = axes or new_figure().subplots(), []
    log_odds = np.linspace(-7, 7, 281)
    weights = np.stack([expit(log_odds), expit(-log_odds)]) / expit(-np.abs(log_odds))
    for name, colour, values, labels in _systems(scores, is_target):
        misses, rejections = (
            np.searchsorted(np.sort(values[rows]), -log_odds) / rows.sum()
            for rows in (labels, ~labels)
        )
        actual = weights[0] * misses + weights[1] * (1 - rejections)
        least = (np.column_stack(Roc.of(values, labels).hull().rates()) @ weights).min(axis=0)
        for costs, kind, style in ((actual, "actual", "-"), (least, "minimum", "--")):
            (line,) = axes.plot(log_odds, costs, color=colour, linestyle=style)
            entries.append((line, f"{name} {kind}"))
    axes.axhline(1, color="grey", linewidth=0.8)
    axes.set_ylim(0, 1.3)
    return _label(axes, entries, "Bayes error", "Prior odds (natural log)", "Normalised cost")


def plot_report(scores: Systems, is_target: ArrayLike) -> "Figure":
    """Draw all four plots of some scores, given as for ``plot_det``, and return the figure."""
    figure = new_figure(11, 9)
    plots = plot_det, plot_distributions, plot_tippett, plot_bayes_error
    for plot, axes in zip(plots, figure.subplots(2, 2).flat, strict=True):
        plot(scores, is_target, axes)
    return figure


def plot_timeline(turns: Iterable[Turn] | PathLike) -> "Figure":
    """Draw who spoke when, from what ``diarise`` gave or an RTTM file, and return the figure.

    It has a row for each speaker, and a panel for each of up to 20 recordings.
    """
    recordings = by_recording(turns)
    if not 0 < len(recordings) <= _MOST_TIMELINES:
        raise FastfaError(
            f"a timeline shows 1 to {_MOST_TIMELINES} recordings, not {len(recordings)}"
        )
    speakers = [list(dict.fromkeys(turn.speaker for turn in x)) for x in recordings.values()]
    heights = [0.9 + 0.3 * len(names) for names in speakers]
    figure = new_figure(9, sum(heights))
    panels = figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    for axes, names, (recording, own) in zip(panels, speakers, recordings.items(), strict=True):
        for row, name in enumerate(names):
            spans = [(x.start, x.end - x.start) for x in own if x.speaker == name]
            axes.broken_barh(spans, (row - 0.35, 0.7), color=f"C{row}", linewidth=0)
        axes.set_yticks(range(len(names)), list(map(printable, names)), parse_math=False)
        axes.set_title(printable(recording), parse_math=False)
        axes.set(xlabel="Seconds", xlim=(0, None), ylim=(len(names) - 0.4, -0.6))
        axes.grid(axis="x", alpha=0.3)
    return figure
