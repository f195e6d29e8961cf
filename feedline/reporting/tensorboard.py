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

from feedline.config.composing import Job
from feedline.config.overrides import key_of
from feedline.config.schema import Config, flatten, to_plain
from feedline.data.dataset import Data
from feedline.data.inputs.image import ImageInput
from feedline.data.loader import Batch
from feedline.reporting import pictures
from feedline.reporting.console import log
from feedline.reporting.result import Result
from feedline.training.metrics import class_scores

if TYPE_CHECKING:
    from feedline.training.evaluating import Evaluation
    from feedline.training.state import State
    from feedline.training.tasks import Task

_MOST_CLASSES = 20
_MOST_IMAGES = 32
_ALWAYS_SHOWN = ("optimizer.lr", "loader.batch_size", "trainer.max_epochs", "seed")


class Board:
    """Writes in the calling thread: SummaryWriter's own thread hangs the run on a full disk."""

    def __init__(self, folder: Path, step: int, data: Data, task: "Task") -> None:
        self._data, self._task = data, task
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
        if (images := self._pixels(batch)) is not None:
            captions = [[self._label(target)] for target in batch.targets[:_MOST_IMAGES]]
            self._picture("train/first_batch", pictures.labelled_grid(images, captions), 0)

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
        """What the best weights make of the validation set."""
        decoded = self._task.decode(found.outputs)
        if self._data.classes:
            self._review_classes(found, decoded, step)
            return
        every = slice(None, None, len(decoded) // 2000 + 1)
        true, predicted = (
            one.reshape(len(one), -1)[every, 0].numpy() for one in (found.targets, decoded)
        )
        self._picture("val/predicted_against_true", pictures.scatter(true, predicted), step)

    def _review_classes(self, found: "Evaluation", scores: torch.Tensor, step: int) -> None:
        names, targets, chances = self._data.classes, found.targets, scores.softmax(1)
        confidence, predicted = chances.max(1)
        by_class = class_scores(scores, targets)
        # Of many classes, those that go wrong most are the ones to look at.
        worst = by_class["f1"].nan_to_num(2).argsort(stable=True)
        shown = worst[:_MOST_CLASSES].sort().values
        lines = [f"{'class':<30}" + "".join(f"{title:>11}" for title in by_class)]
        for label in worst[:200].tolist():
            *rates, count = (float(column[label]) for column in by_class.values())
            lines.append(
                f"{names[label][:30]:<30}"
                + "".join(f"{one:>11.3f}" for one in rates)
                + f"{count:>11.0f}"
            )
        self._text("val/classes", "\n".join(lines), step)
        slot = torch.full((len(names),), len(shown)).index_copy_(0, shown, torch.arange(len(shown)))
        titles = [names[label] for label in shown.tolist()] + ["all others"] * (
            len(names) > len(shown)
        )
        counts = torch.bincount(
            slot[targets] * len(titles) + slot[predicted], minlength=len(titles) ** 2
        )
        matrix = pictures.confusion_matrix(counts.reshape(len(titles), -1).numpy(), titles)
        self._picture("val/confusion_matrix", matrix, step)
        for label in shown.tolist():
            tag = "pr/" + re.sub(r"[^\w .-]", "_", names[label])
            self._add(
                summary.pr_curve(tag, (targets == label).numpy(), chances[:, label].numpy()), step
            )
        wrong = (predicted != targets).nonzero()[:, 0]
        wrong = wrong[confidence[wrong].argsort(descending=True)[:_MOST_IMAGES]]
        if len(wrong) and any(isinstance(one, ImageInput) for one in self._data.inputs):
            in_order = wrong.sort().values
            found_images = [
                self._pixels(batch) for batch in self._data.look_at(found.ids[in_order].numpy())
            ]
            if (
                all(one is not None for one in found_images)
                and len({one.shape[1:] for one in found_images}) == 1
            ):  # type: ignore[union-attr]
                images = np.concatenate(found_images)[torch.searchsorted(in_order, wrong).numpy()]  # type: ignore[arg-type]
                captions = [
                    [f"is {names[targets[at]]}", f"{confidence[at]:.0%} {names[predicted[at]]}"]
                    for at in wrong.tolist()
                ]
                self._picture(
                    "val/most_confidently_wrong", pictures.labelled_grid(images, captions), step
                )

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

    def _pixels(self, batch: Batch) -> np.ndarray | None:
        first = self._data.inputs[0] if self._data.inputs else None
        images = batch.inputs[0] if isinstance(batch.inputs, tuple) else batch.inputs
        is_plain = isinstance(images, torch.Tensor) and images.ndim == 4
        if (
            not isinstance(first, ImageInput)
            or not is_plain
            or images.shape[1] != first.spec.shape[0]
        ):
            return None
        return first.pixels(images[:_MOST_IMAGES]).numpy()

    def _label(self, target: torch.Tensor) -> str:
        if self._data.classes and not target.ndim and not target.is_floating_point():
            return self._data.classes[int(target)]
        return " ".join(f"{value:.4g}" for value in target.reshape(-1).tolist())

    def flush(self) -> None:
        self._guarded(self._file.flush)

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()
