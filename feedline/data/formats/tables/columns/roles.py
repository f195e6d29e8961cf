"""Which column gives the part, and which is the target where the user names none."""

import re
from collections.abc import Mapping, Sequence

from feedline.data.formats.tables.column_names import is_named_like_label
from feedline.data.formats.tables.columns.evidence import likely_kind, reason_to_leave_out
from feedline.data.formats.tables.columns.kinds import NumberColumn
from feedline.data.formats.tables.columns.profile import Profile
from feedline.data.formats.tables.table_file import TableFile
from feedline.data.targets.stored import MOST_NUMBERS_AS_CLASSES

_MAY_BE_LABEL = re.compile(
    r"(?i)(\w+[ _.-])?(labels?|targets?|outcome|diagnosis|ground.?truth)([ _.-]?(id|name))?"
    r"|(labels?|targets?)[ _.-]\w+|class([ _.-]?(id|name))?|response|result|y"
)
_A_PART = "a part or a fold, which split.column takes"
#: Names of columns that are seldom a label, and what they are instead.
_OTHER_ROLES = {
    r"(\w*[ _.-]|k)?(fold|split|subset)|is.?(train|val|test)\w*": _A_PART,
    r"year|date|time.?stamp": "a date",
    r"comments?|notes?|remarks?": "remarks",
    r"sample.?weights?": "weights",
}
_NUMBERED = re.compile(r"(.*?)(\d+)")
#: So many columns that are alike are measurements, and one that differs from them stands out.
_FEWEST_ALIKE = 4


def may_be_label(name: str) -> bool:
    return _MAY_BE_LABEL.fullmatch(name) is not None or is_named_like_label(name)


def default_targets(table: TableFile, names: Sequence[str]) -> list[str]:
    """The `y` of `(X, y)`, or else the last of these columns, or all of the list that it is in."""
    declared = table.declared
    if declared.targets:
        return list(declared.targets)
    last = [*names, *(name for name in names if name not in declared.passed_over)][-1]
    group, _, place = last.rpartition(".")
    is_in_list = place.isdecimal() and f"{group}.0" in names and is_named_like_label(last)
    if is_in_list and table.delimiter is None:
        return [name for name in names if name.rpartition(".")[0] == group]
    return [last]


def doubt_about(target: str, profiles: Mapping[str, Profile]) -> str | None:
    """A warning, if something suggests that the default target is not the label."""
    if may_be_label(target):
        return None
    if rival := _named_rival(target, list(profiles)) or _column_that_stands_out(target, profiles):
        return (
            f"The target is {target}, the last column, but {rival} may be the label. "
            f"Say which: dataset.target={rival} or dataset.target={target}"
        )
    if looks_like := _looks_like(target, profiles[target]):
        return (
            f"The target is {target}, the last column, but it looks like {looks_like}. "
            "Name the label with dataset.target."
        )
    return None


def _named_rival(target: str, names: list[str]) -> str | None:
    rivals = list(filter(may_be_label, names))
    if "x" in map(str.casefold, names):
        rivals = [name for name in rivals if name.casefold() != "y"]  # It is a coordinate.
    return min(rivals, key=lambda name: not is_named_like_label(name), default=None)


def _column_that_stands_out(target: str, profiles: Mapping[str, Profile]) -> str | None:
    """One column of classes beside many measurements, of which the target is just the last."""
    used = [
        name
        for position, (name, profile) in enumerate(profiles.items())
        if name == target
        or not reason_to_leave_out(name, profile, likely_kind(profile, is_target=False), position)
    ]
    numbered = _NUMBERED.fullmatch(target)
    if numbered and numbered[1]:
        others = [name for name in used if name.rstrip("0123456789") != numbered[1]]
    elif _holds_classes(profiles[target]) or not _holds_classes(profiles[used[0]]):
        return None
    elif not numbered and not profiles[used[0]].holds_only_words:
        return None  # A count of rooms or of children is an ordinary input.
    else:
        others = [name for name in used if _holds_classes(profiles[name])]
        # In a table without names, counts may have few values too, but a label still comes first.
        others = others[:1] if numbered else others
    return others[0] if len(others) == 1 and len(used) > _FEWEST_ALIKE else None


def _holds_classes(profile: Profile) -> bool:
    distinct = len(set(profile.examples))
    is_few = 1 < distinct <= min(MOST_NUMBERS_AS_CLASSES, len(profile.examples) / 4)
    is_number = likely_kind(profile, is_target=False) is NumberColumn
    return is_few and (not is_number or profile.whole_numbers() is not None)


def _looks_like(target: str, profile: Profile) -> str | None:
    for names, role in _OTHER_ROLES.items():
        if re.fullmatch(names, target, re.IGNORECASE):
            return role
    kind = likely_kind(profile, is_target=False)
    return "a date" if kind.holds_dates else reason_to_leave_out(target, profile, kind, position=-1)
