"""Learn LifeGate's dead-ends from random play, and draw the values beside the exact ones.

python examples/lifegate_maps.py [--quick] [--out lifegate_maps.png]
"""

import argparse
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

import purejaxrl as rl
from purejaxrl import data, deadend

ENDS = {"#": ("#555555", ""), "G": ("#009E73", "+1"), "X": ("#000000", "−1")}


def random_episodes(count):
    """Play whole episodes with random actions, from starts all over the grid."""
    env = rl.make_env("LifeGate", spread_starts=True)

    def step(state, keys):
        return env.step(keys[0], state, jax.random.randint(keys[1], (), 0, env.spec.num_actions))

    def play(keys):
        return jax.lax.scan(step, env.reset(keys[0, 0]), keys[1:])[1]

    keys = jax.random.split(jax.random.key(0), (count, env.params.max_steps_in_episode + 1, 2))
    steps = jax.device_get(jax.jit(jax.vmap(play))(keys))
    done = steps.terminated | steps.truncated
    first_episode = np.cumsum(done, axis=1) == done
    return data.from_transitions(jax.tree.map(lambda leaf: leaf[first_episode], steps))


def learned_q_values(model):
    """Return the ensemble's mean Q_D and Q_R, indexed [network, y, x, action]."""
    y, x = np.indices((10, 10)).reshape(2, -1)
    return np.mean(model.q_values(np.column_stack([x, y])), axis=1).reshape(2, 10, 10, -1)


def draw_maps(learned, exact, grid):
    """Draw each state's value, the median over actions, with the dead-ends outlined."""
    figure = Figure(figsize=(9, 8.4), layout="constrained")
    learned = np.where(np.isnan(exact), np.nan, learned)
    looks = (("D", "Oranges_r", -1), ("R", "Blues", 0))
    for side, (row, (name, colours, low)) in enumerate(
        zip(figure.subplots(2, 2, sharex=True, sharey=True), looks, strict=True)
    ):
        error = np.nanmean(np.abs(learned[side] - exact[side]))
        titles = (f"Learned {name} (mean error of Q: {error:.3f})", f"Exact {name}")
        for axes, q, title in zip(row, (learned[side], exact[side]), titles, strict=True):
            values = np.median(q, axis=-1)
            image = axes.imshow(values, cmap=colours, vmin=low, vmax=low + 1)
            for (y, x), cell in np.ndenumerate(grid):
                fill, text = ENDS.get(cell, (None, f"{values[y, x]:z.2f}".replace("-", "−")))
                if fill:
                    axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, color=fill))
                ink = "white" if fill or abs(values[y, x]) > 0.6 else "black"
                axes.text(x, y, text, ha="center", va="center", fontsize=7, color=ink)
            dead = np.argwhere(grid == "d")[:, ::-1]
            size = np.ptp(dead, axis=0) + 1
            axes.add_patch(Rectangle(dead.min(0) - 0.5, *size, fill=False, ec="#F0E442", lw=2.5))
            axes.set(title=title, xticks=range(10), yticks=range(10), xlabel="x", ylabel="y")
            axes.label_outer()
        figure.colorbar(image, ax=row, shrink=0.8, label="Median over actions")
    figure.suptitle("LifeGate: the yellow line encloses the dead-ends")
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="rough maps from a short fit")
    parser.add_argument("--out", type=Path, default=Path("lifegate_maps.png"))
    arguments = parser.parse_args()
    rl.use_cpu_cores()
    from purejaxrl.envs import lifegate  # Only now: importing gymnax fixes JAX's devices.

    settings = {"seeds": 1, "updates": 1000, "target_period": 20} if arguments.quick else {}
    episodes = random_episodes(2000 if arguments.quick else 10_000)
    model = deadend.fit(episodes, progress=True, **settings)
    exact = np.stack(lifegate.exact_q_values())
    learned = learned_q_values(model)
    draw_maps(learned, exact, lifegate.GRID).savefig(arguments.out, dpi=100)
    print(f"Wrote {arguments.out}. Mean error of Q: {np.nanmean(np.abs(learned - exact)):.3f}")


if __name__ == "__main__":
    main()
