"""Two real processes on loopback, with explicit addresses and no cluster detection."""

import contextlib
import json
import socket
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.speed.kill_and_resume import kill_during
from tests.runs import tiny_run
from tests.runs.tiny_run import SEEDS

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def two_processes(*arguments, cache):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        cluster = [f"--coordinator=127.0.0.1:{probe.getsockname()[1]}", "--processes=2"]
    piped = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    processes = [
        tiny_run.command(
            *arguments, *cluster, f"--process-id={id}", devices=1, cache=cache, **piped
        )
        for id in range(2)
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


@pytest.mark.skipif(sys.platform != "linux", reason="needs Gloo and SIGKILL")
def test_two_processes_finish_a_run_after_one_is_killed(tmp_path):
    out = tmp_path / "shared"
    train = ["train", *tiny_run.ARGUMENTS, f"--seeds={SEEDS}", "--checkpoint-seconds=0"]
    with two_processes(*train, "--out", out, cache=tmp_path) as (first, second):
        kill_during(second, out, rows=2 * SEEDS, in_write=False)
        printed = first.communicate(timeout=600)[0]
        assert first.returncode == 1 and "Lost contact" in printed, printed
    assert not (out / "summary.json").exists()
    assert list(out.glob("checkpoints/0*/state-*"))

    with two_processes("resume", out, "--checkpoint-seconds=60", cache=tmp_path) as processes:
        printed = [process.communicate(timeout=600)[0] for process in processes]
        assert [process.returncode for process in processes] == [0, 0], printed
    assert ["final return" in text for text in printed] == [True, False]
    assert "damaged" not in printed[0]

    alone = tiny_run.trained_alone_alike(out, SEEDS)
    summary = json.loads((out / "summary.json").read_text())
    assert summary["final_returns"] == alone.summary["final_returns"]
    with np.load(out / "policies/run-7.npz") as ours:
        for name, array in alone.policy(7).arrays.items():
            np.testing.assert_allclose(ours[name], array, rtol=1e-3, atol=1e-6)
    assert (out / "curve.png").read_bytes().startswith(b"\x89PNG")
