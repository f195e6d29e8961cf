"""The table of what each input adds to a fused model."""

from collections.abc import Mapping

from feedline.runs.format.result import Result
from feedline.tasks.review import Exhibit, Table

_MOST_SCORES = 2


def what_inputs_add(
    result: Result, with_all: Mapping[str, float | None]
) -> list[tuple[str, Exhibit]]:
    """The exhibit with its tag, if there is one. `with_all` has the `val_*` scores to compare."""
    if not result.without_input:
        return []
    main = f"val_{result.monitor}"
    others = [name for name in next(iter(result.without_input.values())) if name != "val_loss"]
    names = list(dict.fromkeys([main, *others]))[:_MOST_SCORES]
    sign = 1 if result.more_is_better else -1

    def gain(scores: Mapping[str, float | None]) -> float | None:
        whole, rest = with_all.get(main), scores.get(main)
        return None if whole is None or rest is None else sign * (whole - rest)

    ranked = sorted(result.without_input.items(), key=lambda item: -(gain(item[1]) or 0))
    rows: list[list[str | float | None]] = [["(nothing)", None, *map(with_all.get, names)]]
    rows += [[name, gain(scores), *map(scores.get, names)] for name, scores in ranked]
    note = (
        f"An input adds as much as {main} gets worse without it. Each part of the model that "
        "depends on it then gives its mean. Nothing is trained again, so a model that never had "
        "the input may do better."
    )
    if result.folds:
        note += " The scores are the means over the folds."
    header = ["without", "adds", *names]
    return [("val/inputs", Table("What each input adds", header, rows, note))]
