"""What the flags on finished trajectories say about a model: the numbers behind the report."""

import numpy as np
from scipy.stats import norm

from purejaxrl.data import Dataset
from purejaxrl.deadend._split import outcomes

_Z = norm.ppf(0.975)


class Evidence:
    """Values and flags beside what happened next, one entry a row. `steps_left` ends at 1."""

    def __init__(self, dataset: Dataset, values: dict[str, np.ndarray]) -> None:
        self.value_d, self.value_r, self.flag = values["value_d"], values["value_r"], values["flag"]
        self.outcome = outcomes(dataset)[dataset.trajectory]
        self.steps_left = dataset.last_rows[dataset.trajectory] + 1 - np.arange(dataset.num_rows)
        self._starts = dataset.last_rows + 1 - dataset.lengths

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
        interval = np.stack([centre - radius, centre + radius]) / (1 + _Z**2 / count)
        return np.stack([share, *interval])

    def lead_times(self, marked: np.ndarray, outcome: int) -> np.ndarray:
        """For each trajectory, return the steps left at its first `marked` row, or 0 if none."""
        return self._maxima(self.steps_left * marked, outcome)

    def share_ever_flagged(self, margins: np.ndarray, outcome: int, lead: int = 1) -> np.ndarray:
        """For each margin m, return the share of trajectories that the thresholds (−m, 1 − m)
        flag with `lead` or more steps left."""
        risk = np.minimum(-self.value_d, 1 - self.value_r) * (self.steps_left >= lead)
        highest = np.sort(self._maxima(risk, outcome))
        return 1 - np.searchsorted(highest, margins, side="right") / len(highest)

    def _maxima(self, values: np.ndarray, outcome: int) -> np.ndarray:
        """Return the maximum of `values` over each trajectory that has `outcome`."""
        return np.maximum.reduceat(values, self._starts)[self.outcome[self._starts] == outcome]
