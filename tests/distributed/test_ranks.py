"""Jobs of two and three ranks under a real `mpiexec`, against a single process."""

import os
import pickle
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import lazulite as lz
from distributed import jobs
from lazulite import distributed, launcher
from lazulite.backends.cpu.cores import usable_cores

pytestmark = [pytest.mark.cpu, pytest.mark.xdist_group("mpi")]

LIKE_ONE_PROCESS = [
    *("fit", "weighted_labels", "summed_and_accumulated", "idle_ranks", "branches"),
    *("plain_loop", "stopped_by_one", "weighted_and_accumulated"),
    *("plain_loop_with_ignored_labels", "written_buffers"),
]
OTHERS = [
    *("other_passes", "programs", "noise", "collectives", "surroundings", "refusals"),
    "interrupted",
]
ENVIRONMENT = {"PYTHONPATH": os.fspath(Path(lz.__file__).parents[1]), "LAZULITE_THREADS": ""}


def launch(ranks, folder, *names):
    mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or "mpiexec"
    # mpiexec itself ends every rank when its time is up.
    settings = {"MPIEXEC_TIMEOUT": "240", "CUDA_VISIBLE_DEVICES": "4,7"}
    return subprocess.run(
        [mpiexec, "-n", str(ranks), sys.executable, jobs.__file__, folder, *names],
        env=os.environ | ENVIRONMENT | settings,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


def results_of(done, ranks, folder):
    assert done.returncode == 0, done.stderr
    return [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(ranks)]


@pytest.fixture(scope="module", params=[2, 3])
def job(request, tmp_path_factory):
    """For each function of `jobs`, the results of all ranks."""
    ranks, folder = request.param, tmp_path_factory.mktemp("job")
    names = LIKE_ONE_PROCESS + OTHERS
    results = results_of(launch(ranks, folder, *names), ranks, folder)
    return {name: [each[name] for each in results] for name in names}


def assert_matches(results, expected):
    for result in results:
        assert_equal(result, results[0])
    assert results[0].keys() == expected.keys()
    for key, value in expected.items():
        assert_allclose(results[0][key], value, rtol=1e-5, atol=1e-5, err_msg=key)


@pytest.mark.parametrize("name", LIKE_ONE_PROCESS)
def test_ranks_end_where_one_process_does(job, name, interpreter):
    assert_matches(job[name], getattr(jobs, name)())


def test_only_a_pass_in_the_loop_and_on_its_thread_is_averaged(job):
    ranks = len(job["other_passes"])
    for rank, slopes in enumerate(job["other_passes"]):
        assert_allclose(slopes, [(ranks + 1) / 2, rank + 1, rank + 1], rtol=1e-6)


def test_a_step_is_two_compiled_programs_that_are_reused(job):
    for result in job["programs"]:
        assert result == (2, 0, True)


def test_dropout_differs_by_rank_and_step_but_statistics_do_not(job):
    masks = [mask.tobytes() for result in job["noise"] for mask in result.pop("masks")]
    assert len(set(masks)) == len(masks) == 3 * len(job["noise"])
    for result in job["noise"]:
        assert_equal(result, job["noise"][0])
        assert_allclose(result["0.running_mean"], jobs.X[:36].mean(0), atol=1e-6)
        assert result["0.num_batches_tracked"] == 3


def test_collectives(job):
    ranks = len(job["collectives"])
    assert job["collectives"][1].pop("alone") == (1, (4, 3))
    for result in job["collectives"]:
        assert result == {
            "sum": [sum(range(ranks)), ranks],
            "mean": (ranks - 1) / 2,
            "max": [ranks - 1, 0],
            "tensor": [ranks - 1] * 2,
            "object": {"from": 0},
        }


def test_ranks_share_a_seed_the_cores_and_the_gpus(job):
    results = job["surroundings"]
    assert len({result["draws"] for result in results}) == 1
    assert {result["threads"] for result in results} == {max(1, usable_cores() // len(results))}
    assert [result["gpu"] for result in results] == ["4", "7", "4"][: len(results)]


def test_a_child_process_is_no_rank_and_never_imports_mpi(job):
    assert job["surroundings"][0]["child"].split() == ["1", "False"]


def test_mistakes_raise_on_every_rank(job):
    for messages in job["refusals"]:
        assert "rank 1 has other data than rank 0" in messages["data"]
        assert "define state_dict and merge" in messages["metric"]
        assert "rank 0 is at all_reduce('sum') of shape (); rank 1 is at barr" in messages["call"]
        assert "37 rows in one part and 5 in another" in messages["axes"]


def test_ctrl_c_on_one_rank_saves_the_run_which_resumes_to_the_same_bits(job):
    for message, resumed, unbroken in job["interrupted"]:
        assert "saved at step 4" in message
        assert_equal(resumed, unbroken)


def test_a_killed_job_resumes_on_other_numbers_of_ranks(tmp_path, interpreter):
    assert launch(2, tmp_path, "killed").returncode != 0
    shutil.copytree(tmp_path / "killed", tmp_path / "copy")
    done = launch(3, tmp_path, "resumed")
    lines = done.stdout.splitlines()
    assert lines[0] == "Resuming after 1 of 2 epochs, at step 6"
    assert len(lines) == 2  # only rank 0 prints
    unbroken = jobs.saving(tmp_path / "unbroken")
    assert_matches([each["resumed"] for each in results_of(done, 3, tmp_path)], unbroken)
    assert_matches([jobs.saving(tmp_path / "copy")], unbroken)


@pytest.mark.parametrize(
    ("name", "messages"),
    [
        ("bad_label", ["IndexError", "7", "on: rank 1 of 2"]),
        ("early_exit", ["no more for me", "rank 1 is at the end of the script"]),
    ],
)
def test_a_failure_on_one_rank_ends_the_job_with_its_message(tmp_path, name, messages):
    done = launch(2, tmp_path, name)
    assert done.returncode == 1
    for message in messages:
        assert message in done.stderr


def test_the_launcher_of_another_mpi_is_refused():
    settings = os.environ | ENVIRONMENT | {"OMPI_COMM_WORLD_SIZE": "4"}
    command = [sys.executable, "-c", "import lazulite"]
    done = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=120)
    assert "the launcher started 4 ranks, but MPI sees 1" in done.stderr


def test_slurm_tasks_are_ranks_only_with_pmix(monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    assert launcher.launched_ranks() == 1
    monkeypatch.setenv("PMIX_RANK", "0")
    assert launcher.launched_ranks() == 4


def test_a_single_process_is_a_job_of_one_rank():
    assert (distributed.rank(), distributed.world_size()) == (0, 1)
    assert distributed.all_reduce(2.5, "mean") == 2.5
    assert distributed.broadcast("text") == "text"
    batches = [(jobs.X, jobs.Y)]
    assert distributed.parallel(batches, jobs.mlp()) is batches


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: distributed.all_reduce(1, "product"), "op is one of"),
        (lambda: distributed.all_reduce(lz.tensor([1]), "mean"), "cannot hold a mean"),
        (lambda: distributed.broadcast(1, src=1), "a rank from 0 to 0"),
        (lambda: distributed.parallel((np.ones(3), np.ones(3)), jobs.mlp()), "first argument"),
        (lambda: distributed.parallel([]), "after the data"),
        (lambda: distributed.parallel([], jobs.mlp(), reduction="none"), "'mean' or 'sum'"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
