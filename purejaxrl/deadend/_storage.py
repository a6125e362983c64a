"""A model as one `.npz` file of plain arrays."""

import dataclasses
import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from purejaxrl.core.errors import UsageError
from purejaxrl.core.files import replacing
from purejaxrl.deadend._config import SIDES, Config, changed
from purejaxrl.deadend._features import Features
from purejaxrl.deadend._model import Model
from purejaxrl.experiments.settings import group_settings

FORMAT = 1
MODEL_FILE = "model.npz"
_HEADER = "purejaxrl_deadend"
_DAMAGED = (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile, zlib.error)


def save(model: Model, path: Path) -> None:
    """Write the model to one file."""
    header = {
        "format": FORMAT,
        "feature_names": model.feature_names,
        "actions": model.actions,
        "settings": group_settings(model._config),
        "reading": model._reading,
    }
    arrays = flatten_dict({"features": model._features._asdict(), **model._params}, sep="/")
    with replacing(path) as partial:
        np.savez(partial, **(arrays | {_HEADER: json.dumps(header)}))


def load(path: str | os.PathLike[str]) -> Model:
    """Load the model in a folder that `fit` wrote, or from its `model.npz`. No code is run."""
    file = Path(path).expanduser()
    file = file / MODEL_FILE if file.is_dir() else file
    if not file.exists():
        raise UsageError(f"There is no model at {file}. Give a folder that `deadend fit` wrote.")
    try:
        with np.load(file, allow_pickle=False) as stored:
            header = json.loads(str(stored[_HEADER]))
            version = header["format"]
            if version == FORMAT:
                return _model(header, {key: stored[key] for key in stored if key != _HEADER})
    except _DAMAGED:
        raise UsageError(
            f"{file} is damaged or is not a dead-end model. Give a folder that `deadend fit` wrote."
        ) from None
    raise UsageError(
        f"{file} has model format {version}, but this purejaxrl reads format {FORMAT}. "
        "Upgrade purejaxrl."
    )


def _model(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Model:
    tree = unflatten_dict(arrays, sep="/")
    model = Model(
        feature_names=tuple(header["feature_names"]),
        actions=tuple(header["actions"]),
        _config=changed(Config(), header["settings"]),
        _reading=dict(header["reading"]),
        _features=Features(**tree.pop("features")),
        _params={},
    )
    if {key: array.shape for key, array in arrays.items()} != _shapes(model):
        raise ValueError("The arrays do not match the settings.")
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise ValueError("The arrays are not finite.")
    return dataclasses.replace(model, _params=tree)


def _shapes(model: Model) -> dict[str, tuple[int, ...]]:
    def shapes(network: Any, *leading: int) -> Any:
        params = jax.eval_shape(lambda: network.init(jax.random.key(0)))
        return jax.tree.map(lambda leaf: (*leading, *leaf.shape), params)

    tree = dict.fromkeys(SIDES, shapes(model._network, model._config.seeds))
    tree["features"] = dict.fromkeys(Features._fields, (len(model.feature_names),))
    if model._encoder:
        tree["encoder"] = shapes(model._encoder)
    return flatten_dict(tree, sep="/")
