"""The figures of the report. Build them inside `plots.style()`."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from purejaxrl.core.spec import PyTree
from purejaxrl.deadend._config import NAMES, Config
from purejaxrl.deadend._evidence import Evidence
from purejaxrl.deadend._split import BAD, GOOD
from purejaxrl.reports import plots
from purejaxrl.training.offline import evaluation_updates

ALARMS = {"Red": ("red",), "Red or yellow": ("red", "yellow")}
_OUTCOMES = ((GOOD, "Good outcome"), (BAD, "Bad outcome"))
_RED, _YELLOW = "#b2182b", "#d9a800"
_MAX_STEPS_LEFT = 50
_MAX_ACTION_LABELS = 30
_EARLY_STEPS = 4


def _panels(count: int, height: float = 2.6, **shared: bool) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(plots.WIDTH, height))
    return figure, list(figure.subplots(1, count, squeeze=False, **shared)[0])  # type: ignore[call-overload]


def flags_before_the_end(evidence: Evidence) -> Figure:
    """The flagged share of each outcome against the steps left."""
    figure, panels = _panels(2, sharey=True)
    most = min(_MAX_STEPS_LEFT, max(2, int(np.percentile(evidence.steps_left, 98))))
    ticks = np.asarray(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True).tick_values(0, most))
    for axes, (title, colours) in zip(panels, ALARMS.items(), strict=True):
        marked = evidence.flagged(colours)
        lines = [
            plots.draw_band(
                axes,
                np.arange(1, most + 1),
                *evidence.share_by_steps_left(marked, outcome, most),
                index=index,
                label=label,
            )
            for index, (outcome, label) in enumerate(_OUTCOMES)
        ]
        axes.set(title=title, xlabel="Steps before the end", xlim=(most + 0.3, 0.7))
        axes.set_xticks([1, *ticks[(ticks > 1) & (ticks <= most)]])
    panels[0].set(ylabel="Share flagged", ylim=(-0.02, 1.02))
    panels[0].yaxis.set_major_formatter("{x:.0%}")
    plots.legend_below(figure, lines)
    return figure


def value_histograms(evidence: Evidence, config: Config) -> Figure:
    """The states' values, by the outcome of their trajectory, with the thresholds."""
    figure, panels = _panels(2, sharey=True)
    sides = (("D", evidence.value_d, -1), ("R", evidence.value_r, 0))
    for side, (axes, (name, values, low)) in enumerate(zip(panels, sides, strict=True)):
        keys = []
        for index, (outcome, label) in enumerate(_OUTCOMES):
            counts, edges = np.histogram(values[evidence.outcome == outcome], 25, (low, low + 1))
            shares, look = counts / max(int(counts.sum()), 1), plots.line_style(index)
            axes.stairs(shares, edges, fill=True, color=look["color"], alpha=0.16)
            axes.stairs(shares, edges, linewidth=1.3, **look)
            keys.append(Line2D([], [], label=label, **look))
        for flag, colour, at in (("Red", _RED, config.red), ("Yellow", _YELLOW, config.yellow)):
            keys.append(axes.axvline(at[side], c=colour, linewidth=1, label=f"{flag} threshold"))
        axes.set_xlabel(f"{name} value")
    panels[0].set_ylabel("Share of rows")
    panels[0].yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    panels[0].yaxis.set_major_formatter("{x:.0%}")
    plots.legend_below(figure, keys)
    return figure


def trade_off(evidence: Evidence) -> Figure:
    """Bad outcomes caught against false alarms, as both thresholds move together."""
    figure, (rates, curve) = _panels(2, 2.9)
    margins = np.linspace(0, 1, 201)
    good, bad = (evidence.share_ever_flagged(margins, outcome) for outcome in (GOOD, BAD))
    early = evidence.share_ever_flagged(margins, BAD, _EARLY_STEPS)
    labels = ("Good outcome", "Bad outcome", f"Bad, {_EARLY_STEPS}+ steps ahead")
    lines = [
        rates.plot(margins, shares, label=label, **plots.line_style(index))[0]
        for index, (shares, label) in enumerate(zip((good, bad, early), labels, strict=True))
    ]
    rates.set(xlabel="Margin m: flag where D < −m and R < 1 − m", ylabel="Trajectories flagged")
    for index, shares in ((1, bad), (2, early)):
        curve.plot(good, shares, **plots.line_style(index))
    curve.set(xlabel="Good outcomes flagged", ylabel="Bad outcomes flagged")
    curve.xaxis.set_major_formatter("{x:.0%}")
    for axes in (rates, curve):
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        axes.yaxis.set_major_formatter("{x:.0%}")
    plots.legend_below(figure, lines)
    return figure


def loss_curves(history: PyTree, config: Config) -> Figure:
    """Each network's losses over training, and under them the mean values."""
    figure = Figure(figsize=(plots.WIDTH, 3.9))
    grid, lines = figure.add_gridspec(2, len(history)), {}
    for column, (name, curves) in enumerate(history.items()):
        updates = evaluation_updates(
            config.encoder_updates if name == "encoder" else config.updates
        )
        panels: dict[bool, Axes] = {}
        for index, key in enumerate(("training", "validation", "value")):
            if key not in curves:
                continue
            below = key == "value"
            if below not in panels:
                panels[below] = figure.add_subplot(grid[int(below), column])
            band = curves[key].mean(1), curves[key].min(1), curves[key].max(1)
            label = "Mean value" if below else f"{key.capitalize()} loss"
            lines[key] = plots.draw_band(panels[below], updates, *band, index=index, label=label)
        panels[False].set(title=NAMES[name][0].upper() + NAMES[name][1:], ylim=(0, None))
        panels[max(panels)].set_xlabel("Updates")
        for below, axes in panels.items():
            axes.set(xlim=(0, None), ylabel="" if column else "Mean value" if below else "Loss")
            axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], integer=True))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    plots.legend_below(figure, list(lines.values()))
    return figure


def action_coverage(counts: dict[int, int], known: tuple[int, ...]) -> Figure:
    """The training rows that take each action."""
    figure, (axes,) = _panels(1, 2.2)
    colours = [plots.COLOURS[0] if action in known else "#aaaaaa" for action in counts]
    axes.bar(range(len(counts)), list(counts.values()), color=colours)
    every = -(-len(counts) // _MAX_ACTION_LABELS)
    axes.set_xticks(range(0, len(counts), every), [str(action) for action in counts][::every])
    axes.set(xlabel="Action", ylabel="Training rows", yscale="log")
    axes.set_ylim(0.5, 2 * max(counts.values()))
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    axes.yaxis.set_minor_formatter("")
    axes.grid(axis="x", visible=False)
    return figure
