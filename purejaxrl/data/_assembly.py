"""Give sorted rows their meaning: missing values, the kind of action, and how trajectories end."""

import numpy as np

from purejaxrl.core.errors import UsageError
from purejaxrl.data._dataset import Dataset, packed_ids
from purejaxrl.data._layout import find_layout
from purejaxrl.data._options import Options
from purejaxrl.data._rows import Rows, sorted_rows
from purejaxrl.data._spaces import EXACT_INTEGERS
from purejaxrl.data._table import Table, plain_name

# An action column whose name starts so is continuous, even if it holds only whole numbers.
CONTINUOUS = "a:continuous"
NO_ACTION = -1
"""Stands where there is no action. One-hot, it is all zeros."""
_FILL_HINT = "Write it in, or pass --fill previous, mean, median or a number."


def assemble(table: Table, options: Options) -> Dataset:
    """Read `table` as trajectories. Every source goes through here, so all obey the same rules."""
    layout = find_layout(table, options)
    rows = sorted_rows(table, layout.columns, options)
    last = np.diff(rows["trajectory"], append=-1) != 0
    _fill_features(rows, last, options.fill)
    action, reward = _actions(rows, options), _rewards(rows, options)
    terminated = _terminated(rows, last, reward, options)
    _warn_of_gaps(rows, last)
    return Dataset(
        observation=rows["feature"],
        action=action,
        reward=reward,
        next_observation=rows.values.get("next"),
        terminated=terminated,
        truncated=last & ~terminated,
        trajectory=rows["trajectory"],
        step=rows["step"],
        position=rows["position"],
        feature_names=layout.feature_names,
        _steps_are_times=rows.steps_are_times,
        **packed_ids(rows.ids),
    )


def _fill_features(rows: Rows, last: np.ndarray, fill: str | float | None) -> None:
    observation = rows["feature"]
    following = rows.values.get("next", observation[:0])
    missing, missing_next = np.isnan(observation), np.isnan(following)
    # A next observation that is wholly empty is unknown, which is no mistake.
    missing_next &= ~missing_next.all(1, keepdims=True)
    if fill is None:
        problem = f"the value is missing. {_FILL_HINT}"
        rows.refuse(missing, "feature", problem)
        rows.refuse(missing_next, "next", problem)
        return
    for column in np.flatnonzero(missing.any(0) | missing_next.any(0)):
        values, absent = observation[:, column], missing[:, column]
        if not isinstance(fill, str):
            constant = fill
        elif absent.all():
            raise UsageError(
                f"{rows.table.name}: column {rows.table.header[rows.columns['feature'][column]]!r} "
                f"is empty, so --fill {fill} has nothing to use. Remove it, or fill with a number."
            )
        else:
            average = np.mean if fill == "mean" else np.median
            constant = float(average(values[~absent].astype(np.float64)))
        if fill == "previous":
            carry_forward(values, absent, last)
        values[np.isnan(values)] = constant
        if len(following):
            at_end = values if fill == "previous" else constant
            guess = np.where(last, at_end, np.roll(values, -1))
            np.copyto(following[:, column], guess, where=missing_next[:, column])
    if count := np.count_nonzero(missing) + np.count_nonzero(missing_next):
        rows.table.warn(f"filled {count:,} missing feature values.")


def carry_forward(values: np.ndarray, absent: np.ndarray, last: np.ndarray) -> None:
    """Give each missing value the one before it, in place, except on a trajectory's first row."""
    source = np.where(~absent | np.roll(last, 1), np.arange(len(values)), 0)
    values[:] = values[np.maximum.accumulate(source)]


def _actions(rows: Rows, options: Options) -> np.ndarray:
    columns, kind = rows.columns.get("action"), options.action_kind
    if not columns:
        return np.full(len(rows["number"]), NO_ACTION, np.int32)
    action = rows["action"]
    missing = np.isnan(action)
    if not options.unfinished:
        problem = "the action is missing. Write it in; actions are never filled."
        rows.refuse(missing, "action", problem)
    if len(columns) > 1 and kind == "discrete":
        raise UsageError(
            f"{rows.table.name} has {len(columns)} action columns, but discrete actions need one. "
            "Number their combinations in one column, or choose with --action-columns."
        )
    hint = ""
    wrong = (action != np.rint(action)) | (action < 0) | (action >= EXACT_INTEGERS)
    if kind is None:
        named = plain_name(rows.table.header[columns[0]]).startswith(CONTINUOUS)
        # A few fractions among whole numbers are more likely typing errors than continuous actions.
        fractions = np.mean(action != np.rint(action))
        kind = "continuous" if named or len(columns) > 1 or fractions > 0.5 else "discrete"
        hint = " If the actions are amounts, pass --action-kind continuous."
    if kind == "continuous":
        return action
    problem = f"{{}} is not a discrete action. Number the actions 0, 1, 2 and so on.{hint}"
    rows.refuse(wrong & ~missing, "action", problem)
    return np.where(missing, NO_ACTION, action)[:, 0].astype(np.int32)


def _rewards(rows: Rows, options: Options) -> np.ndarray:
    if "reward" not in rows.columns:
        return np.zeros(len(rows["number"]), np.float32)
    reward = rows["reward"][:, 0]
    missing = np.isnan(reward)
    if options.fill_reward is None:
        problem = "the reward is missing. Write it in, or pass --fill-reward 0."
        rows.refuse(missing, "reward", problem)
    elif missing.any():
        reward[missing] = options.fill_reward
        rows.table.warn(f"filled {np.count_nonzero(missing):,} missing rewards.")
    if options.reward_range is not None:
        low, high = options.reward_range
        problem = (
            f"the reward {{}} is outside the range {low:g} to {high:g}. Correct it, rescale the "
            "column, or choose another with --reward-column."
        )
        rows.refuse((reward < low) | (reward > high), "reward", problem)
    return reward


def _terminated(rows: Rows, last: np.ndarray, reward: np.ndarray, options: Options) -> np.ndarray:
    ends, rule = {role: rows[role][:, 0] == 1 for role in rows.endings}, options.last_row
    for role in ends:
        fix = "Give those their own id, or write 0 here."
        problem = f"the trajectory ends here, but has later steps. {fix}"
        rows.refuse(ends[role] & ~last, role, problem)
    if options.unfinished:
        return np.zeros_like(last)
    explained = np.any(list(ends.values()), axis=0)
    for role in ends:
        problem = "this last row does not say how its trajectory ends. Write 0 or 1."
        rows.refuse(last & ~explained & np.isnan(rows[role][:, 0]), role, problem)
    if "terminated" in ends:
        return ends["terminated"]
    if "truncated" in ends:
        return last & ~ends["truncated"]
    if rule is None and np.any(reward[~last]):
        rows.table.warn(
            "rewards are dense and no column says how trajectories end, so every last row with a "
            "non-zero reward counts as terminal. Add terminated and truncated columns, or pass "
            "--last-row terminated, truncated or by-reward."
        )
    if rule in (None, "by-reward"):
        return last & (reward != 0)
    return last & (rule == "terminated")


def _warn_of_gaps(rows: Rows, last: np.ndarray) -> None:
    """Steps that mostly go up by one, but not always, suggest rows that were lost."""
    if rows.steps_are_times or "step" not in rows.columns:
        return
    inner = np.flatnonzero(~last)
    rise = rows["step"][inner + 1] - rows["step"][inner]
    gaps = inner[rise > 1]
    if len(gaps) and np.mean(rise == 1) >= 0.5:
        rows.table.warn(
            f"steps are skipped in {len(gaps):,} places, such as before row "
            f"{rows['number'][gaps[0] + 1]}. The rows on either side count as consecutive."
        )
