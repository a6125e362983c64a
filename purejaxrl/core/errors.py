"""Errors: a user's mistake, their simulator's own, and a run's. This imports nothing heavy."""

import collections
import contextlib
import difflib
import errno
from collections.abc import Iterable, Iterator

# Stable-Baselines3's names, several of which look like settings of ours that mean something else.
_SB3_NAMES = {
    "buffer_size": ["memory.capacity"],
    "clip_range": ["agent.clip"],
    "ent_coef": ["agent.entropy_weight", "agent.temperature"],
    "exploration_final_eps": ["agent.epsilon_end"],
    "exploration_fraction": ["agent.epsilon_fraction"],
    "exploration_initial_eps": ["agent.epsilon_start"],
    "gradient_steps": ["loop.updates"],
    "learning_starts": ["loop.warmup_steps"],
    "n_critics": ["agent.num_critics", "agent.critics"],
    "n_envs": ["loop.num_envs"],
    "n_epochs": ["agent.epochs"],
    "n_steps": ["loop.rollout_steps"],
    "net_arch": ["agent.network.hidden_sizes"],
    "normalize_advantage": ["agent.normalize_advantages"],
    "policy_delay": ["agent.actor_period"],
    "target_update_interval": ["agent.target_period"],
    "tau": ["agent.target_rate"],
    "total_timesteps": ["steps"],
    "train_freq": ["loop.rollout_steps"],
    "vf_coef": ["agent.value_weight"],
}
_failures: collections.deque[BaseException] = collections.deque(maxlen=16)


class UsageError(ValueError):
    """A mistake in what was asked for. The message names the cause and the fix."""


class RunError(OSError):
    """A failure of the disk or of another process. The message says how to go on."""


class LostContact(RunError):
    """Another process of the job has ended."""

    def __str__(self) -> str:
        return "Lost contact with another process. Start all of them again with `purejaxrl resume`."


class CannotShare(UsageError):
    """Several processes cannot share a job that one might train. Nothing has been written."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """Build the error for a misspelt name, with the nearest known one."""
    by_lower_case = {option.lower(): option for option in known}
    wanted = str(name).lower()
    same_ending = [option for option in by_lower_case if option.endswith(f".{wanted}")]
    abbreviated = [option for option in by_lower_case if _initials(option) == _last_part(wanted)]
    if kind == "setting" and (meant := _SB3_NAMES.get(_last_part(wanted))):
        names = set(map(_last_part, by_lower_case))
        ours = next((key for key in meant if _last_part(key) in names), meant[0])
        return UsageError(f"Unknown {kind} {name!r}. Did you mean {ours!r}?")
    nearest = (
        same_ending
        or abbreviated
        or difflib.get_close_matches(wanted, by_lower_case, n=1, cutoff=0.6)
    )
    if nearest:
        return UsageError(f"Unknown {kind} {name!r}. Did you mean {by_lower_case[nearest[0]]!r}?")
    options = ", ".join(by_lower_case.values()) or "(there are none)"
    return UsageError(f"Unknown {kind} {name!r}. Choose from: {options}.")


def check_known(kind: str, names: Iterable[str], known: Iterable[str]) -> None:
    """Refuse the first of `names` that is not among the `known` ones."""
    known = list(known)
    if unknown := [name for name in names if name not in known]:
        raise unknown_name(kind, unknown[0], known)


def no_effect(key: str, why: str) -> UsageError:
    """Build the error for a setting that would be ignored. `why` continues the sentence."""
    return UsageError(f"{key} has no effect {why}.")


def is_out_of_memory(error: BaseException) -> bool:
    """Tell whether Python, NumPy or XLA could not allocate an array."""
    by_xla = any(words in str(error) for words in ("RESOURCE_EXHAUSTED", "Out of memory"))
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and by_xla)


def is_disk_full(error: BaseException) -> bool:
    """Tell whether a write met the end of a disk, of a quota or of a file's allowed size."""
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def own_errors() -> Iterator[None]:
    """Raise what a simulator raised within this block, which XLA would turn into its own error."""
    before = list(_failures)
    try:
        yield
    except Exception as error:
        first = next((failure for failure in _failures if failure not in before), error)
        if first is error:
            raise
        raise first from first.__cause__


@contextlib.contextmanager
def simulating() -> Iterator[None]:
    """Keep any exception of this block for `own_errors`."""
    try:
        yield
    except BaseException as error:
        keep_failure(error)
        raise


def keep_failure(error: BaseException) -> None:
    """Keep a simulator's exception for `own_errors`."""
    _failures.append(error)


def _last_part(key: str) -> str:
    return key.rpartition(".")[2]


def _initials(key: str) -> str | None:
    """Return "lr" for "agent.learning_rate"."""
    words = _last_part(key).split("_")
    return "".join(word[:1] for word in words) if len(words) > 1 else None
