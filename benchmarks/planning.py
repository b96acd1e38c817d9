"""A GPU that plans and counts, but holds no data and runs nothing. Every value reads as zero."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

import lazulite as lz
from lazulite.backends import cuda
from lazulite.backends.cpu.memory import Descriptor, descriptor_for
from lazulite.backends.cpu.program import bound
from lazulite.backends.cuda import cudnn
from lazulite.compiler.gpu.plan import GpuPlan, plan
from lazulite.compiler.gpu.requests import Libraries, LibraryCall, Request
from lazulite.core import devices, programs
from lazulite.core.job import FINISHED, Job

H100 = {
    "name": "H100", "deviceName": "H100", "deviceVer": 900, "driverVer": 13000, "cudaDeviceId": 0,
    "pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1, "multiProcessorCount": 132,
    "warpSize": 32, "maxCtasPerSM": 32, "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048,
    "maxBlockSize": [1024, 1024, 64], "maxGridSize": [2**31 - 1, 65535, 65535],
    "clusterSizes": [1, 2, 4, 8], "regsPerBlock": 65536, "maxRegistersPerSM": 65536,
    "maxSharedMemoryPerBlock": 48 << 10, "maxSharedMemoryPerBlockOptin": 227 << 10,
    "reservedSharedMemoryPerBlock": 1024, "oversizedSharedMemoryPerBlock": 0,
    "totalGlobalMem": 80 << 30, "l2CacheSize": 50 << 20, "memoryBusWidth": 5120,
    "smClockRateKHz": 1_980_000, "memClockRateKHz": 2_619_000,
}  # fmt: skip


class Hopper(cudnn.Library):
    """cuDNN itself, choosing for an H100 that it has only a description of."""

    def __init__(self) -> None:
        self.cudnn, self.capability = cudnn.load(), 90
        card = self.cudnn.create_device_properties(json.dumps(H100))
        self.target = {"device_property": card, "sm_version": 90}


def accepting(request: Request) -> Any:
    """Libraries that take every request, and need no workspace."""
    return SimpleNamespace(workspace_bytes=0)


@dataclass
class Counts:
    """What has been launched. Each step is taken to move each of its arrays once, at most."""

    kernels: list[str] = field(default_factory=list)
    calls: list[LibraryCall] = field(default_factory=list)
    moved: int = 0  # bytes, as are the rest
    uploaded: int = 0
    downloaded: int = 0
    arena: int = 0

    @property
    def workspace(self) -> int:
        return max((call.routine.workspace_bytes for call in self.calls), default=0)

    def add(self, planned: GpuPlan) -> None:
        self.arena = max(self.arena, planned.arena_bytes)
        for step in planned.steps:
            if isinstance(step, LibraryCall):
                self.calls.append(step)
                operands = step.request.inputs + step.request.outputs
                self.moved += sum(x.span * x.dtype.itemsize for x in operands)
            else:
                self.kernels.append(step.name)
                self.moved += step.moved


class Planner(cuda.Backend):
    symbolic = False  # so that the counts are exact

    def __init__(self, libraries: Libraries) -> None:
        self.libraries, self.counts = cache(libraries), Counts()

    def wait(self) -> None:
        pass

    def buffer(self, descriptor: Descriptor) -> Any:
        def read() -> np.ndarray:
            self.counts.downloaded += descriptor.stored.nbytes
            return np.zeros(descriptor.spec.shape, descriptor.spec.dtype.numpy)

        return SimpleNamespace(descriptor=descriptor, device=devices.Device("cuda"), read=read)

    def store(self, array: Any, spec: Any) -> Any:
        descriptor = descriptor_for(array, spec)
        self.counts.uploaded += descriptor.stored.nbytes
        return self.buffer(descriptor)

    def convert(self, buffer: Any, descriptor: Any) -> Any:
        return self.buffer(descriptor)

    def interpret(self, job: Job) -> Any:
        return cuda.Interpreted(job, self.store)

    def compile(self, job: Job) -> Any:
        planned = plan(job, job.descriptors, self.libraries)
        descriptors, reused, fresh = bound(job, planned.inputs, planned.outputs)

        def run(buffers: list[Any], scalars: Any, completion: Any) -> None:
            for slot, source in reused:
                buffers[slot] = buffers[source]
            for slot, descriptor in fresh:
                buffers[slot] = self.buffer(descriptor)
            self.counts.add(planned)
            completion.status = [FINISHED]

        return SimpleNamespace(descriptors=descriptors, run=run, planned=planned)

    def looped(self, job: Job, step: Any, made: Any) -> Any:
        ((call, _),), specs = job.graph.equations, job.graph.specs()

        def run(buffers: list[Any], scalars: Any, completion: Any) -> None:
            for slot, output in zip(job.results, job.graph.outputs, strict=True):
                buffers[slot] = self.buffer(Descriptor(specs[output]))
            for _ in range(call.static["body"].length(call.operands)):
                self.counts.add(step.planned)
            completion.status = [FINISHED]

        return SimpleNamespace(descriptors=job.descriptors, run=run)

    def restart(self) -> Counts:
        """Finish the pending work, and count from here."""
        lz.sync()
        self.counts = Counts()
        return self.counts


@contextmanager
def planning(libraries: Libraries = accepting) -> Iterator[Planner]:
    """Make a `Planner` the default device."""
    device, planner = devices.Device("cuda"), Planner(libraries)
    backend, default = vars(device).get("backend"), lz.get_default_device()
    opened = devices.opened
    vars(device)["backend"], devices.opened = planner, {"cpu": devices.CPU}
    programs.plans.compiled.clear()
    programs.forget_sightings()
    try:
        lz.set_default_device(device)
        yield planner
        lz.sync()
    finally:
        del vars(device)["backend"]
        vars(device).update({"backend": backend} if backend else {})
        devices.opened = opened
        lz.set_default_device(default)
        programs.plans.compiled.clear()
        programs.forget_sightings()
