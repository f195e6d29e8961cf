"""What a task adds to `feedline check` about its target."""

from collections.abc import Iterator
from typing import Any

from feedline.data.fields.extras import FieldAudit
from feedline.tasks.review import Exhibit

#: An exhibit with one of these tags takes the place of the page's own section.
CLASSES, EXAMPLES = "in_place_of_classes", "in_place_of_examples"


class TargetAudit(FieldAudit):
    """`add` is given every readable row once, as it is stored, and `findings` is called after that.

    The findings go into check.json under `key`, and the other methods are given them.
    """

    def exhibits(self, findings: Any) -> Iterator[tuple[str, Exhibit]]:
        """For the page, each with a tag, as in a task's review."""
        return iter(())
