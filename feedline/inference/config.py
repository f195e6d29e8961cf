"""A trained run's config, pointed at new data."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from feedline.addresses import is_url
from feedline.config import groups
from feedline.config.compose import compose
from feedline.config.overrides import key_of, value_of
from feedline.config.schema import Config, DatasetConfig, TrainerConfig
from feedline.config.sources.locations import reads_archive
from feedline.config.traits import SHARED_KEYS, is_path_key, may_be_set_for_inference
from feedline.data.fields.image.decoding import EXTENSIONS
from feedline.data.fields.registry import codec_for
from feedline.data.formats.graphs.source import is_of_a_graph
from feedline.data.formats.layouts.recognition import holds_image_list
from feedline.data.formats.records.mind.shards import holds_mindrecord
from feedline.data.formats.records.tar.recognition import holds_shards
from feedline.data.formats.table_recognition import kind_held_alone
from feedline.data.formats.tables.columns.saved import with_target_named
from feedline.data.formats.tables.opening import TABLE_SUFFIXES
from feedline.data.formats.tables.typed.sqlite.database import Database
from feedline.data.formats.tables.typed.sqlite.parts import find_table
from feedline.data.formats.tables.typed.workbook.signature import is_named_like_workbook
from feedline.data.loading.context import SavedData
from feedline.errors import FeedlineError, suggestion
from feedline.files.listing import list_folder, walk
from feedline.files.locating import is_archive, is_same_place, located, unpacked
from feedline.files.mentions import exists
from feedline.files.reading import open_file
from feedline.files.system import is_file, is_folder
from feedline.inference.box_runs import annotated_format, finds_boxes, reads_annotations
from feedline.inference.predicting.options import OPTION_KEYS
from feedline.inference.text_runs import (
    columns_of_text_run,
    format_of_texts,
    input_path,
    is_named_as_texts,
    text_field_names,
)
from feedline.plugins.guard import UntrustedCode, takes_path
from feedline.plugins.references import is_placeholder, resolve_reference
from feedline.runs.resume_config import Settings, flat_settings, whole_settings, with_settings

_LIST_SUFFIXES = (".txt", ".csv")
_LIST_BYTES = 2**13
#: The bundled formats that give tables.
_TABLE_FORMATS = (*TABLE_SUFFIXES, "mindrecord", "python")
#: These give texts of their own, and leave any other container to `text`.
_TEXT_FORMATS = ("text", "clue")
#: These guess from a few samples which strings are texts.
_FORMATS_OF_SAMPLES = ("python", "tfrecord", "webdataset")
#: These take plain images too, and leave the targets that lie beside them alone.
_FORMATS_FOR_UNLABELLED_IMAGES = ("segmentation",)
_DATABASE_KEYS = {"dataset.table", "dataset.query"}


def inference_config(
    trained: Config, saved: SavedData, inputs: Any, overrides: list[str], *, with_target: bool
) -> Config:
    """`inputs` is a path or, for objects from Python, anything else."""
    stored = whole_settings(trained)
    asked = {
        key_of(override): value_of(override)
        for override in overrides
        if may_be_set_for_inference(key_of(override), trained)
        or not repeats_setting(override, stored)
    }
    path = input_path(inputs, saved)
    format_choice = asked.pop("dataset", None)
    dataset = trained.dataset
    if path and is_archive(path):
        reader = asked.get("dataset.format") or _format_of(format_choice) or dataset.format
        path = path if _stays_packed(path, str(reader), dataset) else unpacked(path)
    if not format_choice and dataset.format in _TEXT_FORMATS and asked.keys() & _DATABASE_KEYS:
        format_choice = "sqlite"
    if path and not format_choice and _stays_mindrecord(path, dataset):
        format_choice = dataset.format
    if dataset.format in _FORMATS_OF_SAMPLES and not saved.inferred:
        dataset = replace(dataset, text=text_field_names(saved))
    if format_choice:
        dataset = _with_format(dataset, saved, format_choice)
    elif path and not asked.keys() & {"dataset.format", "dataset.factory"}:
        encoding = str(asked.get("dataset.encoding", dataset.encoding))
        dataset = _for_texts(path, dataset, saved, with_target, encoding) or _for_path(
            path, dataset, saved, with_target
        )
    config = replace(
        trained,
        dataset=_with_rows_chosen(dataset, path, asked),
        augment=replace(trained.augment, transform=None),
        loader=replace(trained.loader, cache="off", num_workers="auto", pin_memory=False),
        trainer=_for_this_machine(trained.trainer),
    )
    config = with_settings(config, _pointing_at(path, config, with_target), check=False)
    if _takes_one_image(saved) and not saved.inferred:
        # Whatever further columns a new list has, the run takes none of them.
        config = replace(config, dataset=replace(config.dataset, images=None, text=None))
    if asked.get("loader.batch_size") == "auto":
        del asked["loader.batch_size"]
    _check_keys(asked, config)
    config = _with_scoring_of(trained.trainer, saved, with_settings(config, asked))
    inferred = saved.inferred
    if config.dataset.format != trained.dataset.format:
        inferred = inferred or columns_of_text_run(saved)
    inferred = with_target_named(inferred, asked.get("dataset.target"))
    return replace(config, dataset=replace(config.dataset, inferred=inferred))


def _format_of(choice: object) -> object:
    return choice and groups.keys_of("dataset", str(choice)).get("format", choice)


def _stays_packed(archive: Path, reader: str, dataset: DatasetConfig) -> bool:
    """The user's function gets an archive as it is, but one that takes no path reads nothing."""
    if reader == dataset.format == "python" and _factory_takes_path(dataset):
        return True
    if reader != "python" and reads_archive(reader, archive):
        return True
    return holds_shards(archive)


def _stays_mindrecord(path: Path, dataset: DatasetConfig) -> bool:
    """Any other path is read as it would be for a run on a table, on texts or on images."""
    return dataset.format == "mindrecord" and holds_mindrecord(replace(dataset, path=str(path)))


def _for_texts(
    path: Path, dataset: DatasetConfig, saved: SavedData, with_target: bool, encoding: str
) -> DatasetConfig | None:
    """For a run on texts alone. None unless the path is for `text` or `clue` to read."""
    columns = columns_of_text_run(saved)
    if columns is None or _is_runs_own(path, dataset):
        return None
    if dataset.format == "python" and _factory_takes_path(dataset):
        return None
    # A user's format may read files of any name in its own way.
    is_beside_records = dataset.format in ("tfrecord", "webdataset") and is_named_as_texts(path)
    if dataset.format not in (*_TEXT_FORMATS, *_TABLE_FORMATS) and not is_beside_records:
        return None
    pointed = replace(dataset, path=str(path), val_path=None, test_path=None, encoding=encoding)
    pointed = replace(pointed, target=None if with_target else "none")
    choice = format_of_texts(path, pointed, columns)
    if choice is None:
        return None
    # How the training file was laid out says nothing about this one.
    options = _default_options(choice)
    return replace(dataset, format=choice, options=options, target=None, drop=[])


def _with_rows_chosen(
    dataset: DatasetConfig, path: Path | None, asked: dict[str, Any]
) -> DatasetConfig:
    """The run's table or query holds, unless the user names one or a new database lacks it."""
    if dataset.format != "sqlite" or path is None:
        return dataset
    table = dataset.options.get("table")
    is_kept = not asked.keys() & _DATABASE_KEYS
    if is_kept and table is not None and is_file(path) and not _is_runs_own(path, dataset):
        is_kept = find_table(str(table), Database(path, dataset).table_names()) is not None
    cleared = {} if is_kept else {"table": None, "query": None}
    return replace(dataset, options=dataset.options | cleared)


def with_threshold(trained: Config, saved: SavedData, threshold: object) -> Config:
    config = with_settings(trained, {"trainer.threshold": threshold})
    return _with_scoring_of(trained.trainer, saved, config)


def _with_scoring_of(trained: TrainerConfig, saved: SavedData, config: Config) -> Config:
    """Metrics that are asked for now come beside the run's own."""
    trainer = config.trainer
    if isinstance(trainer.threshold, str) and trainer.threshold != trained.threshold:
        raise FeedlineError(
            f"trainer.threshold={trainer.threshold} is chosen on validation samples, in training. "
            "Here it takes a number."
        )
    if trainer.threshold is None and trained.threshold is not None and not finds_boxes(saved):
        trainer = replace(trainer, threshold=0.5)  # That is the likeliest class.
    further = [metric for metric in trainer.metrics if metric not in trained.metrics]
    return replace(config, trainer=replace(trainer, metrics=[*trained.metrics, *further]))


def repeats_setting(override: str, stored: Settings) -> bool:
    """Whether it changes nothing, as when the user names the run's code again."""
    key, value = key_of(override), value_of(override)
    if key not in stored:
        return False
    if isinstance(stored[key], list) and isinstance(value, list):
        # Of several metrics, one may be named alone.
        return value == stored[key] or (key == "trainer.metrics" and set(value) <= set(stored[key]))
    return bool(value == stored[key])


def _for_path(
    path: Path, dataset: DatasetConfig, saved: SavedData, with_target: bool
) -> DatasetConfig:
    """With the format that reads this path, where the user has named none."""
    if is_of_a_graph(saved.inferred):
        keeps_reader = dataset.format != "python" or _factory_takes_path(dataset)
        return dataset if keeps_reader else _with_format(dataset, saved, "graph")
    if _is_table(dataset, saved):
        if dataset.format == "python" and _factory_takes_path(dataset):
            return dataset
        return _with_format(dataset, saved, _format_for_table_run(path, dataset, saved))
    if reads_annotations(dataset, saved):
        has_own_reader = dataset.format == "python" and _factory_takes_path(dataset)
        if with_target and has_own_reader:
            return dataset
        if annotated := annotated_format(path, dataset, saved, with_target):
            return (
                dataset if annotated == dataset.format else _with_format(dataset, saved, annotated)
            )
    may_be_listed = dataset.format == "mapfile" and with_target and is_folder(path)
    if may_be_listed and holds_image_list(replace(dataset, path=str(path), options={})):
        return dataset
    choice = _image_format(path, dataset.format, with_target) if _takes_one_image(saved) else None
    return _with_format(dataset, saved, choice) if choice else dataset


def _is_table(dataset: DatasetConfig, saved: SavedData) -> bool:
    return dataset.format in _TABLE_FORMATS and bool(saved.inferred)


def _factory_takes_path(dataset: DatasetConfig) -> bool:
    factory = dataset.options.get("factory")
    if is_placeholder(factory):
        return False
    try:
        return takes_path(resolve_reference(factory, "dataset.factory"))
    except FeedlineError as error:
        # One that was given no path is not needed to read a file, so it need not be at hand.
        if dataset.path is None and not isinstance(error, UntrustedCode):
            return False
        raise


def _format_for_table_run(path: Path, dataset: DatasetConfig, saved: SavedData) -> str:
    """`csv` reads a file of any container, but picks no JSON files out of a folder."""
    suffixes = {Path(name.lower().removesuffix(".gz")).suffix for name in list_folder(path).files}
    present = {name for name, own in TABLE_SUFFIXES.items() if suffixes.intersection(own)}
    if alone := kind_held_alone(path):
        return alone
    if dataset.format in present - {"csv"}:
        return dataset.format
    has_other_tables = "csv" in present
    if "json" in present and not has_other_tables:
        return "json"
    if dataset.format == "excel" and _holds_workbooks(path):
        return "excel"
    # A table beside the images has their labels, or says which of them are meant.
    if _takes_one_image(saved) and not has_other_tables and _holds_images(path):
        return "imagefolder"
    if not has_other_tables and _holds_workbooks(path):
        return "excel"
    return "csv"


def _holds_workbooks(path: Path) -> bool:
    names = list_folder(path).files if is_folder(path) else [path.name]
    return any(map(is_named_like_workbook, names))


def _holds_images(path: Path) -> bool:
    files = walk(path) if is_folder(path) else [str(path)]
    return any(file.lower().endswith(EXTENSIONS) for file in files)


def _takes_one_image(saved: SavedData) -> bool:
    return len(saved.fields) == 1 and codec_for(saved.fields[0].kind).has_pixels


def _image_format(path: Path, trained_on: str, with_target: bool) -> str | None:
    """The format that reads the images at this path. None keeps the run's own."""
    suffix = path.suffix.lower()
    if trained_on in _FORMATS_FOR_UNLABELLED_IMAGES and (
        with_target or suffix not in _LIST_SUFFIXES
    ):
        return None
    if _holds_images(path):
        return "imagefolder"
    if holds_shards(path):
        return "webdataset"
    if is_file(path) and suffix in (".parquet", ".pq"):
        return "parquet"
    if alone := kind_held_alone(path):
        return alone
    if is_file(path) and is_named_like_workbook(path.name):
        return "mapfile"
    may_be_list = trained_on == "imagefolder" or suffix in (*_LIST_SUFFIXES, ".manifest")
    return "mapfile" if may_be_list and is_file(path) else None


def _with_format(dataset: DatasetConfig, saved: SavedData, choice: object) -> DatasetConfig:
    keys = groups.keys_of("dataset", str(choice))
    if keys.get("format", choice) == dataset.format:
        if not _is_table(dataset, saved):
            return dataset
        # A run on Parquet has none of the keys for text, such as the delimiter.
        return replace(dataset, options=_default_options(str(choice)) | dataset.options)
    other = compose([f"dataset={choice}"]).config.dataset
    if _is_table(dataset, saved) and other.format in _TABLE_FORMATS:
        options = {name: dataset.options.get(name, value) for name, value in other.options.items()}
        # How one container was laid out says nothing about another.
        options |= {name: other.options[name] for name in options.keys() & {"skip_rows"}}
        return replace(dataset, format=other.format, options=options)
    return replace(dataset, format=other.format, options=other.options, target=None, drop=[])


def _default_options(choice: str) -> dict[str, Any]:
    keys = groups.keys_of("dataset", choice)
    return {name: value for name, value in keys.items() if f"dataset.{name}" not in SHARED_KEYS}


def _pointing_at(path: Path | None, config: Config, with_target: bool) -> dict[str, Any]:
    # Files that described the training data say nothing about other data.
    dataset_keys = [key for key in flat_settings(config) if key.startswith("dataset.")]
    kept = _paths_that_still_apply(path, config.dataset, with_target) if path else []
    settings: dict[str, Any] = {
        key: None for key in dataset_keys if is_path_key(key, config) and key not in kept
    }
    settings["dataset.path"] = str(path) if path else None
    settings |= {"dataset.limit": None, "dataset.on_error": "fail"}
    if config.dataset.format == "excel" and not (path and _is_runs_own(path, config.dataset)):
        settings["dataset.sheet"] = None  # In another workbook, the run's columns tell the sheet.
    if not with_target:
        settings["dataset.target"] = "none"
    return settings


def _paths_that_still_apply(path: Path, dataset: DatasetConfig, with_target: bool) -> list[str]:
    """The keys of the format's own paths, such as `dataset.root`, that hold for this input too."""
    existing = [name for name, value in dataset.options.items() if _may_be_there(value)]
    kept = []
    # A graph's edges are an input, and so are needed even without the target.
    needs_them = with_target or "edges_path" in existing
    if needs_them and dataset.path and is_same_place(path, dataset.path):
        kept = existing
    elif "root" in existing and (_is_runs_own(path, dataset) or _lists_from_root(path, dataset)):
        kept = ["root"]
    return [f"dataset.{name}" for name in kept]


def _is_runs_own(path: Path, dataset: DatasetConfig) -> bool:
    own_paths = filter(None, (dataset.path, dataset.val_path, dataset.test_path))
    return any(is_same_place(path, own) for own in own_paths)


def _may_be_there(value: object) -> bool:
    return isinstance(value, str) and (is_url(value) or exists(value))


def _lists_from_root(path: Path, dataset: DatasetConfig) -> bool:
    """Whether another list's first images lie under the run's root, and not beside the list."""
    extension = dataset.options.get("extension")
    ending = f".{extension.lstrip('.')}" if isinstance(extension, str) else ""
    lists = [path] if is_file(path) else [path / name for name in list_folder(path).files[:1]]
    cells = []
    for file in lists:
        with open_file(file) as opened:
            text = opened.read(_LIST_BYTES).decode(dataset.encoding, "replace").replace("\\", "/")
        for line in text.lstrip("\ufeff").splitlines():
            # A path may have blanks, so the line less its last word is tried too.
            cells += [*re.split(r'[\t,;"]', line), *line.split(), line.rpartition(" ")[0]]
    names = {f"{cell.strip()}{end}" for cell in cells for end in ("", ending)}

    def has_any(folder: Path) -> bool:
        return any(is_file(f"{folder}/{name}") for name in names)

    return has_any(unpacked(located(dataset.options["root"]))) and not has_any(lists[0].parent)


def _for_this_machine(trainer: TrainerConfig) -> TrainerConfig:
    return replace(trainer, device="auto", precision="auto", threads="auto", steps_per_epoch=None)


def _check_keys(asked: dict[str, Any], config: Config) -> None:
    allowed = [key for key in flat_settings(config) if may_be_set_for_inference(key, config)]
    for key in asked:
        if key in OPTION_KEYS:
            raise FeedlineError(f"{key}= is for predict{' and evaluate' if key == 'tta' else ''}.")
        if key not in allowed:
            hint = (
                suggestion(key, [*allowed, "output", *OPTION_KEYS, "trust"])
                or " --help lists the keys."
            )
            raise FeedlineError(f"{key} cannot be set here.{hint}")
