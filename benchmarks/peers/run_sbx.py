"""Time SBX on a workload, with one process per core.

SBX compiles many small functions as it goes, so its compile time is taken as the
difference between a short first run and the same run again.
"""

from typing import Any

import baselines
import measure


def make_model(workload: measure.Workload, seed: int) -> Any:
    # Imported in the worker, once it is confined to its core.
    import jax
    import sbx

    # With one core a process, handing each call to another thread only costs time.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    agent = workload["agent"]
    sizes = agent["network"]["hidden_sizes"]
    if agent["name"] == "dqn" and sizes != [sizes[0]] * 2:
        raise SystemExit("SBX's DQN has two hidden layers of one size: change hidden_sizes.")
    activation = getattr(jax.nn, agent["network"]["activation"])
    return baselines.make_model(sbx, activation, workload, seed)


if __name__ == "__main__":
    baselines.main(__doc__, "sbx-rl", make_model, compiles=True)
