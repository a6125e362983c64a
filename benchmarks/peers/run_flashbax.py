"""Time flashbax's full prioritized buffer: add, sample, then set the sampled priorities.

One such cycle counts as one step.
"""

import flashbax
import jax
import measure
from cycle import ADDED, CAPACITY, CYCLES, SAMPLED, priorities_from, transitions


def main() -> None:
    args = measure.make_parser(__doc__, workload=False, split=True).parse_args()
    if args.split:
        measure.share_cores(args.seeds)

    def fill(key):
        batch = transitions(key, CAPACITY)
        return buffer.add(buffer.init(jax.tree.map(lambda leaf: leaf[0], batch)), batch)

    def run_cycles(state, key):
        add_key, sample_key = jax.random.split(key)
        added = transitions(add_key, ADDED)

        def cycle(state, key):
            state = buffer.add(state, added)
            sample = buffer.sample(state, key)
            priorities = priorities_from(sample.experience)
            return buffer.set_priorities(state, sample.indices, priorities), None

        return jax.lax.scan(cycle, state, jax.random.split(sample_key, CYCLES))[0]

    run = jax.jit(measure.over_seeds(run_cycles, args.seeds, split=args.split), donate_argnums=0)
    buffer = flashbax.make_prioritised_item_buffer(
        CAPACITY, SAMPLED, SAMPLED, add_batches=True, device=jax.default_backend()
    )
    keys = jax.random.split(jax.random.key(0), (args.repeats + 1, args.seeds))
    # Filling is slow, so one key fills one buffer and vmap copies it to the seeds.
    copy = measure.over_seeds(lambda _: fill(jax.random.key(1)), args.seeds, split=args.split)
    state = jax.block_until_ready(jax.jit(copy)(keys[0]))
    compiled, compile_seconds = measure.timed(lambda: run.lower(state, keys[0]).compile())

    def cycles_per_second(keys: jax.Array) -> float:
        nonlocal state
        state, seconds = measure.timed(lambda: jax.block_until_ready(compiled(state, keys)))
        return CYCLES * args.seeds / seconds

    rates = [cycles_per_second(keys[1 + repeat]) for repeat in measure.turns(args)]
    measure.report("flashbax", rates, compile_seconds=compile_seconds, peak=measure.peak_bytes())


if __name__ == "__main__":
    main()
