"""Which column is the target where the user names none. Texts and images are passed over."""

import logging
import re
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from feedline.config.schema import DatasetConfig
from feedline.data.formats.tables.cells import MISSING
from feedline.data.formats.tables.column_names import find_optional_column, is_named_like_label
from feedline.data.formats.tables.columns.evidence import (
    is_named_like_id,
    likely_kind,
    reason_to_leave_out,
)
from feedline.data.formats.tables.columns.images import holds_images
from feedline.data.formats.tables.columns.kinds import NumberColumn
from feedline.data.formats.tables.columns.mixed.choice import reads_mixed_samples
from feedline.data.formats.tables.columns.mixed.free_text import holds_text
from feedline.data.formats.tables.columns.mixed.other_rows import lacked_by
from feedline.data.formats.tables.columns.profile import Profile
from feedline.data.formats.tables.columns.roles import default_targets, doubt_about, may_be_label
from feedline.data.formats.tables.table_file import TableFile, unparsed_cells
from feedline.data.targets.label_forms import LabelForm, label_form
from feedline.errors import FeedlineError, listing

log = logging.getLogger(__name__)
_ENDS_IN_LABEL = re.compile(r"(?i)\w+[ _.-](label|target)")
#: Unlike `class` or `tags`, these never name an input.
_PLAINLY_A_LABEL = re.compile(r"(?i)(\w+[ _.-])?labels?|targets?")
_SCORE_NAME = re.compile(r"(?i)(.*[\W_])?(score|similarity|relatedness|rating|stars)")
#: Phrases that repeat more than this may be the names of classes.
_DISTINCT_SHARE_OF_TEXTS = 0.25


class _Choice(NamedTuple):
    name: str
    #: Why it is the target.
    reason: str
    #: Whether another column could be it as well.
    is_guess: bool = False


def find_default_targets(
    table: TableFile,
    test: TableFile | None,
    profiles: Mapping[str, Profile],
    config: DatasetConfig,
    *,
    named_inputs: Collection[str],
    categorical: Collection[str],
) -> tuple[list[str], list[str]]:
    """The columns, and notes on why. `named_inputs` are the user's own texts and images."""
    names = list(profiles)
    if config.reads_as_version_1:
        return default_targets(table, names), []
    spoken_for = (config.series, config.time, *config.known)
    others = {find_optional_column(name, names) for name in spoken_for}
    open_names = [name for name in names if name not in others] or names
    targets = default_targets(table, open_names)
    if table.declared.targets:
        return targets, []
    inputs = set()
    if reads_mixed_samples(config):
        inputs = {*named_inputs, *_texts_and_images_in(table, profiles, categorical)}
    columns = _Columns(table, {name: profiles[name] for name in open_names}, inputs, config)
    choice = None
    if test and test.has_names:
        lacking = [name for name in lacked_by(test, names) if name not in inputs]
        if len(lacking) == 1:
            choice = columns.label_in(test, lacking[0], profiles[lacking[0]])
            if not choice and lacking != targets:
                choice = _Choice(lacking[0], f"{test.path} lacks it")
    if inputs and not choice:
        choice = columns.instead_of(targets[0])
    if choice:
        note = f"The target is {choice.name}, since {choice.reason} (dataset.target)."
        if choice.is_guess:
            log.warning(f"{note} Another column could be it too.")
        return [choice.name], [] if choice.is_guess else [note]
    columns.refuse_text(targets[0])
    if doubt := doubt_about(targets[0], profiles):
        log.warning(doubt)
    return targets, []


class _Columns:
    """Those that may be the target, of a table whose `inputs` hold text or images."""

    def __init__(
        self,
        table: TableFile,
        profiles: Mapping[str, Profile],
        inputs: set[str],
        config: DatasetConfig,
    ) -> None:
        self._table, self._profiles, self._inputs, self._config = table, profiles, inputs, config
        self._has_no_order = table.declared.has_keys or "auto" in (config.text, config.images)
        self._are_inputs_asked = self._has_no_order or bool(config.text or config.images)
        self._usable = [
            name
            for position, (name, profile) in enumerate(profiles.items())
            if inputs
            and name not in inputs
            and name not in table.declared.passed_over
            and _may_be_predicted(name, profile, position)
        ]

    def label_in(self, test: TableFile, lacking: str, profile: Profile) -> _Choice | None:
        """A test file with labels may lack another column, such as the labels' names."""
        if is_named_like_label(lacking) or _PLAINLY_A_LABEL.fullmatch(lacking):
            return None
        for name in self._usable:
            is_label = _PLAINLY_A_LABEL.fullmatch(name) or (
                is_named_like_label(name) and profile.holds_only_words
            )
            is_plain_table = not self._are_inputs_asked and set(self._usable) - {name, lacking}
            if is_label and not is_plain_table and _is_filled(test, name):
                return _Choice(name, f"it is named like a label, and {test.path} has it too")
        return None

    def instead_of(self, last: str) -> _Choice | None:
        usable, table = self._usable, self._table
        is_useless = last not in usable and last not in table.declared.passed_over
        if not is_useless and (is_named_like_label(last) or not self._has_no_order):
            return None
        rules: list[Callable[[str], object]] = [is_named_like_label, _ENDS_IN_LABEL.fullmatch]
        if is_useless:
            rules.append(may_be_label)
        for is_label in rules:
            if named := [name for name in usable if is_label(name)]:
                if last in named:
                    return None
                return _Choice(named[0], "it is named like a label", is_guess=len(named) > 1)
        if last not in self._inputs:
            return None
        if len(usable) > 1 and self._is_text(last) and (score := self._score()):
            return score
        if len(usable) == 1 or (usable and not table.has_names):
            return _Choice(usable[0], "the last column is an input", is_guess=len(usable) > 1)
        return None

    def refuse_text(self, last: str) -> None:
        """Each text would be a class. A plain table, whose texts are no inputs, only warns."""
        has_text_inputs = self._are_inputs_asked or len(self._inputs) > 1
        may_list_labels = label_form(self._config) is LabelForm.LABEL_LIST
        if last not in self._inputs or not has_text_inputs or may_list_labels:
            return
        if self._is_text(last) and self._profiles[last].distinct_share >= _DISTINCT_SHARE_OF_TEXTS:
            advice = "dataset.target=none loads texts without labels."
            if self._usable:
                advice = f"It could be {listing(self._usable)}: dataset.target={self._usable[0]}"
            raise FeedlineError(
                f"The last column of {self._table.path}, {last}, holds free text, and no other is "
                f"evidently the label. Name it with dataset.target. {advice}"
            )

    def _score(self) -> _Choice | None:
        if named := [name for name in self._usable if _SCORE_NAME.fullmatch(name)]:
            return _Choice(named[0], "it is named like a score", is_guess=len(named) > 1)
        fractions = [name for name in self._usable if _holds_fractions(self._profiles[name])]
        if len(fractions) == 1:
            return _Choice(fractions[0], "it is the only column of fractions", is_guess=True)
        return None

    def _is_text(self, name: str) -> bool:
        return holds_text(name, self._profiles[name])


def _texts_and_images_in(
    table: TableFile, profiles: Mapping[str, Profile], categorical: Collection[str]
) -> set[str]:
    return {
        name
        for name, profile in profiles.items()
        if name not in categorical
        and name not in table.declared.categorical
        and not is_named_like_label(name)
        and (holds_text(name, profile) or holds_images(profile, table.path))
    }


def _may_be_predicted(name: str, profile: Profile, position: int) -> bool:
    kind = likely_kind(profile, is_target=False)
    is_id = is_named_like_id(name) and not may_be_label(name)
    if kind.holds_dates or not profile.present or is_id:
        return False
    return reason_to_leave_out(name, profile, kind, position) is None


def _holds_fractions(profile: Profile) -> bool:
    is_number = likely_kind(profile, is_target=False) is NumberColumn
    return is_number and profile.any_example_matches(r"\.\d*[1-9]|,([1-9]|\d[1-9])$")


def _is_filled(test: TableFile, wanted: str) -> bool:
    """One value throughout, such as -1, only holds the place of labels that are withheld."""
    name = find_optional_column(wanted, test.names)
    if name is None:
        return False
    values: set[str | None] = set()
    for cells in unparsed_cells(test, [name]):
        column: pa.Array = cells.columns[name]
        values.update(pc.unique(column.cast(pa.string())).to_pylist())
        if len(values - MISSING - {None}) > 1:
            return True
    return False
