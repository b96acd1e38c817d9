"""Joining the job, in a process that an MPI launcher started. No other process imports MPI.

This happens on import, before a script can draw a random number, choose a GPU or fail.
"""

from __future__ import annotations

import atexit
import os
import sys
import time
from typing import Any

from lazulite.core.extras import require

# How MPICH and its kin, Open MPI, and Slurm's PMIx tell a process that it is a rank.
_PREFIXES = ("PMI_", "OMPI_COMM_WORLD_", "PMIX_RANK")


def launched_ranks() -> int:
    """How many processes the launcher says that it started."""
    size = os.environ.get("PMI_SIZE") or os.environ.get("OMPI_COMM_WORLD_SIZE")
    if not size and "PMIX_RANK" in os.environ:  # Slurm counts tasks that are not ranks, too
        size = os.environ.get("SLURM_STEP_NUM_TASKS")
    return int(size or 1)


def join() -> None:
    expected = launched_ranks()
    if expected == 1:
        return
    from lazulite.train import randomness, ranks

    mpi = require("mpi4py.MPI", "mpi")
    if mpi.COMM_WORLD.size != expected:
        raise RuntimeError(
            f"the launcher started {expected} ranks, but MPI sees {mpi.COMM_WORLD.size}.\n"
            f"  fix: use the mpiexec that came with this MPI, which is {mpi.get_vendor()[0]}."
        )
    # Our own communicator, in the variant whose objects may exceed 2 GB.
    comm = require("mpi4py.util.pkl5", "mpi").Intracomm(mpi.COMM_WORLD.Dup())
    ranks.joined = ranks.Job(comm.rank, comm.size, comm, mpi)
    _end_together(mpi)

    # A child process is no rank. It would die if it tried to join.
    for name in [name for name in os.environ if name.startswith(_PREFIXES)]:
        del os.environ[name]
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=lambda: setattr(ranks, "joined", ranks.ALONE))

    host = mpi.COMM_WORLD.Split_type(mpi.COMM_TYPE_SHARED)
    _share_cores(host)
    _share_gpus(host.rank)
    randomness.agree()


def _end_together(mpi: Any) -> None:
    """Make an uncaught exception end all ranks, and an early exit raise on those that need it."""
    from lazulite.train import ranks

    report = sys.excepthook

    def abort(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        if ranks.joined is ranks.ALONE:
            return report(kind, error, traceback)
        try:
            error.add_note(f"  on: rank {ranks.joined.rank} of {ranks.joined.size}")
            report(kind, error, traceback)
            sys.stdout.flush()
            sys.stderr.flush()
            time.sleep(0.5)  # on an abort, the launcher drops output that it has yet to pass on
        finally:
            mpi.COMM_WORLD.Abort(130 if kind is KeyboardInterrupt else 1)

    def wait_for_others() -> None:
        while not mpi.Is_finalized():
            try:
                ranks.meet("the end of the script")
                return
            except ranks.OutOfStep:  # the others have been told, and may yet handle it
                pass

    sys.excepthook = abort
    atexit.register(wait_for_others)


def _share_cores(host: Any) -> None:
    """Divide the cores among the ranks that may run on them. A launcher may have done it."""
    from lazulite.core import programs

    own = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
    sharing = sum(not own.isdisjoint(other) for other in host.allgather(own))
    if not os.environ.get("LAZULITE_THREADS"):
        programs.set_num_threads(max(1, programs.get_num_threads() // sharing))


def _share_gpus(place: int) -> None:
    """Leave each rank of a host one GPU to see, so that "cuda" means its own."""
    import shutil
    import subprocess

    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None and shutil.which("nvidia-smi"):  # CUDA, once asked, would ignore the variable
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        answer = subprocess.run(query, capture_output=True, text=True)
        listed = None if answer.returncode else ",".join(answer.stdout.split())
    if listed:
        gpus = listed.split(",")
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus[place % len(gpus)].strip()
