"""Measure every table of docs/performance.md, one after another. It takes about an hour.

    python -m benchmarks.speed everything --sb3-python PATH

That page lists what to install. A table whose needs are missing is reported, and left as it is.
"""

import subprocess
import sys

from benchmarks import cli

WITH_PEERS, OTHERS = (
    ("solving", "loop", "simulators"),
    ("calls", "pendulum", "adapters", "gpu_program"),
)


def main() -> None:
    args = cli.parser(__doc__, peers=True).parse_args()
    peers = ["--sb3-python", args.sb3_python] if args.sb3_python else []
    failed = []
    for name in (*WITH_PEERS, *OTHERS):
        line = [sys.executable, "-m", "benchmarks.speed", name]
        if subprocess.run(line + peers if name in WITH_PEERS else line).returncode:
            failed.append(name)
    if failed:
        raise SystemExit(f"Failed, or missed a limit: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
