"""What a stratified split must hold for its classes."""

import logging
from dataclasses import replace

import numpy as np

from feedline.config.schema import Config
from feedline.data.columns.categories import similar_spellings
from feedline.data.sampling.splits import SPLIT_TITLES, Splits
from feedline.data.targets.base import SplitFacts, TargetCodec
from feedline.data.targets.stored import StoredTargets
from feedline.errors import FeedlineError, listing

log = logging.getLogger(__name__)


def with_checked_classes(
    splits: Splits, target: TargetCodec, stored: StoredTargets, config: Config
) -> Splits:
    """A held-out class that training lacks is refused. A quick trial loses those samples."""
    if alike := similar_spellings(target.classes):
        log.warning(
            f"These are trained as different classes, but look like one: {listing(alike, 5)}."
        )
    positions = dict(splits.positions)
    for name in ("val", "test"):
        is_known = np.concatenate(list(map(target.knows, splits.stored_targets(name))))
        if config.dataset.limit:
            positions[name] = positions[name][is_known]
        elif not is_known.all():
            values = np.unique(np.concatenate(list(splits.stored_targets(name)))[~is_known])
            unknown = [stored.class_name(stored.text_of(value)) for value in values.tolist()]
            raise FeedlineError(
                f"The {SPLIT_TITLES[name]} data has classes that the training data lacks: "
                f"{listing(unknown)}. The training classes are {listing(target.classes)}. "
                "Add training samples, or remove these."
            )
    counts = target.class_counts(splits.stored_targets("train"))
    index = splits.index
    facts = SplitFacts(config, counts, len(positions["train"]), index.damaged, index.targets)
    return replace(splits, positions=positions, notes=splits.notes + target.check_split(facts))
