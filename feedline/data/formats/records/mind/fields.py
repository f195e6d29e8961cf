"""The fields of MindRecords: those of TFRecords, and also masks, tokens and arrays with a shape."""

import re
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from feedline.config.schema import DatasetConfig
from feedline.data.fields.registry import codec_for
from feedline.data.formats.infer.features import (
    Example,
    FeatureReader,
    infer_features,
    readers_by_kind,
)
from feedline.data.formats.infer.profiles import texts_among
from feedline.data.formats.infer.targets import ColumnChoice, Preview, choose_columns
from feedline.data.formats.records.framing import RecordPosition
from feedline.data.formats.records.mind import arrays
from feedline.data.formats.records.mind.blocks import Block, blocks, read_block
from feedline.data.formats.records.mind.header import Header
from feedline.data.formats.records.mind.values import ScalarParser, parse_blobs
from feedline.data.formats.records.source import RecordSchema
from feedline.data.formats.tables.cells import IMAGE_MAGIC
from feedline.data.formats.tables.column_names import dropped_columns, find_column
from feedline.data.source import Field
from feedline.errors import DamagedSample, FeedlineError, listing

#: TFRecordToMR writes the label of a box, `image/object/class/label`, with underscores.
_LABEL_NAME = re.compile(r"(?i)(?!.*object_)(.*[\W_])?(labels?|targets?)(_ids?)?|class|y")
_MASK_NAME = re.compile(r"(?i)(.*[\W_])?(mask|seg(mentation)?|trimap|anno(tation)?|gt|label)s?")
_BOX_SHAPES = ((-1, 4), (-1, 5), (-1, 6))
_RECORDS_LOOKED_AT = 64


def labels_among(names: Sequence[str], config: DatasetConfig) -> list[str]:
    """Those that are named like a target, and are not dropped."""
    dropped = dropped_columns(names, config, keeps_time=False)
    return [name for name in names if _LABEL_NAME.fullmatch(name) and name not in dropped]


class MindSchema(RecordSchema):
    def __init__(self, headers: Sequence[Header], config: DatasetConfig) -> None:
        self._header_of = {header.path: header for header in headers}
        self._columns = headers[0].schema.columns
        self._tokens: list[str] = []
        #: The arrays that `dataset.text` names. TFRecords' inference takes only strings for texts.
        self._named_tokens: list[str] = []
        self._guesses_tokens = not isinstance(config.text, list) and not config.is_collated
        if config.trained_kinds:
            config = replace(config, text=[])
        elif isinstance(config.text, list):
            names = [find_column(name, list(self._columns), "dataset.text") for name in config.text]
            self._named_tokens = list(filter(self._holds_ids, names))
            config = replace(config, text=[name for name in names if not self._holds_ids(name)])
        super().__init__(list(self._header_of), config)

    def shards(self, path: Path) -> Iterator[Block]:
        return blocks(self._header_of[path], self._config.max_record_bytes)

    def examples(self, shard: Block) -> Iterator[tuple[RecordPosition, Example | DamagedSample]]:
        header = shard.header
        scalars = ScalarParser(header.schema)
        for position, raw, blob in read_block(shard):
            try:
                values = scalars.parse(raw, position) | parse_blobs(blob, header, position)
            except DamagedSample as damage:
                yield position, damage
            else:
                yield position, _as_example(values, self._config.encoding)

    def _choose(self, previews: dict[str, Preview]) -> ColumnChoice:
        config = self._config
        choice = choose_columns(previews, config, has_order=False)
        if config.target is not None or choice.target is None:
            return choice
        labels = [name for name in labels_among(list(previews), config) if name in choice.names]
        masks = [name for name in choice.names if _MASK_NAME.fullmatch(name)]
        masks = [name for name in masks if self._is_mask(name, choice.names)]
        boxes = [name for name in choice.names if self._holds_boxes(name, choice.names)]
        likely = (masks if "mask" in config.target_kinds else []) or labels or masks or boxes
        if likely and choice.target not in likely:
            return choose_columns(previews, replace(config, target=likely[-1]), has_order=False)
        if not likely and self._is_encoded_image(choice.target):
            raise FeedlineError(
                f"No field is named like a label or a mask. There are {listing(choice.names)}. "
                "Name one with dataset.target, or set dataset.target=none."
            )
        return choice

    def _infer_readers(self) -> list[FeatureReader]:
        names, target = self.choice.names, self.choice.target
        inputs = [name for name in names if name != target]
        if target and self._holds_boxes(target, names):
            raise FeedlineError(
                f"{target} looks like boxes, whose layout a MindRecord file does not state. Train "
                "on the COCO, VOC or YOLO files that it was made from."
            )
        targets = []
        has_mask = target is not None and self._is_mask(target, names)
        if target and has_mask:
            targets = [self._reader(Field(target, "mask", "target"))]
        elif target:
            targets = infer_features(self.profiles, [target], target, self._config)
        trained = self._config.trained_kinds or {}
        if trained and trained.keys() <= self._columns.keys():
            # A few new records cannot show what the training data showed.
            return [*(self._reader(Field(name, kind)) for name, kind in trained.items()), *targets]
        takes_one_image = [codec_for(kind).has_pixels for kind in trained.values()] == [True]
        if has_mask or (takes_one_image and any(map(self._has_pixels, inputs))):
            return [self._reader(Field(self._image_among(inputs), "image")), *targets]
        return [*self._input_readers(inputs), *targets]

    def _input_readers(self, inputs: list[str]) -> list[FeatureReader]:
        self._tokens = self._tokens_among(inputs)
        if self._tokens:
            inputs = [name for name in inputs if not arrays.BESIDE_TOKENS.fullmatch(name)]
        # Bytes that nothing explains are refused only where there is nothing else to learn from.
        if not any(name.endswith("height") for name in self.profiles):
            texts = texts_among(inputs, self.profiles, self._config)
            usable = [name for name in inputs if name in texts or not self._is_opaque(name)]
            inputs = usable or inputs
        target = self.choice.target
        names = [*inputs, target] if target else inputs
        fields = {
            reader.field.name: reader
            for reader in infer_features(self.profiles, names, target, self._config)
        }
        readers = []
        for name in inputs:
            if name in self._tokens:
                readers.append(self._reader(Field(name, "text")))
            elif name in fields and not self.profiles[name].is_scalar:
                is_padded = -1 in self._columns[name].shape and not self._config.is_collated
                readers.append(self._reader(Field(name, "sequence" if is_padded else "array")))
            elif name in fields:
                readers.append(fields[name])
        return readers

    def _reader(self, field: Field) -> FeatureReader:
        column = self._columns[field.name]
        readers = readers_by_kind(field, self._config.encoding, has_numbers=column.holds_numbers)
        if column.holds_numbers:
            readers |= dict.fromkeys(("array", "sequence"), arrays.ArrayReader(field, column))
        if arrays.is_picture(column):
            readers |= dict.fromkeys(("image", "mask"), arrays.PixelsReader(field, column))
        if self._holds_ids(field.name):
            readers["text"] = arrays.TokenReader(field)
        if field.kind not in readers:
            raise FeedlineError(
                f"The run takes {field.name} ({field.kind}), but in {self._paths[0]} it is of the "
                f"type {column.type}."
            )
        return readers[field.kind]

    def _tokens_among(self, inputs: list[str]) -> list[str]:
        has_images = any(map(self._is_encoded_image, inputs))
        if not self._guesses_tokens or has_images or self.choice.target is None:
            return [name for name in inputs if name in self._named_tokens]
        candidates = list(filter(self._holds_ids, inputs))
        first = islice(self._all_examples(), _RECORDS_LOOKED_AT if candidates else 0)
        examples = [example for example in first if not isinstance(example, DamagedSample)]
        return [
            name
            for name in candidates
            if not arrays.BESIDE_TOKENS.fullmatch(name)
            and arrays.are_tokens(
                name,
                [example[name][1] for example in examples if name in example],
                may_be_padded=self._config.text == "auto",
            )
        ]

    def _notes(self) -> list[str]:
        notes = super()._notes()
        if self._tokens and self._guesses_tokens:
            notes.append(
                f"Read as text, with each id for a word: {listing(self._tokens)}. "
                "'dataset.text=[]' gives the numbers instead."
            )
        return notes

    def _holds_ids(self, name: str) -> bool:
        return self._columns[name].holds_integers and arrays.is_vector(self._columns[name])

    def _is_encoded_image(self, name: str) -> bool:
        profile = self.profiles[name]
        return profile.types == {"bytes"} and any(map(IMAGE_MAGIC.match, profile.examples))

    def _has_pixels(self, name: str) -> bool:
        return self._is_encoded_image(name) or arrays.is_picture(self._columns[name])

    def _is_opaque(self, name: str) -> bool:
        is_binary = self._columns[name].type == "bytes" and not self.profiles[name].is_printable
        return is_binary and not self._is_encoded_image(name)

    def _is_mask(self, name: str, names: Sequence[str]) -> bool:
        is_beside_an_image = any(self._has_pixels(other) for other in names if other != name)
        return self._has_pixels(name) and is_beside_an_image

    def _holds_boxes(self, name: str, names: Sequence[str]) -> bool:
        return self._columns[name].shape in _BOX_SHAPES and any(map(self._is_encoded_image, names))

    def _image_among(self, inputs: Sequence[str]) -> str:
        """The others may be masks."""
        images = list(filter(self._has_pixels, inputs))
        return min(images, key=lambda name: _MASK_NAME.fullmatch(name) is not None)


def _as_example(values: Mapping[str, object], encoding: str) -> Example:
    """As in a TFRecord, a text is bytes, and a field without values is absent."""
    example: Example = {}
    for name, value in values.items():
        if isinstance(value, bytes):
            example[name] = ("bytes", (value,))
        elif isinstance(value, str):
            example[name] = ("bytes", (value.encode(encoding, "backslashreplace"),))
        elif isinstance(value, int | float):
            example[name] = (type(value).__name__, (value,))
        elif isinstance(value, np.ndarray) and value.size:
            value_type = "float" if value.dtype.kind == "f" else "int"
            example[name] = (value_type, array(value.dtype.char, value.tobytes()))
    return example
