"""Which column of a list has the labels, which the part, and which the masks."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from feedline.config.schema import DatasetConfig
from feedline.data.columns.categories import Vocabulary, one_spelling
from feedline.data.formats.images.names import is_image_name, mask_marks
from feedline.data.formats.lists.listed_paths import ListedPaths, is_path_name
from feedline.data.formats.tables.column_names import (
    dropped_columns,
    find_optional_column,
    find_targets,
)
from feedline.data.formats.tables.columns.roles import may_be_label
from feedline.data.formats.tables.text.records import Record
from feedline.data.targets.label_forms import LabelForm, label_form
from feedline.data.targets.points.names import are_point_names
from feedline.errors import listing
from feedline.files.names.parts import are_part_names, part_named

ROWS_LOOKED_AT = 50
COLUMNS_LOOKED_AT = 100
_LABEL_NAME = re.compile(r"(?i)labels?|class|target|category")
#: A looser test, for nested fields and for the columns that only repeat a label.
LABEL_WORD = re.compile(r"(?i)label|class|target|categor|(?<![a-z])(choices?|tags?)(?![a-z])")
_ID_NAME = re.compile(
    r"(?i)index|idx|key|row|#|Unnamed: \d+|(file|image|img)[\W_]?name|\w*(?-i:I[Dd])"
)
_PART_NAME = re.compile(r"(?i)(data_?)?(split|set)|subset|partition|usage|phase")
_FLAGS = {"0", "1", "0.0", "1.0", "true", "false"}
_SIGNS = {"-1", "1", "+1"}
_FEWEST_LINE_NUMBERS = 10


@dataclass(frozen=True)
class ListHead:
    """The start of a list, once the column of its paths is known."""

    #: Without a header, the names are the columns' positions.
    names: list[str]
    has_names: bool
    path_column: int
    #: The first rows that lead to a file.
    samples: list[Record]
    paths: ListedPaths
    #: Reads all rows, where the first ones leave a doubt.
    all_rows: Callable[[], Iterable[Record]]
    #: Whether a line may have as many cells after its path as it has labels.
    may_list_labels: bool = False
    #: The column to take for the labels if several could be, where the file's kind tells.
    likeliest_label: int | None = None

    def cells(self, column: int) -> list[str]:
        """Those that are filled."""
        return [cell for row in self.samples if (cell := row.cell(column))]


@dataclass(frozen=True)
class Training:
    """What is known of the training part, for the list of a part that is held out."""

    classes: Sequence[str] = ()
    columns: "Columns | None" = None


@dataclass(frozen=True)
class Columns:
    names: list[str]
    has_names: bool
    path: int
    labels: list[int] = field(default_factory=list)
    #: Whether a line has a cell for each of its labels. It has no columns then.
    lists_labels: bool = False
    #: A second column of images.
    mask: int | None = None
    #: Further columns of images, where those are inputs and not masks.
    further_images: list[int] = field(default_factory=list)
    #: A column that says train, val or test.
    part: int | None = None
    #: The columns that `Source.column` gives, by the names that it is asked for.
    for_split: dict[str, int] = field(default_factory=dict)
    #: The names of the columns that are left, and could be inputs.
    features: list[str] = field(default_factory=list)
    #: What to say if the labels were one choice of several, and whether that choice is a guess.
    choice: str | None = None
    is_guess: bool = False
    #: Whether the further columns are inputs, so that a line may lack its image.
    are_inputs: bool = False

    @property
    def has_masks(self) -> bool:
        return self.mask is not None and self.mask not in self.further_images

    @property
    def further_inputs(self) -> list[str]:
        """The names of all columns that could be inputs beside the image."""
        return [*(self.names[column] for column in self.further_images), *self.features]

    @property
    def has_labels(self) -> bool:
        return self.lists_labels or self.labels not in ([], [self.mask])

    @property
    def label_names(self) -> list[str]:
        return [self.names[column] for column in self.labels]


def choose_columns(head: ListHead, config: DatasetConfig, training: Training) -> Columns:
    columns = Columns(head.names, head.has_names, head.path_column)
    if not config.reads_as_version_1:
        columns = _with_masks(columns, head)
        columns = replace(columns, part=_part_column(head, columns.path, config))
    if config.reading_version >= 3:
        columns = replace(columns, further_images=_further_images(columns, head))
    columns = replace(columns, for_split=_split_columns(columns, config))
    if not config.has_target or _lacks_labels_of(training.columns, columns):
        return columns
    has_columns = config.target or columns.for_split or columns.part is not None
    if head.may_list_labels and not has_columns and _lists_labels(head, config):
        return replace(columns, lists_labels=True)
    return _with_labels(columns, head, config, training)


def _with_masks(columns: Columns, head: ListHead) -> Columns:
    """Of two columns of images, the one that says more often that it has masks is theirs."""
    marks = _mask_marks(head)
    if len(marks) < 2 or head.path_column not in marks:
        return columns
    path = min(marks, key=lambda column: (marks[column], column != head.path_column))
    # One column may have an image's name, and another its whole path.
    others = [column for column in marks if _first_file(head, column) != _first_file(head, path)]
    if not others:
        return columns
    return replace(columns, path=path, mask=max(others, key=marks.__getitem__))


def _mask_marks(head: ListHead) -> dict[int, int]:
    """For each column of images, how often it says that it has masks."""
    marks = {}
    for column in range(min(len(head.names), COLUMNS_LOOKED_AT)):
        cells = head.cells(column)
        if all(map(is_image_name, cells)) and any(map(head.paths.has_file, cells)):
            marks[column] = mask_marks(cells[0]) + mask_marks(head.names[column])
    return marks


def _further_images(columns: Columns, head: ListHead) -> list[int]:
    """A second image that is not named like a mask is an input, if another column is the label."""
    if columns.mask is None:
        return []
    marks, names = _mask_marks(head), head.names
    others = [at for at in range(len(names)) if at not in marks and at != columns.part]
    if not head.has_names:
        others = [at for at in others if at > max(marks)]  # Those before may number the lines.
    if not any(head.cells(at) and not is_id(names[at]) for at in others):
        return []
    own_file = _first_file(head, columns.path)
    return [
        column
        for column, count in marks.items()
        if not (count or LABEL_WORD.search(names[column])) and _first_file(head, column) != own_file
    ]


def _first_file(head: ListHead, column: int) -> str:
    return head.paths.example(next(filter(head.paths.has_file, head.cells(column))))


def _part_column(head: ListHead, path: int, config: DatasetConfig) -> int | None:
    target = find_optional_column(config.target if config.has_target else None, head.names)
    for column, name in enumerate(head.names):
        if column == path or name == target:
            continue
        if _PART_NAME.fullmatch(name) and any(map(part_named, head.cells(column))):
            return column
        if not are_part_names(head.cells(column)):
            continue
        # A list that is sorted by its classes may begin with trains, and go on with cars.
        values = {row.cell(column) for row in head.all_rows()} - {""}
        may_be_a_class = len(values) == 1 and (len(head.names) == 2 or _LABEL_NAME.fullmatch(name))
        if are_part_names(values) and not may_be_a_class:
            return column
    return None


def _split_columns(columns: Columns, config: DatasetConfig) -> dict[str, int]:
    for_split = {
        wanted: columns.names.index(name)
        for wanted in config.split_columns
        if (name := find_optional_column(wanted, columns.names)) is not None
    }
    if columns.part is not None and config.finds_part_column:
        for_split[columns.names[columns.part]] = columns.part
    return for_split


def _lacks_labels_of(training: Columns | None, columns: Columns) -> bool:
    """Whether a list is like the training list, but for the labels, as a competition's test is."""
    if training is None:
        return False
    if not (training.labels and training.has_names and columns.has_names):
        return len(columns.names) == 1
    return set(columns.names) <= set(training.names) - set(training.label_names)


def _lists_labels(head: ListHead, config: DatasetConfig) -> bool:
    width, form = len(head.names), label_form(config)
    if width > 2 and _are_flags(head, range(1, width), config):
        return False
    if form is LabelForm.ANY:
        widths_with_labels = {row.width for row in head.samples} - {1}
        return len(widths_with_labels) > 1
    return form is LabelForm.LABEL_LIST


def _with_labels(
    columns: Columns, head: ListHead, config: DatasetConfig, training: Training
) -> Columns:
    names = columns.names
    column_of = {name: column for column, name in reversed(list(enumerate(names)))}
    not_labels = {"", names[columns.path], *dropped_columns(names, config, keeps_time=False)}
    if columns.part is not None:
        not_labels.add(names[columns.part])
    not_labels.update(names[column] for column in columns.further_images)
    candidates = [column_of[name] for name in names if name not in not_labels]
    if config.target is None and not config.reads_as_version_1:
        candidates = [at for at in candidates if at == columns.mask or not _names_rows(head, at)]
    if config.target is not None:
        labels = [column_of[name] for name in find_targets(config.target, names, default="")]
    else:
        labels = _default_labels(candidates, head, config, training)
    others = [
        column
        for column in sorted(set(candidates) - {*labels, columns.mask})
        if head.cells(column) and not is_id(names[column])
    ]
    label_names = [names[column] for column in labels]
    features = [
        names[column]
        for column in others
        if not is_other_label(names[column], label_names) and len(set(head.cells(column))) > 1
    ]
    columns = replace(columns, labels=labels, features=features if head.has_names else [])
    if config.target is not None or len(labels) != 1 or len(candidates) == 1:
        return columns
    chosen = names[labels[0]]
    choice = f"The labels are column {chosen}, out of {listing([names[at] for at in candidates])}"
    rivals = [names[column] for column in others]
    if LABEL_WORD.search(chosen):
        rivals = list(filter(_LABEL_NAME.fullmatch, rivals))
    is_guess = bool(rivals) and not training.classes and not training.columns
    return replace(columns, choice=f"{choice} (dataset.target).", is_guess=is_guess)


def _names_rows(head: ListHead, column: int) -> bool:
    """Whether it has the images' names, or the lines' numbers where folders give the classes."""
    cells = head.cells(column)
    if cells and all(map(is_image_name, cells)):
        return True
    if column or head.has_names or len(cells) < _FEWEST_LINE_NUMBERS or cells[0] not in ("0", "1"):
        return False
    folders = set()
    for number, row in enumerate(head.all_rows(), int(cells[0])):
        if row.cell(0) != str(number):
            return False
        folders.add(row.cell(head.path_column).rpartition("/")[0])
    return len(folders) > 1


def _default_labels(
    candidates: list[int], head: ListHead, config: DatasetConfig, training: Training
) -> list[int]:
    names, form = head.names, label_form(config)
    if training.classes:
        return _with_classes(
            candidates, head, Vocabulary(list(map(one_spelling, training.classes)))
        )
    if training.columns and training.columns.has_names and head.has_names:
        trained_on = set(training.columns.label_names)
        if same := [column for column in candidates if names[column] in trained_on]:
            return same
    if form is LabelForm.NUMBER_ROW or are_point_names([names[column] for column in candidates]):
        return candidates
    named_so = [column for column in candidates if _LABEL_NAME.fullmatch(names[column])]
    if named_so:
        return named_so[-1:]
    # A last column of remarks is often blank.
    last_filled = max((column for column in candidates if head.cells(column)), default=len(names))
    candidates = [column for column in candidates if column <= last_filled]
    likeliest = [column for column in candidates if column == head.likeliest_label]
    if likeliest and LABEL_WORD.search(names[likeliest[0]]):
        return likeliest
    if form.takes_several_columns or _are_flags(head, candidates, config):
        return candidates
    return likeliest or candidates[-1:]


def _with_classes(candidates: list[int], head: ListHead, classes: Vocabulary) -> list[int]:
    """The column that holds the training classes, if any does."""

    def fit(column: int) -> tuple[int, bool]:
        cells = map(one_spelling, head.cells(column))
        count = sum(classes.find(cell) is not None for cell in cells)
        return count, bool(LABEL_WORD.search(head.names[column]))

    best = max(candidates[:COLUMNS_LOOKED_AT], key=fit, default=None)
    return [] if best is None or 2 * fit(best)[0] < len(head.samples) else [best]


def is_other_label(name: str, label_names: Sequence[str]) -> bool:
    """Beside a label, `category` is likely to repeat it. Beside a price, it is an input."""
    if not LABEL_WORD.search(name):
        return False
    is_class_word = any(LABEL_WORD.search(label) or may_be_label(label) for label in label_names)
    return is_class_word or may_be_label(name)


def is_id(name: str) -> bool:
    return not LABEL_WORD.search(name) and (is_path_name(name) or bool(_ID_NAME.fullmatch(name)))


def _are_flags(head: ListHead, columns: Iterable[int], config: DatasetConfig) -> bool:
    cells = {row.cell(column).casefold() for column in columns for row in head.samples}
    return cells <= _FLAGS or (cells <= _SIGNS and not config.reads_as_version_1)
