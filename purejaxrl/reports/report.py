"""One HTML page that compares run folders."""

import itertools
import math
import os
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from purejaxrl.core.errors import UsageError
from purejaxrl.reports import comparison, page, plots, records, statistics
from purejaxrl.reports.comparison import Comparison, Entry
from purejaxrl.reports.statistics import Estimate

_PANELS_PER_FIGURE = 6
_MOST_PROFILES = 5
_MOST_METHODS_FOR_ALL_PAIRS = 5
_FEW_SEEDS = 5
_Path = str | os.PathLike[str]


def report(folders: Iterable[_Path] | _Path, *, out: _Path) -> Path:
    """Compare run folders in one self-contained HTML page.

    It shows learning curves, interquartile means, performance profiles and the probability of
    improvement, each with its 95% bootstrap interval over seeds.

    Args:
        folders: One run folder or several, finished or not. Each grid point is one method.
        out: The `.html` file to write. An earlier report is replaced; any other file is refused.

    Returns:
        The path of the page.
    """
    given = [folders] if isinstance(folders, str | os.PathLike) else folders
    paths, out = [Path(path).expanduser() for path in given], Path(out).expanduser()
    distinct = {os.path.realpath(path): path for path in paths}
    if not distinct:
        raise UsageError("There is nothing to report. Give at least one run folder.")
    page.check_destination(out)
    read = [records.read(path) for path in distinct.values()]
    entries = comparison.entries(read)
    tasks = comparison.grouped(entries, lambda entry: entry.task)
    # While the colours last, a method keeps its line style in every figure.
    methods = dict.fromkeys(entry.method for entry in entries)
    styles = {method: index for index, method in enumerate(methods)}
    subject = entries[0].method if len(methods) == 1 else f"{len(methods)} methods"
    with plots.style():
        html = page.render(
            page.TEMPLATES / "report.html",
            title=f"{subject} on {entries[0].task if len(tasks) == 1 else f'{len(tasks)} tasks'}",
            entries=entries,
            diverged=[entry for entry in entries if entry.point.diverged],
            unfinished=[record.folder for record in read if not record.finished],
            few_seeds=any(entry.point.settings["seeds"] < _FEW_SEEDS for entry in entries),
            curves=_curves(tasks, styles),
            tables={task: _table(members) for task, members in tasks.items()},
            sections=[_section(each, styles) for each in comparison.comparisons(entries)],
        )
    return page.write(out, html)


def _curves(tasks: dict[str, list[Entry]], styles: dict[str, int]) -> list[page.Image]:
    """Tasks of one panel share figures. A task of several has its own, with common axes."""
    single: list[plots.Panel] = []
    groups = [(single, False)]
    for task, members in tasks.items():
        labels = [entry.method + " (unfinished)" * (not entry.finished) for entry in members]
        pairs = zip(labels, members, strict=True)
        curves = [plots.Curve(label, entry.point, styles[entry.method]) for label, entry in pairs]
        panels = plots.split_panel(plots.Panel(task, curves))
        if len(panels) == 1:
            single += panels
        else:
            groups.append((panels, True))
    figures = [
        plots.curve_figure(panels[at : at + _PANELS_PER_FIGURE], share_axes=shared)
        for panels, shared in groups
        for at in range(0, len(panels), _PANELS_PER_FIGURE)
    ]
    return [page.embed(figure, f"learning curves {n}") for n, figure in enumerate(figures, 1)]


class _Row(NamedTuple):
    """A line of a task's table: the IQM with and without the diverged runs, as text."""

    entry: Entry
    all_runs: str = "unfinished"
    without_diverged: str = "unfinished"


def _table(task: Sequence[Entry]) -> list[_Row]:
    lowest, _ = comparison.return_range(task)
    ranked = []
    for entry in task:
        if (returns := entry.point.final_returns) is not None:
            samples = comparison.scores(entry, lowest), returns[~np.isnan(returns)]
            samples = samples if entry.has_score else (returns, returns)
            texts = [_format(statistics.estimate(x), interval=len(x) > 1) for x in samples]
            ranked.append((statistics.interquartile_mean(samples[0]), _Row(entry, *texts)))
    ranked.sort(key=lambda pair: math.inf if math.isnan(pair[0]) else -pair[0])
    return [row for _, row in ranked] + [_Row(entry) for entry in task if not entry.finished]


def _format(estimate: Estimate, *, interval: bool, decimals: int | None = None) -> str:
    if math.isnan(estimate.value):
        return "all diverged"
    return estimate.text(interval=interval, decimals=decimals)


def _section(compared: Comparison, styles: dict[str, int]) -> dict[str, object]:
    """Return what the template shows of one comparison."""
    scores = compared.scores
    means = {method: statistics.stratified_interquartile_mean(s) for method, s in scores.items()}
    ranking = sorted(means, key=lambda method: -means[method].value)
    if len(styles) > len(plots.COLOURS):
        styles = {method: rank for rank, method in enumerate(ranking)}
    # A saved figure travels without the page, so it carries its own warning.
    names = {m: m + f" ({count} diverged)" * (count > 0) for m, count in compared.diverged.items()}
    scale = "normalised score" if compared.normalised else "final return"

    def has_interval(*methods: str) -> bool:
        return any(len(task) > 1 for method in methods for task in scores[method])

    def embed(figure: Figure, name: str) -> page.Image:
        return page.embed(figure, f"{name} {compared.title}")

    rows = [(names[m], means[m], styles[m], has_interval(m)) for m in ranking]
    mean_figure = _interval_figure(rows, f"IQM of the {scale}", 3 if compared.normalised else None)
    profiled = [(names[m], scores[m], styles[m]) for m in ranking[:_MOST_PROFILES]]

    pairs = itertools.combinations(ranking, 2)
    all_pairs = len(ranking) <= _MOST_METHODS_FOR_ALL_PAIRS
    rows = [
        (
            f"{names[first]} " * all_pairs + f"vs {names[second]}",
            statistics.probability_of_improvement(scores[first], scores[second]),
            styles[first],
            has_interval(first, second),
        )
        for first, second in (pairs if all_pairs else itertools.islice(pairs, len(ranking) - 1))
    ]
    improvement = None
    if rows:
        label = "Probability of improvement" + ("" if all_pairs else f" of {names[ranking[0]]}")
        figure = _interval_figure(rows, label, 2)
        figure.axes[0].set_xlim(-0.03, 1.03)
        figure.axes[0].axvline(0.5, color="#444444", linewidth=0.8, linestyle="--", zorder=1)
        improvement = embed(figure, "probability of improvement")
    hidden = len(ranking) > len(profiled)
    return {
        "comparison": compared,
        "means": embed(mean_figure, "interquartile mean"),
        "profiles": embed(_profile_figure(profiled, scale), "performance profiles"),
        "profile_note": f" The {len(profiled)} methods with the highest IQM are shown." * hidden,
        "improvement": improvement,
        "improvement_note": " The first method is the one with the highest IQM." * (not all_pairs),
    }


def _interval_figure(
    rows: list[tuple[str, Estimate, int, bool]], label: str, decimals: int | None
) -> Figure:
    """A dot and a bar for each (name, estimate, style, has an interval), with its numbers."""
    names = [textwrap.fill(name, 42, break_on_hyphens=False) for name, *_ in rows]
    row_inches = 0.12 + 0.13 * max(name.count("\n") + 1 for name in names)
    figure = Figure(figsize=(plots.WIDTH, 0.75 + row_inches * len(rows)))
    axes = figure.add_subplot()
    for height, (_, estimate, style, interval) in enumerate(rows):
        colour = plots.line_style(style)["color"]
        axes.hlines(height, estimate.low, estimate.high, color=colour, linewidth=5, alpha=0.4)
        axes.plot(estimate.value, height, marker="o", markersize=5, color=colour)
        text = _format(estimate, interval=interval, decimals=decimals)
        axes.text(1.02, height, text, transform=axes.get_yaxis_transform(), va="center", size=8)
    axes.set_yticks(range(len(rows)), names)
    axes.set(ylim=(len(rows) - 0.4, -0.6), xlabel=textwrap.fill(label, 50))
    axes.locator_params(axis="x", nbins=5)
    axes.tick_params(axis="y", length=0)
    axes.grid(visible=False, axis="y")
    axes.spines["left"].set_visible(False)
    return figure


def _profile_figure(methods: list[tuple[str, list[np.ndarray], int]], scale: str) -> Figure:
    pooled = np.concatenate([task for _, tasks, _ in methods for task in tasks])
    margin = 0.03 * (np.ptp(pooled) or 1)
    figure = Figure(figsize=(plots.WIDTH, 3))
    axes = figure.add_subplot()
    lines = []
    for name, tasks, style in methods:
        # The profile drops at each score. Past 200 of them, evenly ranked ones show the same.
        drops = np.unique(np.quantile(np.hstack(tasks), np.linspace(0, 1, 200), method="nearest"))
        edges = np.concatenate([[pooled.min() - margin], drops, [pooled.max() + margin]])
        stairs = np.repeat(statistics.performance_profile(tasks, edges[:-1]), 2, axis=1)
        x = np.repeat(edges, 2)[1:-1]
        lines.append(plots.draw_band(axes, x, *stairs, index=style, label=name))
    axes.set(xlabel=f"Threshold τ ({scale})", ylabel="Fraction of runs above τ", xmargin=0)
    plots.legend_below(figure, lines)
    return figure
