"""One episode of a policy as a GIF."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from PIL import Image, ImageDraw

from purejaxrl.core.errors import UsageError
from purejaxrl.core.files import write_whole
from purejaxrl.core.spec import PyTree
from purejaxrl.core.transition import Transition
from purejaxrl.envs.adapter import Env, EnvState
from purejaxrl.policies.collect import fresh_key
from purejaxrl.policies.drawing import drawer
from purejaxrl.policies.policy import Policy

_MOST_FRAMES = 500
_CAPTION_HEIGHT = 22
_FRAME_MS, _SHORT_EPISODE_FRAME_MS, _LAST_FRAME_MS = 40, 200, 1000
_SHORT_EPISODE = 50


def check_destination(path: Path, overwrite: bool) -> None:
    """Refuse a path that cannot take the GIF, before any work is done."""
    if path.suffix.lower() != ".gif" or path.is_dir():
        raise UsageError(f"--gif needs a file name that ends in .gif, not {path}.")
    if path.exists() and not overwrite:
        raise UsageError(f"{path} already exists. Choose another name, or pass --overwrite.")


def write_gif(policy: Policy, env: Env, seed: int, path: Path) -> tuple[int, float]:
    """Draw the states on which the policy acted, and return the episode's length and return."""
    draw, stride = drawer(env), 1
    kept: list[tuple[int, EnvState, float]] = []
    for moment in _episode(policy, env, seed):
        if moment[0] % stride == 0:
            kept.append(moment)
        if len(kept) > _MOST_FRAMES:  # A long episode is thinned evenly, to bound the memory.
            kept, stride = kept[::2], 2 * stride
    last_step, _, total = moment
    kept = kept if kept[-1] is moment else [*kept, moment]
    frames = [
        _captioned(draw(jax.device_get(state)), f"step {step + 1}    return {so_far:.5g}")
        for step, state, so_far in kept
    ]
    pace = _FRAME_MS if len(frames) > _SHORT_EPISODE else _SHORT_EPISODE_FRAME_MS
    durations = [pace] * (len(frames) - 1) + [_LAST_FRAME_MS]
    content = io.BytesIO()
    frames[0].save(
        content, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0
    )
    write_whole(path, content.getvalue())
    return last_step + 1, total


def _episode(policy: Policy, env: Env, seed: int) -> Iterator[tuple[int, EnvState, float]]:
    """Yield each step's number, the state before it, and the return after it."""
    reset_key, key = jax.random.split(fresh_key(seed))
    state, carry, total = jax.jit(Env.reset)(env, reset_key), None, 0.0
    for step in range(int(env.params.max_steps_in_episode)):
        following, carry, key, moved = _move(policy, env, state, carry, key)
        total += float(moved.reward)
        yield step, state, total
        if moved.terminated or moved.truncated:
            return
        state = following


@jax.jit
def _move(
    policy: Policy, env: Env, state: EnvState, carry: PyTree, key: jax.Array
) -> tuple[EnvState, Any, jax.Array, Transition]:
    key, step_key = jax.random.split(key)
    action, carry = policy.step(state.observation, carry)
    state, moved = env.step(step_key, state, action)
    return state, carry, key, moved


def _captioned(picture: Image.Image, text: str) -> Image.Image:
    frame = Image.new("RGB", (max(picture.width, 200), picture.height + _CAPTION_HEIGHT), "white")
    frame.paste(picture, ((frame.width - picture.width) // 2, _CAPTION_HEIGHT))
    ImageDraw.Draw(frame).text((6, 3), text, fill="#333333", font_size=14)
    return frame.quantize(method=Image.Quantize.MAXCOVERAGE)
