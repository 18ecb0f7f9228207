"""The benchmark runs, and each of its checks can fail."""

import json
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest

from beliefjax.benchmark import jobs, runner
from beliefjax.compute.profile import CPU, GPU, assuming
from beliefjax.stats.estimates import Estimate

TINY = jobs.Setting(scale=0.001, dtype=np.dtype("float64"))


def test_a_failure_is_reported_and_the_other_jobs_still_run(program, monkeypatch):
    def out_of_memory(_):
        raise MemoryError("no room")

    monkeypatch.setitem(jobs.JOBS, "plan", out_of_memory)
    printed = program("benchmark --size 0.001 --only plan,policy --out figures.json", status=1)
    record = json.loads(Path("figures.json").read_text())
    failed, passed = record["jobs"]
    assert printed.out.startswith("FAILED: plan.")
    assert (failed["passed"], failed["check"]) == (False, "MemoryError: no room")
    assert (passed["passed"], record["device"], record["dtype"]) == (True, "cpu", "float64")
    assert min(passed["seconds"], passed["compile_seconds"], passed["share_of_product_rate"]) > 0


def test_an_unknown_job_is_refused(program):
    assert 'did you mean "gradient"' in program.refusal("benchmark --only gradeint")


def test_jobs_grow_with_an_accelerator_s_rate_up_to_its_nominal_speed():
    for assumed, scales in ((CPU, [1, 1, 1]), (GPU, [1, 4, 16])):
        with assuming(assumed):
            assert list(map(runner.scale_for, (1e10, 5e11, 1e14))) == scales


def slightly_wrong(answer):
    def off(leaf):
        return leaf * 1.0001 if np.asarray(leaf).dtype.kind == "f" else leaf

    return jax.tree.map(off, answer)


def with_wrong_contrast(learned):
    first, last = learned.stages
    contrast = slightly_wrong(first.contrast)
    return replace(learned, stages=(replace(first, contrast=contrast), last))


def with_wrong_estimate(evaluation):
    pdis: Estimate = evaluation.estimates["pdis"]
    return replace(evaluation, estimates={"pdis": replace(pdis, value=pdis.value + 1e-3)})


def with_wrong_bounds(solution):
    return replace(solution, lower=solution.upper + 20, upper=solution.upper + 20)


SPOILERS = {
    "simulate": lambda episodes: replace(episodes, returns=episodes.returns + 10),
    "fit": lambda fitted: replace(fitted, log_likelihood=fitted.log_likelihood + 0.01),
    "solve": with_wrong_bounds,
    "evaluate": with_wrong_estimate,
    "regime": with_wrong_contrast,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", jobs.JOBS)
def test_each_check_passes_its_answer_and_fails_a_wrong_one(name):
    job = jobs.JOBS[name](TINY)
    answer = job.work()
    job.check(answer)
    with pytest.raises(jobs.WrongAnswerError):
        job.check(SPOILERS.get(name.split("-")[0], slightly_wrong)(answer))
