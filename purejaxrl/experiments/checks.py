"""What an experiment may not be. All of it is found on the host, before anything compiles."""

import jax

from purejaxrl.core.agent import check_actions
from purejaxrl.core.errors import UsageError
from purejaxrl.core.settings import declared_settings, validate
from purejaxrl.experiments.registry import agent_name
from purejaxrl.networks.torso import Torso, has_image
from purejaxrl.training.config import MemoryConfig
from purejaxrl.training.experiment import Experiment
from purejaxrl.training.memory import batch_shape, check_replay
from purejaxrl.training.plan import make_plan

GROUPS = ("agent", "loop", "memory", "evaluation", "curiosity")


def unavailable_settings(experiment: Experiment) -> dict[str, str]:
    """Return the dotted keys that this agent and environment cannot honour, with the reasons."""
    traits, name = experiment._traits, agent_name(experiment._module)
    reasons = {}
    if not traits.n_step:
        reasons["memory.n_step"] = f"{name} learns from single steps"
    if not traits.priorities:
        reasons["memory.prioritized"] = f"{name} reports no priorities"
    if not traits.sequences:
        reasons["memory.sequence_length"] = "only a recurrent dqn replays sequences"
    if not traits.demonstrations:
        for key in ("memory.demo_bonus", "loop.pretrain_updates"):
            reasons[key] = f"{name} does not learn from demonstrations"
    else:
        reasons["loop.normalize_rewards"] = (
            "the agent's returns give no scale for demonstrated rewards; use loop.symlog_rewards"
        )
    if traits.on_policy:
        replay = [f"memory.{field}" for field in declared_settings(MemoryConfig)]
        for key in (*replay, "loop.updates", "loop.warmup_steps"):
            reasons[key] = f"{name} learns from fresh rollouts, not from replay"
        if hasattr(experiment.agent, "n_step"):
            reasons["memory.n_step"] += "; set agent.n_step"
    if not has_image(experiment.env.spec):
        for group in ("agent", "curiosity"):
            if isinstance(getattr(getattr(experiment, group), "network", None), Torso):
                reasons[f"{group}.network.channels"] = "the observation holds no image"
    return reasons


def unavailable_error(key: str, reason: str) -> UsageError:
    """Build the error for a setting that would be ignored."""
    return UsageError(f"{key} cannot be used here: {reason}.")


def check_experiment(experiment: Experiment) -> None:
    """Raise a `UsageError` for the first thing that is wrong."""
    if not isinstance(experiment, Experiment):
        raise UsageError(f"Expected an Experiment, from preset(...), not {experiment!r}.")
    traits, name = experiment._traits, agent_name(experiment._module)
    check_actions(name, traits, experiment.env.spec)
    if not isinstance(experiment.steps, int) or experiment.steps < 1:
        raise UsageError(f"steps must be a whole number from 1, not {experiment.steps!r}.")
    for group in GROUPS:
        if getattr(experiment, group) is not None:
            validate(getattr(experiment, group), f"{group}.")
    _check_unavailable(experiment)
    if traits.demonstrations and experiment.demos is None:
        raise UsageError(f"{name} needs demonstrations: pass --demos FILE, or demos= in Python.")
    if experiment.demos is not None and not traits.demonstrations:
        raise UsageError(f"{name} cannot learn from demonstrations. Use dqfd.")
    plan = make_plan(experiment)
    if not traits.on_policy:
        check_replay(experiment, plan)
    if hasattr(experiment.agent, "check_batch"):
        experiment.agent.check_batch(batch_shape(experiment))


def _check_unavailable(experiment: Experiment) -> None:
    for key, reason in unavailable_settings(experiment).items():
        *path, field = key.split(".")
        group = experiment
        for part in path:
            group = getattr(group, part)
        value = getattr(group, field)
        if not isinstance(value, jax.core.Tracer) and value != getattr(type(group), field):
            raise unavailable_error(key, reason)
