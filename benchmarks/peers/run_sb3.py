"""Time Stable-Baselines3 on a workload, with one single-threaded process per core."""

from typing import Any

import baselines
import measure


def make_model(workload: measure.Workload, seed: int) -> Any:
    # Imported in the worker, once it is confined to its core.
    import stable_baselines3
    import torch

    torch.set_num_threads(1)
    activations = {"relu": torch.nn.ReLU, "tanh": torch.nn.Tanh}
    activation = activations[workload["agent"]["network"]["activation"]]
    return baselines.make_model(stable_baselines3, activation, workload, seed)


if __name__ == "__main__":
    baselines.main(__doc__, "stable-baselines3", make_model, compiles=False)
