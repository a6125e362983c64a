"""The HTML report of a fit, on the test part."""

from pathlib import Path

import numpy as np

from purejaxrl.core.spec import PyTree
from purejaxrl.data import Dataset
from purejaxrl.deadend import _figures
from purejaxrl.deadend._evidence import Evidence
from purejaxrl.deadend._flags import row_values
from purejaxrl.deadend._model import Model
from purejaxrl.deadend._split import BAD, GOOD, NEITHER, outcomes
from purejaxrl.experiments.settings import group_settings
from purejaxrl.reports import page, plots

_TEMPLATE = Path(__file__).parent / "templates" / "deadend.html"


def report_page(
    model: Model,
    parts: dict[str, Dataset],
    counts: dict[int, int],
    history: PyTree,
    warnings: list[str],
) -> str:
    """Return the page. `counts` has the training rows that take each action."""
    config, test = model._config, parts["test"]
    tested = {BAD, GOOD} & set(outcomes(test).tolist())
    alarms = []
    with plots.style():
        figures = {
            "losses": _figures.loss_curves(history, config),
            "action coverage": _figures.action_coverage(counts, model.actions),
        }
        if tested:
            evidence = Evidence(test, row_values(model, test, config))
            alarms = [_alarm(evidence, *alarm) for alarm in _figures.ALARMS.items()]
            figures["flags before the end"] = _figures.flags_before_the_end(evidence)
            figures["values by outcome"] = _figures.value_histograms(evidence, config)
            if len(tested) == 2:
                figures["threshold trade-off"] = _figures.trade_off(evidence)
        images = {name: page.embed(figure, name) for name, figure in figures.items()}
    taken = {int(a) for dataset in parts.values() for a in np.unique(dataset.action)}
    return page.render(
        _TEMPLATE,
        title="Dead-end discovery",
        config=config,
        warnings=warnings,
        images=images,
        alarms=alarms,
        parts={name: _sizes(dataset) for name, dataset in parts.items()},
        known=model.actions,
        left_out=sorted(taken - set(model.actions)),
        features=list(zip(model.feature_names, *model._features, strict=True)),
        settings=group_settings(config) | model._reading,
    )


def _sizes(dataset: Dataset) -> list[int]:
    outcome = outcomes(dataset)
    by_outcome = [int(np.sum(outcome == kind)) for kind in (GOOD, BAD, NEITHER)]
    return [dataset.num_trajectories, *by_outcome, dataset.num_rows]


def _alarm(evidence: Evidence, name: str, colours: tuple[str, ...]) -> dict[str, str]:
    def share(steps: np.ndarray) -> str:
        flagged = np.count_nonzero(steps)
        return f"{flagged / len(steps):.1%} ({flagged:,} of {len(steps):,})" if len(steps) else "–"

    bad, good = (evidence.lead_times(evidence.flagged(colours), kind) for kind in (BAD, GOOD))
    lead = f"{np.median(bad[bad > 0]):g}" if bad.any() else "–"
    return {"name": name, "bad": share(bad), "good": share(good), "lead": lead}
