"""What the flags on finished trajectories say about a model: the numbers behind the report."""

import dataclasses

import numpy as np
from scipy.stats import norm

from purejaxrl.data import Dataset
from purejaxrl.deadend._split import outcomes

_Z = norm.ppf(0.975)


@dataclasses.dataclass(frozen=True)
class Evidence:
    """One entry a row. `steps_left` is 1 on a trajectory's last row."""

    value_d: np.ndarray
    value_r: np.ndarray
    flag: np.ndarray
    trajectory: np.ndarray
    outcome: np.ndarray
    steps_left: np.ndarray

    @classmethod
    def create(cls, dataset: Dataset, values: dict[str, np.ndarray]) -> "Evidence":
        owner = dataset.trajectory
        steps_left = dataset.last_rows[owner] + 1 - np.arange(dataset.num_rows)
        columns = (values[name] for name in ("value_d", "value_r", "flag"))
        return cls(*columns, owner, outcomes(dataset)[owner], steps_left)  # type: ignore[call-arg]

    def flagged(self, colours: tuple[str, ...]) -> np.ndarray:
        """Tell which rows have one of `colours`."""
        return np.any([self.flag == colour for colour in colours], axis=0)

    def share_by_steps_left(self, marked: np.ndarray, outcome: int, most: int) -> np.ndarray:
        """Return the share of `marked` rows at 1 to `most` steps left, and its Wilson interval."""
        rows = (self.outcome == outcome) & (self.steps_left <= most)
        count = np.bincount(self.steps_left[rows] - 1, minlength=most).astype(float)
        count[count == 0] = np.nan
        share = np.bincount(self.steps_left[rows & marked] - 1, minlength=most) / count
        centre = share + _Z**2 / (2 * count)
        radius = _Z * np.sqrt(share * (1 - share) / count + _Z**2 / (4 * count**2))
        return np.stack(
            [share, *(np.stack([centre - radius, centre + radius]) / (1 + _Z**2 / count))]
        )

    def warning_steps(self, marked: np.ndarray, outcome: int) -> np.ndarray:
        """For each trajectory, return the steps left at its first `marked` row, or 0 if none."""
        return self._highest(self.steps_left * marked, outcome)

    def ever_red(self, margins: np.ndarray, outcome: int, lead: int = 1) -> np.ndarray:
        """For each margin m, return the share of trajectories that the thresholds (−m, 1 − m)
        flag with `lead` or more steps left."""
        danger = np.minimum(-self.value_d, 1 - self.value_r) * (self.steps_left >= lead)
        highest = np.sort(self._highest(danger, outcome))
        return 1 - np.searchsorted(highest, margins, side="right") / len(highest)

    def _highest(self, values: np.ndarray, outcome: int) -> np.ndarray:
        starts = np.flatnonzero(np.diff(self.trajectory, prepend=-1))
        return np.maximum.reduceat(values, starts)[self.outcome[starts] == outcome]
