"""`SummaryWriter`: event files for TensorBoard."""

from __future__ import annotations

import io
import os
import secrets
import struct
import time
import wave
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from lazulite.core.extras import require
from lazulite.nn.module import Module
from lazulite.report.graphs import graph_of
from lazulite.report.images import as_array, pixels, tiled
from lazulite.report.projector import write_embedding

# TensorBoard's own bins: each is a tenth wider than its neighbour towards zero.
_LIMITS = 1e-12 * 1.1 ** np.arange(774)
_BINS = np.concatenate([-_LIMITS[::-1], [0], _LIMITS])


class SummaryWriter:
    """Logs numbers, images, histograms and graphs to a folder: `tensorboard --logdir runs`.

    The default folder is a new one under `runs/`, named by the time and by `comment`. An event is
    in the file when its call returns, so a run that is killed loses none, and `max_queue` and
    `flush_secs` change nothing. `purge_step` hides the folder's older events from that step on.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        # Only tensorboardX's encoders are used. Its own writer leaves events in a queue, wraps
        # pixels that are out of range, and overwrites a file that was begun in the same second.
        self._encode = require("tensorboardX.summary", "tensorboard")
        self._event = require("tensorboardX.proto.event_pb2", "tensorboard").Event
        self._checksum = require("tensorboardX.record_writer", "tensorboard").masked_crc32c
        if not log_dir:
            log_dir = Path("runs", time.strftime("%Y-%m-%d_%H-%M-%S") + comment)
        self.log_dir = os.fspath(log_dir)
        os.makedirs(log_dir, exist_ok=True)
        # TensorBoard reads a folder's files in the order of their names.
        name = f"events.out.tfevents.{time.time():.6f}.{secrets.token_hex(4)}{filename_suffix}"
        self._path = Path(log_dir, name).absolute()
        self._file = self._path.open("xb")
        self._runs: dict[str, SummaryWriter] = {}  # in folders below this one
        self._write(None, None, file_version="brain.Event:2")
        if purge_step is not None:
            self._write(purge_step, None, session_log={"status": "START"})

    def get_logdir(self) -> str:
        """The folder that is written to."""
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        """Log a number, or a tensor that holds one. TensorBoard shows every style as float32."""
        value = as_array(scalar_value)
        if value.size != 1:
            raise ValueError(f"add_scalar: {tag!r} needs one number, not the shape {value.shape}.")
        summary = self._encode.Summary(value=[{"tag": tag, "simple_value": float(value.item())}])
        self._write(global_step, walltime, summary=summary)

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """Log several numbers as curves of one chart. Each curve gets a folder of its own."""
        for tag, value in tag_scalar_dict.items():
            run = self._run(f"{main_tag}_{tag}".replace("/", "_").replace("\\", "_"))
            run.add_scalar(main_tag, value, global_step, walltime)

    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        hparam_domain_discrete: Any = None,
        run_name: str | None = None,
        global_step: int | None = None,
    ) -> None:
        """Log one run's settings and results, as a row of the table that compares runs."""
        settings = {
            name: x if isinstance(x, str | bool) else as_array(x).item()
            for name, x in hparam_dict.items()
            if x is not None
        }
        run = self._run(run_name or str(time.time()))
        for summary in self._encode.hparams(settings, dict(metric_dict)):
            run._write(global_step, None, summary=summary)
        for name, value in metric_dict.items():
            run.add_scalar(name, value, global_step)
        run.close()

    def _run(self, name: str) -> SummaryWriter:
        if name not in self._runs:
            self._runs[name] = SummaryWriter(self._path.parent / name)
        return self._runs[name]

    def add_text(
        self,
        tag: str,
        text_string: str,
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """Log some text, which TensorBoard shows as Markdown."""
        self._write(global_step, walltime, summary=self._encode.text(tag, text_string))

    def add_figure(
        self,
        tag: str,
        figure: Any,
        global_step: int | None = None,
        close: bool = True,
        walltime: float | None = None,
    ) -> None:
        """Log a matplotlib figure, or a list of them, as an image."""
        drawn = []
        for each in figure if isinstance(figure, list) else [figure]:
            each.savefig(file := io.BytesIO(), format="png")
            drawn.append(np.asarray(Image.open(file).convert("RGB")))
            if close:
                require("matplotlib.pyplot", "plot").close(each)
        self.add_image(tag, np.stack(drawn), global_step, walltime, "NHWC")

    def add_audio(
        self,
        tag: str,
        snd_tensor: Any,
        global_step: int | None = None,
        sample_rate: int = 44100,
        walltime: float | None = None,
    ) -> None:
        """Log one channel of sound, with samples from -1 to 1."""
        samples = np.atleast_1d(as_array(snd_tensor).astype(np.float32).squeeze())
        if samples.ndim != 1:
            raise ValueError(
                f"add_audio: {tag!r} needs one channel, not the shape {samples.shape}."
            )
        with wave.open(file := io.BytesIO(), "wb") as sound:
            sound.setparams((1, 2, sample_rate, len(samples), "NONE", ""))
            sound.writeframes((samples.clip(-1, 1) * 32767).astype(np.int16).tobytes())
        audio = {"sample_rate": sample_rate, "num_channels": 1, "length_frames": len(samples)}
        contents = {"encoded_audio_string": file.getvalue(), "content_type": "audio/wav"}
        summary = self._encode.Summary(value=[{"tag": tag, "audio": audio | contents}])
        self._write(global_step, walltime, summary=summary)

    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: int | None = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: float | None = None,
    ) -> None:
        """Log precision against recall, from labels of 0 or 1 and the probabilities of 1."""
        weights = None if weights is None else as_array(weights)
        curve = as_array(labels), as_array(predictions), num_thresholds, weights
        self._write(global_step, walltime, summary=self._encode.pr_curve(tag, *curve))

    def add_embedding(
        self,
        mat: Any,
        metadata: Any = None,
        label_img: Any = None,
        global_step: int | None = None,
        tag: str = "default",
        metadata_header: Sequence[str] | None = None,
    ) -> None:
        """Log (points, features) for the projector, with a label or an image for each point."""
        extras = metadata, label_img, metadata_header
        write_embedding(self._path.parent, tag, int(global_step or 0), mat, *extras)

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:
        """Log an image: integers from 0 to 255, or floats from 0 to 1. A wider range is scaled."""
        image = self._encode.make_image(tiled(pixels(img_tensor, dataformats)))
        summary = self._encode.Summary(value=[{"tag": tag, "image": image}])
        self._write(global_step, walltime, summary=summary)

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        dataformats: str = "NCHW",
    ) -> None:
        """Log a batch of images as a grid, eight to a row."""
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: int | None = None,
        bins: Any = "tensorflow",
        walltime: float | None = None,
        max_bins: int | None = None,
    ) -> None:
        """Log how the finite ones of some values are spread. `bins` may be any that NumPy takes."""
        values = as_array(values).astype(np.float64)
        values = values[np.isfinite(values)]
        if values.size == 0:
            raise ValueError(f"add_histogram: {tag!r} has no finite value.")
        if isinstance(bins, str) and bins == "tensorflow":
            bins = np.union1d(_BINS, [min(values.min(), 0), max(values.max(), 0)])
        histogram = self._encode.make_histogram(values, bins, max_bins)
        summary = self._encode.Summary(value=[{"tag": tag, "histo": histogram}])
        self._write(global_step, walltime, summary=summary)

    def add_graph(
        self,
        model: Module,
        input_to_model: Any,
        verbose: bool = False,
        use_strict_trace: bool = True,
    ) -> None:
        """Log the operations of a call, nested by module. A tuple or list gives several inputs."""
        args = input_to_model if isinstance(input_to_model, tuple | list) else [input_to_model]
        self._write(None, None, graph_def=graph_of(model, *args).SerializeToString())

    def _write(self, step: int | None, walltime: float | None, **contents: Any) -> None:
        when = time.time() if walltime is None else walltime
        event = self._event(wall_time=when, step=0 if step is None else int(step), **contents)
        data = event.SerializeToString()
        parts = struct.pack("<Q", len(data)), data
        if self._file.closed:  # scripts close a writer after each epoch, and go on using it
            self._file = self._path.open("ab")
        self._file.write(b"".join(part + struct.pack("<I", self._checksum(part)) for part in parts))
        self._file.flush()

    def flush(self) -> None:
        """Nothing waits to be written. This is here for code that was written for PyTorch."""

    def close(self) -> None:
        """Close the event files. A later event opens them again."""
        self._file.close()
        for run in self._runs.values():
            run.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
