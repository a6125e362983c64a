"""`fit`: from trajectories to a model and its report."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from purejaxrl.core.errors import UsageError, unknown_name
from purejaxrl.core.files import checked_destination
from purejaxrl.core.settings import declared_settings
from purejaxrl.core.spec import PyTree
from purejaxrl.core.transition import Transition
from purejaxrl.core.trees import take
from purejaxrl.data import Dataset
from purejaxrl.data._assembly import NO_ACTION
from purejaxrl.data._reading import Source
from purejaxrl.deadend import _storage
from purejaxrl.deadend._config import NAMES, Config, changed
from purejaxrl.deadend._diagnostics import data_warnings, loss_warnings
from purejaxrl.deadend._encoder import Examples, train_encoder
from purejaxrl.deadend._ensemble import is_bad_ending, train_ensemble
from purejaxrl.deadend._features import measure
from purejaxrl.deadend._flags import write_table
from purejaxrl.deadend._model import Model
from purejaxrl.deadend._report import report_page
from purejaxrl.deadend._sources import FIT_OPTIONS, read_to_fit, remembered, warn
from purejaxrl.deadend._split import PARTS, split
from purejaxrl.reports import page

REPORT_FILE, SPLIT_FILE = "report.html", "split.csv"


def fit(
    source: Source | Dataset,
    *,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: bool = False,
    **options: Any,
) -> Model:
    """Learn from trajectories which states are dead-ends.

    Thin data, overfitting and divergence each give a `DataWarning`, and are noted in the report.

    Args:
        source: A `Dataset`, or whatever `purejaxrl.data.read` takes. Actions are discrete, and a
            trajectory's last reward is −1 for the bad outcome and +1 for the good one.
        out: A folder for `model.npz`, `report.html` and `split.csv`.
        overwrite: Replace those files if they exist.
        progress: Show progress on standard error.
        **options: Settings, such as `encoder="gru"` or `seeds=8`, and options of
            `purejaxrl.data.read`. docs/deadends.md lists the settings.

    Returns:
        The model, for `flag` or `Model.q_values`.
    """
    known = [*declared_settings(Config), *FIT_OPTIONS]
    for name in options.keys() - set(known):
        raise unknown_name("setting", name, known)
    reading = {name: options.pop(name) for name in FIT_OPTIONS if name in options}
    config = changed(Config(), options)
    folder = None if out is None else _destination(out, overwrite)

    dataset = read_to_fit(source, reading)
    assignment = split(dataset, config)
    parts = {part: dataset.select(assignment == part) for part in PARTS}
    listing = pd.DataFrame({"traj": dataset.trajectory_ids, "part": assignment})
    del dataset  # The parts are copies, and memory may be short.
    training = parts["training"]
    actions, totals = np.unique(training.action[training.trainable], return_counts=True)
    counts = dict(zip(actions.tolist(), totals.tolist(), strict=True))
    model = _untrained(training, counts, config, remembered(reading))
    early = list(data_warnings(training, {action: counts[action] for action in model.actions}))
    warn(*early)

    model, history = _trained(model, parts, progress)
    late = [message for key in history for message in loss_warnings(NAMES[key], history[key])]
    if folder is not None:
        _storage.save(model, folder / _storage.MODEL_FILE)
        write_table(listing, folder / SPLIT_FILE)
        page.write(folder / REPORT_FILE, report_page(model, parts, counts, history, early + late))
    warn(*late)
    return model


def _destination(out: str | os.PathLike[str], overwrite: bool) -> Path:
    folder = Path(out).expanduser()
    for name in (_storage.MODEL_FILE, REPORT_FILE, SPLIT_FILE):
        checked_destination(folder / name, overwrite)
    page.check_destination(folder / REPORT_FILE)
    return folder


def _untrained(
    training: Dataset, counts: dict[int, int], config: Config, reading: dict[str, object]
) -> Model:
    if not is_bad_ending(training).any():
        raise UsageError(
            "No trajectory ends in a bad outcome, so there are no dead-ends to learn. Give the "
            "last row of each bad one the reward -1, and of each good one +1."
        )
    actions = tuple(action for action, n in counts.items() if n >= config.min_action_count)
    if not np.isin(training.action[is_bad_ending(training)], actions).any():
        raise UsageError(
            f"min_action_count={config.min_action_count} leaves out the action of every bad "
            "ending. Lower it."
        )
    return Model(
        feature_names=training.feature_names,
        actions=actions,
        _config=config,
        _reading=reading,
        _features=measure(training.observation),
        _params={},
    )


def _trained(model: Model, parts: dict[str, Dataset], shown: bool) -> tuple[Model, PyTree]:
    """Train the encoder and then the ensemble. The test part is never read."""
    config, history = model._config, {}
    used = {part: parts[part] for part in PARTS[:2] if parts[part].trainable.any()}
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=Console(stderr=True), disable=not shown) as bars:
        if encoder := model._encoder:
            examples = {part: _examples(model, dataset) for part, dataset in used.items()}
            on_progress = _add_bar(bars, "Encoder", config.encoder_updates)
            params, history["encoder"] = train_encoder(encoder, examples, config, on_progress)
            model = dataclasses.replace(model, _params={"encoder": params})
            del examples
        rows = {part: _transitions(model, dataset) for part, dataset in used.items()}
        rows = {part: these for part, these in rows.items() if len(these.reward)}
        on_progress = _add_bar(bars, "D and R", config.updates)
        params, sides = train_ensemble(rows, model._spec, config, on_progress)
    return dataclasses.replace(model, _params=model._params | params), sides | history


def _add_bar(bars: Progress, name: str, total: int) -> Callable[[int], None]:
    task = bars.add_task(name, total=total)

    def on_progress(done: int) -> None:
        quarter = 4 * done // total > 4 * bars.tasks[task].completed // total
        bars.update(task, completed=done)
        # A log file shows no moving bar, so it gets a line now and then.
        if quarter and done < total and not (bars.disable or bars.console.is_terminal):
            bars.console.print(f"{name}: {done:,} of {total:,} updates")

    return on_progress


def _examples(model: Model, dataset: Dataset) -> Examples:
    steps = model._steps(dataset)
    following = np.roll(steps.observation, -1, axis=0)
    following[steps.last] = np.nan
    if dataset.next_observation is not None:
        given = model._features.scaled(dataset.next_observation)
        np.copyto(following, given, where=~np.isnan(given))
    return Examples(steps.inputs(), steps.action, steps.last, dataset.reward, following)


def _transitions(model: Model, dataset: Dataset) -> Transition:
    """Return the rows that can be in a TD target, as states and indices of known actions."""
    rows = dataset.transitions()
    action = model._action_index(np.asarray(rows.action))
    states = model._states(dataset)[dataset.trainable]
    following = model._features.scaled(rows.next_observation)
    if encoder := model._encoder:
        following = encoder.next_states(model._params["encoder"], states, action, following)
    rows = rows.replace(observation=states, action=action, next_observation=np.asarray(following))
    return take(rows, action != NO_ACTION) if NO_ACTION in action else rows
