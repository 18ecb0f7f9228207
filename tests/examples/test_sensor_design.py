import numpy as np
import pytest

import beliefjax as bj


@pytest.mark.slow
def test_tuned_thresholds_match_a_grid_s_best_with_a_tenth_of_its_calls(example):
    run = example("Designing a sensor")
    assert (len(run.values), len(run.grid)) == (10, 105)
    values = [run.values[0], max(run.values), run.grid_values.max()]
    assert np.array(values) == pytest.approx([53.1, 76.5, 76.2], abs=0.15)
    assert np.array(run.tuned) == pytest.approx([1.3, 2.2], abs=0.15)
    assert run.grid[run.grid_values.argmax()].tolist() == [1, 2]

    solved = bj.solve(run.machine(run.tuned), gap=3)
    assert solved.lower == pytest.approx(float(max(run.values)), rel=0.005)
