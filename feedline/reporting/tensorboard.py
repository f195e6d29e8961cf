"""What a run writes for TensorBoard."""

import io
import re
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import yaml
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import summary

from feedline.config.compose import Job
from feedline.config.overrides import key_of
from feedline.config.schema import Config, flatten, to_plain
from feedline.data.loading.data import Data
from feedline.data.loading.loader import Batch
from feedline.runs.result import Result
from feedline.runtime.terminal import log
from feedline.tasks.review import Curve, labelled_batch, review

if TYPE_CHECKING:
    from feedline.runs.progress import State
    from feedline.training.evaluate import Evaluation

_ALWAYS_SHOWN = ("optimizer.lr", "loader.batch_size", "trainer.max_epochs", "seed")


class Board:
    """Writes in the calling thread: SummaryWriter's own thread hangs the run on a full disk."""

    def __init__(self, folder: Path, step: int, data: Data) -> None:
        self._data = data
        # TensorBoard reads a run's files in the order of their names.
        number = len(list(folder.glob("events.out.tfevents.*")))
        name = f"events.out.tfevents.{int(time.time())}.{number:04}.{socket.gethostname()}"
        self._file = (folder / name).open("wb")
        self._records = RecordWriter(self._file)
        self._write(Event(file_version="brain.Event:2"))
        # Drops what a killed run logged after its last checkpoint. The first run needs it too.
        self._write(
            Event(step=step + 1 if step else 0, session_log=SessionLog(status=SessionLog.START))
        )
        self._mark = (0, 0.0, 0.0)

    def _write(self, event: Any) -> None:
        event.wall_time = time.time()
        self._guarded(self._records.write, event.SerializeToString())

    def _guarded(self, action: Any, *arguments: Any) -> None:
        try:
            if not self._file.closed:
                action(*arguments)
        except OSError as error:
            log.warning(
                f"TensorBoard's file cannot be written: {error.strerror}. Training goes on."
            )
            self.close()

    def _add(self, content: Any, step: int) -> None:
        self._write(Event(summary=content, step=step))

    def _scalars(self, values: dict[str, Any], step: int) -> None:
        found = [
            Summary.Value(tag=tag, simple_value=float(one))
            for tag, one in values.items()
            if one is not None
        ]
        self._add(Summary(value=found), step)

    def _picture(self, tag: str, picture: Image.Image, step: int) -> None:
        picture.save(png := io.BytesIO(), "PNG", compress_level=1)
        image = Summary.Image(
            height=picture.height,
            width=picture.width,
            colorspace=3,
            encoded_image_string=png.getvalue(),
        )
        self._add(Summary(value=[Summary.Value(tag=tag, image=image)]), step)

    def _text(self, tag: str, text: str, step: int) -> None:
        # As a code block, so that nothing in it is read as Markdown or HTML.
        self._add(summary.text(tag, re.sub(r"(?m)^", "    ", text.replace("\r", " "))), step)

    def describe(self, config: Config, data_summary: str) -> None:
        self._text(
            "config", yaml.safe_dump(to_plain(config), sort_keys=False, allow_unicode=True), 0
        )
        self._text("data", data_summary, 0)
        chart = {"loss": ["Multiline", ["train/epoch_loss$", "val/loss$"]]}
        self._add(summary.custom_scalars({"Training and validation": chart}), 0)

    def first_batch(self, batch: Batch) -> None:
        if grid := labelled_batch(self._data, batch):
            self._picture("train/first_batch", grid, 0)

    def step(self, state: "State", loss: float, rate: float, gradient_norm: Any) -> None:
        now = (state.samples, state.train_seconds, state.wait_seconds)
        samples, seconds, waited = (new - old for new, old in zip(now, self._mark, strict=True))
        self._mark, seconds = now, max(seconds, waited, 1e-9)
        values = {"train/loss": loss, "train/lr": rate, "train/gradient_norm": gradient_norm}
        speed = {
            "speed/samples_per_second": samples / seconds,
            "speed/data_wait_share": waited / seconds,
        }
        self._scalars(values | speed, state.step)

    def row(self, row: dict[str, Any], model: torch.nn.Module | None) -> None:
        self._mark = (0, 0.0, 0.0)
        scores = {
            name.replace("_", "/", 1): one for name, one in row.items() if name.startswith("val_")
        }
        self._scalars({"train/epoch_loss": row["train_loss"], **scores}, row["step"])
        for name, parameter in model.named_parameters() if model else ():
            values = parameter.detach().float().cpu().numpy()
            if (finite := values[np.isfinite(values)]).size:
                self._add(summary.histogram(f"weights/{name}", finite, 64), row["step"])

    def review(self, found: "Evaluation", step: int) -> None:
        for name, exhibit in review(self._data, found):
            tag = re.sub(r"[^\w ./-]", "_", name)
            if isinstance(exhibit, Curve):
                self._add(summary.pr_curve(tag, exhibit.truth, exhibit.chances), step)
            elif isinstance(exhibit, str):
                self._text(tag, exhibit, step)
            else:
                self._picture(tag, exhibit, step)

    def hyperparameters(self, config: Config, job: Job, result: Result) -> None:
        settings = flatten(to_plain(config)) | job.choices | {"model": config.model.family}
        keys = ["dataset", "model", *_ALWAYS_SHOWN, *map(key_of, job.overrides)]
        shown = {
            key: value if type(value) in (int, float) else str(value)
            for key in keys
            if (value := settings.get(key)) is not None and key != "resume"
        }
        # Without the experiment's own record, TensorBoard takes its columns from all the runs.
        _, start, end = summary.hparams(shown, {})
        self._add(start, 0)
        self._add(end, 0)
        self._scalars(
            {f"best/{name}": value for name, value in result.metrics.items()}, result.steps
        )

    def flush(self) -> None:
        self._guarded(self._file.flush)

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()
