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
    rows = sorted_rows(table, find_layout(table, options), options)
    last = np.diff(rows["trajectory"], append=-1) != 0
    _fill_features(rows, last, options.fill)
    action, reward = _actions(rows, options), _rewards(rows, options)
    terminated = _terminated(rows, last, reward, options)
    _warn_of_gaps(rows, last)
    return Dataset(
        observation=rows["observation"],
        action=action,
        reward=reward,
        next_observation=rows.values.get("next_observation"),
        terminated=terminated,
        truncated=last & ~terminated,
        trajectory=rows["trajectory"],
        step=rows["step"],
        position=rows["position"],
        feature_names=rows.layout.feature_names,
        _steps_are_times=rows.steps_are_times,
        **packed_ids(rows.ids),
    )


def _fill_features(rows: Rows, last: np.ndarray, fill: str | float | None) -> None:
    layout, observation = rows.layout, rows["observation"]
    following = rows.values.get("next_observation", observation[:0])
    missing, missing_next = np.isnan(observation), np.isnan(following)
    # A next observation that is wholly empty is unknown, which is no mistake.
    missing_next &= ~missing_next.all(1, keepdims=True)
    if fill is None:
        problem = f"the value is missing. {_FILL_HINT}"
        rows.refuse(missing, "observation", layout.features, problem)
        rows.refuse(missing_next, "next_observation", layout.following, problem)
        return
    for column in np.flatnonzero(missing.any(0) | missing_next.any(0)):
        values, holes = observation[:, column], missing[:, column]
        if not isinstance(fill, str):
            constant = fill
        elif holes.all():
            raise UsageError(
                f"{rows.table.name}: column {rows.table.header[layout.features[column]]!r} is "
                f"empty, so --fill {fill} has nothing to use. Remove it, or fill with a number."
            )
        else:
            average = np.mean if fill == "mean" else np.median
            constant = float(average(values[~holes].astype(np.float64)))
        if fill == "previous":
            carry_forward(values, holes, last)
        values[np.isnan(values)] = constant
        if len(following):
            at_end = values if fill == "previous" else constant
            guess = np.where(last, at_end, np.roll(values, -1))
            np.copyto(following[:, column], guess, where=missing_next[:, column])
    if count := np.count_nonzero(missing) + np.count_nonzero(missing_next):
        rows.table.warn(f"filled {count:,} missing feature values.")


def carry_forward(values: np.ndarray, holes: np.ndarray, last: np.ndarray) -> None:
    """Give each hole the value before it, in place. Those that start a trajectory stay holes."""
    source = np.where(~holes | np.roll(last, 1), np.arange(len(values)), 0)
    values[:] = values[np.maximum.accumulate(source)]


def _actions(rows: Rows, options: Options) -> np.ndarray:
    columns, kind = rows.layout.actions, options.action_kind
    if not columns:
        return np.full(len(rows["number"]), NO_ACTION, np.int32)
    action = rows["action"]
    missing = np.isnan(action)
    if not options.under_way:
        problem = "the action is missing. Write it in; actions are never filled."
        rows.refuse(missing, "action", columns, problem)
    if len(columns) > 1 and kind == "discrete":
        raise UsageError(
            f"{rows.table.name} has {len(columns)} action columns, but discrete actions need one. "
            "Number their combinations in one column, or choose with --action-columns."
        )
    hint = ""
    wrong = (action != np.rint(action)) | (action < 0) | (action >= EXACT_INTEGERS)
    if kind is None:
        named = plain_name(rows.table.header[columns[0]]).startswith(CONTINUOUS)
        # A few fractions among whole numbers are more likely slips than amounts.
        fractions = np.mean(action != np.rint(action))
        kind = "continuous" if named or len(columns) > 1 or fractions > 0.5 else "discrete"
        hint = " If the actions are amounts, pass --action-kind continuous."
    if kind == "continuous":
        return action
    problem = f"{{}} is not a discrete action. Number the actions 0, 1, 2 and so on.{hint}"
    rows.refuse(wrong & ~missing, "action", columns, problem)
    return np.where(missing, NO_ACTION, action)[:, 0].astype(np.int32)


def _rewards(rows: Rows, options: Options) -> np.ndarray:
    if rows.layout.reward is None:
        return np.zeros(len(rows["number"]), np.float32)
    reward, columns = rows["reward"][:, 0], [rows.layout.reward]
    missing = np.isnan(reward)
    if options.fill_reward is None:
        problem = "the reward is missing. Write it in, or pass --fill-reward 0."
        rows.refuse(missing, "reward", columns, problem)
    elif missing.any():
        reward[missing] = options.fill_reward
        rows.table.warn(f"filled {np.count_nonzero(missing):,} missing rewards.")
    if options.reward_range is not None:
        low, high = options.reward_range
        problem = (
            f"the reward {{}} is outside the range {low:g} to {high:g}. Correct it, rescale the "
            "column, or choose another with --reward-column."
        )
        rows.refuse((reward < low) | (reward > high), "reward", columns, problem)
    return reward


def _terminated(rows: Rows, last: np.ndarray, reward: np.ndarray, options: Options) -> np.ndarray:
    ends, rule = {}, options.last_row
    for name in ("terminated", "truncated"):
        if (column := getattr(rows.layout, name)) is not None:
            ends[name] = rows[name][:, 0] == 1
            problem = (
                "the trajectory ends here, but has later steps. Give those their own id, or "
                "write 0 here."
            )
            rows.refuse(ends[name] & ~last, name, [column], problem)
    if options.under_way:
        return np.zeros_like(last)
    explained = np.any(list(ends.values()), axis=0)
    for name in ends:
        problem = "this last row does not say how its trajectory ends. Write 0 or 1."
        unknown = last & ~explained & np.isnan(rows[name][:, 0])
        rows.refuse(unknown, name, [getattr(rows.layout, name)], problem)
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
    if rows.steps_are_times or rows.layout.step is None:
        return
    inner = np.flatnonzero(~last)
    rise = rows["step"][inner + 1] - rows["step"][inner]
    gaps = inner[rise > 1]
    if len(gaps) and np.mean(rise == 1) >= 0.5:
        rows.table.warn(
            f"steps are skipped in {len(gaps):,} places, such as before row "
            f"{rows['number'][gaps[0] + 1]}. The rows on either side count as consecutive."
        )
