"""A local Minari dataset, read through Minari's own library."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import jax
import numpy as np

from purejaxrl.core.errors import UsageError
from purejaxrl.core.spec import PyTree
from purejaxrl.data._arrays import with_action_axis
from purejaxrl.data._table import check_size

if TYPE_CHECKING:
    from minari import EpisodeData


def minari_arrays(folder: Path) -> dict[str, PyTree]:
    """Return the episodes of the dataset in `folder` as a mapping of arrays."""
    data = folder / "data" if (folder / "data" / "metadata.json").is_file() else folder
    if not (data / "metadata.json").is_file():
        raise UsageError(
            f"{folder} is a folder, but not a Minari dataset: it has no data/metadata.json. "
            "Give a CSV, Parquet or .npz file, or the folder of one dataset."
        )
    try:
        metadata = json.loads((data / "metadata.json").read_bytes())
        # Without stored spaces, Minari would import and run the environment that the file names.
        if not {"observation_space", "action_space"} <= set(metadata):
            raise ValueError("its metadata does not state the spaces")
        check_size(str(folder), metadata.get("total_steps", 0), 1)
        import minari

        dataset = minari.MinariDataset(data)
        episodes = [_rows(episode) for episode in dataset.iterate_episodes() if len(episode)]
        if not episodes:
            raise ValueError("it has no steps")
        arrays = jax.tree.map(lambda *parts: np.concatenate(parts), *episodes)
    except UsageError:
        raise
    except ImportError as error:
        raise UsageError(
            f"Reading {folder} needs Minari ({error}). Run: pip install 'purejaxrl[minari]'"
        ) from None
    except (ValueError, KeyError, TypeError, AssertionError) as error:
        raise UsageError(
            f"{folder} cannot be read as a Minari dataset of arrays: {error}. Save it again."
        ) from None
    if not isinstance(arrays["action"], np.ndarray):
        raise UsageError(f"{folder} has nested actions. Only an index or one vector can be read.")
    return with_action_axis(arrays)


def _rows(episode: "EpisodeData") -> dict[str, PyTree]:
    return {
        "traj": np.full(len(episode), episode.id),
        "observation": jax.tree.map(lambda x: x[:-1], episode.observations),
        "next_observation": jax.tree.map(lambda x: x[1:], episode.observations),
        "action": episode.actions,
        "reward": episode.rewards,
        "terminated": episode.terminations,
        "truncated": episode.truncations,
    }
