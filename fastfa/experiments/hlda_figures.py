"""Figures 1 to 3 of Shon et al., and one of duration mismatch."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from fastfa import Heteroscedasticity
from fastfa.evaluation.plots import new_figure, save_figure
from fastfa.experiments.report import Row


def variance_matrix(analysis: Heteroscedasticity, path: Path) -> None:
    """Figure 1. The scale is logarithmic, as the diagonal is far above the rest."""
    figure, sizes = new_figure(6.4, 5.2), np.abs(analysis.matrix)
    axes, least = figure.subplots(), max(np.quantile(sizes, 0.2), 1e-300)
    image = axes.imshow(sizes.clip(min=least), norm="log", interpolation="nearest")
    figure.colorbar(image, label="Magnitude")
    axes.set(title="Variance of the speakers' covariances", xlabel="Dimension", ylabel="Dimension")
    save_figure(figure, path)


def eigenvalues(analysis: Heteroscedasticity, path: Path) -> None:
    """Figure 2 beside what shuffled speakers give, and the estimate that chance does not raise."""
    figure, places = new_figure(11, 4.4), np.arange(1, len(analysis.eigenvalues) + 1)
    left, right = figure.subplots(1, 2)
    for name, values in (("Real", analysis.eigenvalues), ("Shuffled", analysis.shuffled)):
        p = np.searchsorted(np.cumsum(values), 0.9 * values.sum()) + 1
        left.plot(places, values, label=f"{name} speakers: 90 % at p = {p}")
    label = f"Real speakers: 90 % of what is above chance at p = {analysis.useful_dim()}"
    right.plot(places, analysis.unbiased, label=label)
    right.axhline(analysis.ceiling, color="C1", label="The most that shuffled speakers give")
    for axes, title in ((left, "Equation 5"), (right, "From pairs of different recordings")):
        axes.set(title=title, xlabel="Dimension", ylabel="Eigenvalue", ylim=(0, None))
        axes.grid(alpha=0.3)
        axes.legend()
    save_figure(figure, path)


def grid(rows: list[Row], path: Path) -> None:
    """Figure 3, from the rows of every p, and within each, of every q."""
    figure = new_figure(16, 5)
    ps, qs = (sorted({row[name] for row in rows}) for name in "pq")
    panels = {"(a) EER (%)": "eer", "(b) minDCF08": "min_dcf08", "(c) minDCF10": "min_dcf10"}
    for axes, (title, metric) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        scale, style = (100, ".2f") if metric == "eer" else (1, ".3f")
        values = scale * np.reshape([row[metric] for row in rows], (len(ps), len(qs))).T
        axes.imshow(values, origin="lower", cmap="viridis_r", aspect="auto")
        for (y, x), value in np.ndenumerate(values):
            colour = "white" if 2 * value > values.min() + values.max() else "black"
            axes.text(x, y, f"{value:{style}}", ha="center", va="center", color=colour, size=9)
        axes.set_xticks(range(len(ps)), ps)
        axes.set_yticks(range(len(qs)), qs)
        axes.set(title=title, xlabel="Useful dimension p", ylabel="Output dimension q")
    save_figure(figure, path)


def durations(rows: list[Row], titles: Mapping[str, str], path: Path) -> None:
    """Each system's EER by the length of the test, for each way of cutting the training set."""
    figure, curves = new_figure(11, 4.6), dict[str, dict[str, list[Row]]]()
    for row in rows:
        if row["sex"] == "all":
            curves.setdefault(row["training"], {}).setdefault(row["system"], []).append(row)
    panels = figure.subplots(1, len(curves), sharey=True)
    for axes, (training, systems) in zip(panels, curves.items(), strict=True):
        for system, points in systems.items():
            lengths = [f"{x['test_seconds']:g} s" if x["test_seconds"] else "whole" for x in points]
            axes.plot(lengths, [100 * x["eer"] for x in points], "o-", label=system.upper())
        title = f"Training recordings {titles[training]}"
        axes.set(title=title, xlabel="Speech in the test recording", ylabel="EER (%)")
        axes.grid(alpha=0.3)
        axes.legend()
    save_figure(figure, path)
