"""One episode of a policy as a GIF."""

import io
from collections.abc import Iterator
from pathlib import Path

import jax
from PIL import Image, ImageDraw

from purejaxrl.core.files import write_whole
from purejaxrl.core.transition import Transition
from purejaxrl.core.trees import take
from purejaxrl.envs.adapter import Env, EnvState
from purejaxrl.policies.drawing import drawer
from purejaxrl.policies.policy import Policy
from purejaxrl.policies.scoring import fresh_key, reset
from purejaxrl.training.acting import Episodes, act_and_step

_MOST_FRAMES = 500
_CAPTION_HEIGHT = 22
_FRAME_MS, _SHORT_EPISODE_FRAME_MS, _LAST_FRAME_MS = 40, 200, 1000
_SHORT_EPISODE = 50


def write_gif(policy: Policy, env: Env, seed: int, path: Path) -> tuple[int, float]:
    """Draw the states on which the policy acted, and return the episode's length and return."""
    draw, stride = drawer(env), 1
    kept: list[tuple[int, EnvState, float]] = []
    for latest in _episode(policy, env, seed):
        if latest[0] % stride == 0:
            kept.append(latest)
        if len(kept) > _MOST_FRAMES:  # A long episode is thinned evenly, to bound the memory.
            kept, stride = kept[::2], 2 * stride
    last_step, _, total = latest
    kept = kept if kept[-1] is latest else [*kept, latest]
    frames = [
        _captioned(draw(take(jax.device_get(state), 0)), f"step {step + 1}    return {so_far:.5g}")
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
    """Yield each step's number, the state before it as a batch of one, and the return after it."""
    reset_key, key = jax.random.split(fresh_key(seed))
    running, total = reset(env, policy, reset_key[None]), 0.0
    for step in range(int(env.params.max_steps_in_episode)):
        before = running.envs
        running, key, transition = _step(policy, env, running, key)
        total += transition.reward.item()
        yield step, before, total
        if transition.done.item():
            return


@jax.jit
def _step(
    policy: Policy, env: Env, running: Episodes, key: jax.Array
) -> tuple[Episodes, jax.Array, Transition]:
    key, env_key = jax.random.split(key)
    actor, act_key = policy._actor(), jax.random.key(0)
    running, transition = act_and_step(actor, env, running, act_key, env_key[None], explore=False)
    return running, key, transition


def _captioned(picture: Image.Image, text: str) -> Image.Image:
    frame = Image.new("RGB", (max(picture.width, 200), picture.height + _CAPTION_HEIGHT), "white")
    frame.paste(picture, ((frame.width - picture.width) // 2, _CAPTION_HEIGHT))
    ImageDraw.Draw(frame).text((6, 3), text, fill="#333333", font_size=14)
    return frame.quantize(method=Image.Quantize.MAXCOVERAGE)
