import numpy as np

from purejaxrl.reports.summary import rank


def test_a_diverged_run_counts_as_the_lowest_return_on_its_own_task():
    grid = [{"env.size": size, "agent.gamma": gamma} for size in (1, 2) for gamma in (0.5, 0.9)]
    finals = np.array([4, np.nan, 6, 8, 1, np.nan, np.nan, np.nan])
    curves = np.array([[3, 3, -2, -np.inf, -9, 0, np.nan, np.nan]]).T
    ranking = rank(grid, finals, curves)
    assert [point["settings"] for point in ranking] == [grid[1], grid[0], grid[2], grid[3]]
    assert [point["iqm"]["value"] for point in ranking] == [7, (4 - 2) / 2, (1 - 9) / 2, -9]
    assert [point["diverged"] for point in ranking] == [0, 1, 1, 2]
    assert ranking[1]["iqm_without_diverged"]["value"] == 4
    assert ranking[3]["iqm_without_diverged"] is None
