"""Brings what an older release stored up to today's format."""

from collections.abc import Callable
from typing import Any

from feedline.runs.format import FORMAT_VERSION

Content = dict[str, Any]
#: For each older version, the step that turns its content into that of the next version.
Migrations = dict[int, Callable[[Content], Content]]
CHECKPOINT_MIGRATIONS: Migrations = {}
RESULT_MIGRATIONS: Migrations = {}


def migrated(content: Content, migrations: Migrations) -> Content:
    """A version without a step left this kind of file as it was."""
    for version in range(max(content["format_version"], 0), FORMAT_VERSION):
        if version in migrations:
            content = migrations[version](content)
    return content
