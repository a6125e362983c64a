import json
from pathlib import Path

import numpy as np

from purejaxrl.reports.summary import describe, rank, read_summary


def test_a_diverged_run_counts_as_the_lowest_return_on_its_own_task():
    grid = [{"env.size": size, "agent.gamma": gamma} for size in (1, 2) for gamma in (0.5, 0.9)]
    finals = np.array([4, np.nan, 6, 8, 1, np.nan, np.nan, np.nan])
    curves = np.array([[3, 3, -2, -np.inf, -9, 0, np.nan, np.nan]]).T
    ranking = rank(grid, finals, curves)
    assert [point["settings"] for point in ranking] == [grid[1], grid[0], grid[2], grid[3]]
    assert [point["iqm"]["value"] for point in ranking[:3]] == [7, (4 - 2) / 2, (1 - 9) / 2]
    assert [point["diverged"] for point in ranking] == [0, 1, 1, 2]
    assert ranking[1]["iqm_without_diverged"]["value"] == 4
    assert ranking[3]["iqm"] is ranking[3]["iqm_without_diverged"] is None


def test_the_headline_counts_diverged_seeds_and_gives_no_score_if_all_did(tmp_path):
    stored = Path(__file__).parents[1] / "fixtures" / "runs" / "finished" / "summary.json"
    summary = json.loads(stored.read_text())

    def diverge(count):
        finals = np.where(np.arange(7) < count, np.nan, 500.0)
        for run in summary["runs"][:count]:
            run["diverged_at_step"] = 100
        summary["ranking"] = rank([{}], finals, np.full((7, 1), 20.0))
        return describe(summary).splitlines()[0]

    assert diverge(1).endswith("95% interval; 1 diverged)") and "500.0" in diverge(1)
    assert diverge(7).endswith(": no final return, as every seed diverged")
    # The first release stored a score for it.
    summary["ranking"][0]["iqm"] = {"value": 20.0, "low": 20.0, "high": 20.0}
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    assert read_summary(tmp_path)["ranking"][0]["iqm"] is None
