"""Reproduce the figures on ICU-Sepsis, and write them into the docs.

    pip install scikit-learn && pip install --no-deps icu-sepsis==2.0.1
    python -m benchmarks.scores sepsis [SECTION...] [--samples N] [--first-seed S]

deadends  Dead-end values and the risk against the exact ones and a logistic regression, with clean
          and with noisy features, beside the published method. For docs/deadends.md.
policies  The exact survival of policies that bcq learns, and estimates of it. For docs/offline.md.

With no name, all run. The exit status is 1 if a target is missed.
"""

import sys
from collections.abc import Sequence
from typing import Any, Protocol

import purejaxrl as rl
from benchmarks import cli, published
from benchmarks.scores import sepsis_deadends, sepsis_policies


class Section(Protocol):
    """A module that measures some figures and publishes them."""

    def measure(self, seeds: Sequence[int]) -> dict[str, Any]:
        """Draw one sample of stays for each seed. Return what JSON can hold, with `met`."""

    def publish(self, figures: dict[str, Any]) -> None:
        """Write into the docs what `measure` gave, to which `seeds` and `machine` are added."""


SECTIONS: dict[str, Section] = {"deadends": sepsis_deadends, "policies": sepsis_policies}


def main() -> None:
    parser = cli.parser(__doc__)
    parser.add_argument("--samples", type=int, default=3, metavar="N")
    parser.add_argument("--first-seed", type=int, default=100, metavar="S")
    parser.add_argument("--docs-only", action="store_true", help="measure nothing")
    arguments = cli.parse_sections(parser, SECTIONS)
    if arguments.samples < 1:
        parser.error("--samples must be at least 1.")
    rl.use_cpu_cores()
    seeds = list(range(arguments.first_seed, arguments.first_seed + arguments.samples))
    met = True
    for name in arguments.sections or SECTIONS:
        if not arguments.docs_only:
            figures = SECTIONS[name].measure(seeds)
            published.record(
                "sepsis", name, figures | {"seeds": seeds, "machine": published.machine()}
            )
            print(f"{name}: {'met' if figures['met'] else 'MISSED'}", flush=True)
            met &= figures["met"]
        if recorded := published.load("sepsis").get(name):
            SECTIONS[name].publish(recorded)
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
