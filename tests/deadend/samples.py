"""Small tables whose values are known, and the stored model."""

from pathlib import Path

import numpy as np
import pandas as pd

STORED = Path(__file__).parents[1] / "fixtures" / "deadend" / "format_1.npz"
ACTIONS = (0, 2, 7)
LEVELS = np.array([1800.0, 1800.5, 1801.0])
# By hand, for each state and action. Every episode ends, so Q_R is 1 + Q_D.
CHAIN_Q_D = np.array([[0, -0.5, -1], [-0.5, -1, -1], [-1, -1, -1]])


def chain(count=1500):
    """Action 0 wins in state 0 and tosses a coin in state 1. All else leads on to state 2, which
    always loses: from state 0, action 2 goes by way of state 1."""
    rng, rows = np.random.default_rng(0), []
    for patient in range(count):
        state, hour, reward = patient % 3, 0, 0
        while not reward:
            action = rng.choice(ACTIONS)
            reward = -1 if state == 2 else 0 if action else rng.choice([1, -1]) if state else 1
            rows.append((f"p{patient}", hour, LEVELS[state], 5.0, action, reward))
            state, hour = 1 if (state, action) == (0, 2) else 2, hour + 1
    return pd.DataFrame(rows, columns=["patient", "hour", "level", "ward", "dose", "outcome"])


def cued(count=200):
    """The first of three rows shows the outcome, and the other two show nothing."""
    rng = np.random.default_rng(0)
    cue, step = np.repeat(rng.choice([-1, 1], count), 3), np.tile([0, 1, 2], count)
    return pd.DataFrame(
        {
            "traj": np.repeat(np.arange(count), 3),
            "step": step,
            "o:cue": cue * (step == 0),
            "o:clock": 100.0 * step,
            "a:dose": rng.choice(ACTIONS, 3 * count),
            "r:outcome": cue * (step == 2),
        }
    )


def under_way(lengths):
    """Unfinished trajectories with the stored model's columns."""
    rng, count = np.random.default_rng(1), sum(lengths)
    return pd.DataFrame(
        {
            "traj": np.repeat(np.arange(len(lengths)), lengths).astype(str),
            "step": np.concatenate([np.arange(length) for length in lengths]),
            "o:cue": rng.uniform(-1, 1, count).round(2),
            "o:clock": rng.uniform(0, 200, count).round(),
            "a:dose": rng.choice(ACTIONS, count),
            "r:outcome": 0,
        }
    )
