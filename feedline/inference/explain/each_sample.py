"""Explains samples one by one: the contributions of their columns, their heat maps and words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from feedline.data.columns.rows import Rows
from feedline.data.fields.explained import Cell, ExplainedInput
from feedline.data.loading.data import Data
from feedline.data.loading.loader import Batch
from feedline.errors import counted, listing, printable
from feedline.inference.explain.columns import Column
from feedline.inference.explain.findings import Account, ExplainedSample, ExplainedText, HeatMap
from feedline.inference.explain.model import Model
from feedline.inference.explain.output.folder import OutputFolder
from feedline.inference.explain.samples import Samples, batches_of, stored_rows, written_cells
from feedline.inference.explain.swapping import Shapley
from feedline.inference.explain.words import WordExplainer
from feedline.runtime.terminal import Progress
from feedline.tasks.predictions import Marks

_BATCH_SIZE = 16
_FONT_SIZE, _LINE_HEIGHT, _MARGIN = 14, 18, 6
_POINT_RADIUS = 4


@dataclass(frozen=True)
class _Sample:
    inputs: Samples
    row: Rows
    answers: Tensor
    #: Which of the answers are explained.
    places: Tensor
    target: Tensor | None
    #: For a spatial target, the original's height and width, as a batch of one.
    size: Tensor | None


@dataclass(frozen=True)
class SampleExplainer:
    model: Model
    datas: Sequence[Data]
    inputs: Sequence[ExplainedInput]
    #: None where the only input is a picture or a text.
    shapley: Shapley | None
    words: WordExplainer | None
    output: OutputFolder

    def explain(self, positions: np.ndarray, fold: str | None) -> list[ExplainedSample]:
        explained = [
            self._explained(sample, fold) for sample in self._each("Explaining", positions)
        ]
        self._show_as_written(explained, positions)
        return explained

    def only_words(self, positions: np.ndarray) -> Iterator[list[ExplainedText]]:
        assert self.words
        for sample in self._each("Trying more words", positions) if len(positions) else []:
            yield self.words.explain(sample.inputs, sample.row, sample.places)

    def _each(self, title: str, positions: np.ndarray) -> Iterator[_Sample]:
        data = self.datas[0]
        # Images that keep their own sizes cannot share a batch.
        can_stack = all(item.is_uniform or item.is_padded for item in data.inputs)
        size = _BATCH_SIZE if can_stack else 1
        batches, stored = (
            batches_of(self.datas, positions, size),
            stored_rows(data, positions, size),
        )
        with Progress(title, len(positions)) as bar:
            for (samples, batch), rows in zip(batches, stored, strict=True):
                for sample in self._one_by_one(samples, batch, rows):
                    yield sample
                    bar.advance(1)

    def _one_by_one(self, samples: Samples, batch: Batch, rows: Rows) -> list[_Sample]:
        answers = self.model.answers(samples)
        places = self.model.places(answers)
        targets = None if batch.targets is None else self.model.task.targets_for_metrics(batch)
        return [
            _Sample(
                samples.take(torch.tensor([index])),
                rows.take(np.array([index])),
                answers[index],
                places[index],
                targets[index].cpu() if isinstance(targets, Tensor) else None,
                None if batch.sizes is None else batch.sizes[index : index + 1],
            )
            for index in range(len(samples))
        ]

    def _explained(self, sample: _Sample, fold: str | None) -> ExplainedSample:
        model, data = self.model, self.datas[0]
        keys = data.keys(sample.row.ids)
        # A forecast has a row of keys for each step, and the answers of one step lie together.
        keys_of = [keys[place * len(keys) // len(model.names)] for place in sample.places.tolist()]
        name = keys_of[0][0]
        title = ", ".join(
            f"{column} {cell}"
            for column, cell in zip(data.splits.view.key_columns, keys_of[0], strict=True)
        )
        if data.source.train.has_file_names:
            title = self.output.nested(name).as_posix()
        marks = self._marks(sample)
        explained = ExplainedSample(
            name, title, fold, self._prediction(sample, marks), self._target(sample)
        )
        if self.shapley:
            contributions = self.shapley.contributions(sample.inputs, sample.answers, sample.places)
            explained.cells = self._cells(sample, self.shapley)
            for index, place in enumerate(sample.places.tolist()):
                base, prediction = float(self.shapley.base[place]), float(sample.answers[place])
                of_answer = contributions[:, index].numpy()
                account = Account(keys_of[index], model.names[place], base, prediction, of_answer)
                explained.accounts.append(account)
        for index, model_input in enumerate(self.inputs):
            # An image that a sample lacks is all zeros.
            is_missing = data.spec.is_mixed and not sample.inputs.inputs[0][index].any()
            if model_input.has_heat_map and not is_missing:
                explained.heat_maps.append(self._heat_map(sample, index, explained, marks))
        if self.words:
            explained.texts = self.words.explain(sample.inputs, sample.row, sample.places)
        return explained

    def _marks(self, sample: _Sample) -> Marks:
        task, outputs = self.model.task, self.model.outputs_for(sample.answers[None])
        if task.takes_raw_outputs:
            return Marks()  # Its answers cannot be turned back into what its model returns.
        return task.marks(task.predictions(outputs, sample.size)[0])

    def _prediction(self, sample: _Sample, marks: Marks) -> str:
        names, answers, places = self.model.names, sample.answers.tolist(), sample.places.tolist()
        if marks.points:
            return counted(len(marks.points), "point")
        if self.model.gives_probabilities and marks.lines:
            chances = listing([f"{names[place]}: {answers[place]:.0%}" for place in places], 3)
            if len(places) == 1 and names[places[0]] == marks.lines[0]:
                chances = f"{answers[places[0]]:.0%}"
            return f"{marks.lines[0]} ({chances})"
        return listing([f"{names[place]} = {answers[place]:.6g}" for place in places], 3)

    def _target(self, sample: _Sample) -> str:
        """A spatial target is in the units of the model's input, which would mislead."""
        target = sample.target
        if target is None or sample.size is not None:
            return ""
        if self.model.gives_probabilities or target.numel() != len(sample.answers):
            return self.model.task.caption(target)
        return listing([f"{value:.6g}" for value in target.flatten()[sample.places].tolist()], 3)

    def _cells(self, sample: _Sample, shapley: Shapley) -> list[Cell]:
        cell_of: dict[Column, Cell] = {}
        for number, model_input in enumerate(self.inputs):
            columns = [column for column in shapley.columns.all if column.input == number]
            indices = [column.own_index for column in columns if column.own_index is not None]
            cells = model_input.cells(sample.row, sample.inputs.inputs[0][number][0], indices)
            cell_of |= dict(zip(columns, cells, strict=False))  # The joined column comes last.
        return [cell_of.get(column, Cell("")) for column in shapley.columns.all]

    def _show_as_written(self, explained: list[ExplainedSample], positions: np.ndarray) -> None:
        columns = self.shapley.columns.all if self.shapley else []
        names = {
            place: column.name
            for place, column in enumerate(columns)
            if column.own_index is not None and self.inputs[column.input].spec.has_columns
        }
        written = written_cells(self.datas[0], list(names.values()), positions)
        for sample, position in zip(explained, positions.tolist(), strict=True):
            for place, name in names.items():
                if position in written.get(name, {}):
                    sample.cells[place] = sample.cells[place]._replace(text=written[name][position])

    def _heat_map(
        self, sample: _Sample, index: int, explained: ExplainedSample, marks: Marks
    ) -> HeatMap:
        model_input, of_runs = self.inputs[index], sample.inputs.inputs
        heats = [
            model_input.heat(
                inputs[index][0], self.model.probe(sample.inputs, run, index, sample.places)
            )
            for run, inputs in enumerate(of_runs)
        ]
        values, answer = [heat.values for heat in heats], None
        if len(sample.places) == 1:
            answer = self.model.names[sample.places[0]]
            title = f"the probability of {answer}" if self.model.gives_probabilities else answer
            legend = f"Red raises {title}, and blue lowers it"
        else:
            values, legend = list(map(np.abs, values)), "Red is what the prediction depends on"
        picture = model_input.draw_heat(sample.row, of_runs[0][index][0], values)
        if sample.size is not None:
            _draw_points(picture, marks, sample.size[0].tolist())
        target = f"; target: {explained.target}" if explained.target else ""
        lines = [explained.title, f"Prediction: {explained.prediction}{target}", legend]
        has_others = sum(other.has_heat_map for other in self.inputs) > 1
        file = self.output.save_picture(
            _with_caption(picture, lines), explained.id, model_input.spec.name if has_others else ""
        )
        method = " and ".join(dict.fromkeys(heat.method for heat in heats))
        return HeatMap(model_input.spec.name, answer, method, file, self.output.thumbnail(picture))


def _draw_points(picture: Image.Image, marks: Marks, original_size: list[int]) -> None:
    """On the left half, which shows the whole original."""
    height, width = original_size
    draw = ImageDraw.Draw(picture)
    for _, x, y in marks.points:
        x, y = (x + 0.5) / width * picture.width / 2, (y + 0.5) / height * picture.height
        radius = _POINT_RADIUS
        draw.ellipse([x - radius, y - radius, x + radius, y + radius], "yellow", "black")


def _with_caption(picture: Image.Image, lines: list[str]) -> Image.Image:
    font, texts = ImageFont.load_default(_FONT_SIZE), [printable(line)[:200] for line in lines]
    width = max(picture.width, *(round(font.getlength(text)) + 2 * _MARGIN for text in texts))
    height = picture.height + len(lines) * _LINE_HEIGHT + 2 * _MARGIN
    canvas = Image.new("RGB", (width, height), "white")
    canvas.paste(picture)
    draw = ImageDraw.Draw(canvas)
    for number, text in enumerate(texts):
        draw.text((_MARGIN, picture.height + _MARGIN + number * _LINE_HEIGHT), text, "black", font)
    return canvas
