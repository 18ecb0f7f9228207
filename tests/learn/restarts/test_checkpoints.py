import shutil
from pathlib import Path

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import beliefjax as bj
from beliefjax.compute.profile import GPU, TPU, assuming
from beliefjax.learn.objective import routing

SEQUENCES = [[(i * j * j // 3) % 3 for j in range(4 + i)] for i in range(24)]
SAMPLES = Path(__file__).parents[2] / "samples"

ADAM = optax.adam(0.1)
# Its state holds a PRNG key, and numbers of a type that NumPy lacks.
NOISY_ADAM = optax.chain(
    optax.add_noise(1e-4, 0.55, jax.random.key(0)), optax.adam(0.1, mu_dtype="bfloat16")
)


def interrupt(path, at, **options):
    def progress(steps, _):
        if steps == at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bj.fit(SEQUENCES, 2, checkpoint=bj.Checkpoint(path), progress=progress, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"restarts": 40},
        {"restarts": 12, "optimizer": ADAM, "steps": 150},
        {"restarts": 2, "batch_size": 8, "steps": 120},
        {"restarts": 12, "optimizer": NOISY_ADAM, "steps": 60},
    ],
)
def test_an_interrupted_fit_resumes_to_the_same_result(tmp_path, options):
    whole, path, reports = bj.fit(SEQUENCES, 2, **options), tmp_path / "c.npz", []
    for at in (3, 9, whole.steps // 2, whole.steps - 2):
        interrupt(path, at, **options)
    resumed = bj.fit(
        SEQUENCES,
        2,
        checkpoint=bj.Checkpoint(path),
        progress=lambda n, _: reports.append(n),
        **options,
    )
    assert (reports[0], resumed.steps) == (whole.steps - 2, whole.steps)
    assert_allclose(resumed.parameters["emission"], whole.parameters["emission"], atol=1e-7)
    assert_allclose(resumed.shortfalls.eliminated, whole.shortfalls.eliminated, atol=1e-6)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_each_version_opens_and_one_of_another_fit_is_kept(tmp_path, version):
    sample = SAMPLES / f"checkpoint-{version}.npz"
    checkpoint, reports = bj.Checkpoint(shutil.copy(sample, tmp_path)), []
    for sequences, seed, word in ((SEQUENCES[1:], 0, "log"), (SEQUENCES, 1, "seed")):
        with pytest.raises(bj.InputError, match=f"differs in its {word}"):
            bj.fit(sequences, 2, restarts=2, seed=seed, checkpoint=checkpoint)
    assert (tmp_path / sample.name).read_bytes() == sample.read_bytes()
    fitted = bj.fit(
        SEQUENCES, 2, restarts=2, checkpoint=checkpoint, progress=lambda *r: reports.append(r)
    )
    assert reports[0] == (9, pytest.approx(np.load(sample)["field.values"].max()))
    assert fitted.converged


@pytest.mark.parametrize("version", [1, 2])
def test_a_users_optimiser_goes_on_from_its_state_in_an_early_version(tmp_path, version):
    options = {"restarts": 2, "optimizer": ADAM, "steps": 40}
    checkpoint = bj.Checkpoint(shutil.copy(SAMPLES / f"checkpoint-{version}-adam.npz", tmp_path))
    reports = []
    resumed = bj.fit(
        SEQUENCES, 2, checkpoint=checkpoint, progress=lambda n, _: reports.append(n), **options
    )
    whole = bj.fit(SEQUENCES, 2, **options)
    assert (reports[0], resumed.steps) == (9, 40)
    assert_allclose(resumed.parameters["emission"], whole.parameters["emission"], atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "device"),
    [({"restarts": 12}, TPU), ({"restarts": 2, "optimizer": NOISY_ADAM, "steps": 60}, GPU)],
)
def test_a_compiled_fit_resumes_on_its_device_or_on_the_host(
    tmp_path, monkeypatch, options, device
):
    monkeypatch.setattr(routing, "calls_per_dispatch", lambda *_: 1)
    paths = tmp_path / "device.npz", tmp_path / "host.npz"
    with assuming(device):
        whole = bj.fit(SEQUENCES, 2, **options)
        interrupt(paths[0], whole.steps - 5, **options)
        shutil.copy(*paths)
        resumed = bj.fit(SEQUENCES, 2, checkpoint=bj.Checkpoint(paths[0]), **options)
    assert (resumed.steps, resumed.log_likelihood) == (whole.steps, whole.log_likelihood)
    on_host = bj.fit(SEQUENCES, 2, checkpoint=bj.Checkpoint(paths[1]), **options)
    assert on_host.log_likelihood == pytest.approx(whole.log_likelihood, abs=1e-3)
