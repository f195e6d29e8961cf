"""`feedline cache`: lists the stores, or removes them."""

from datetime import datetime

from feedline.cache import cache_folder, stores
from feedline.commands.arguments import refuse_unknown
from feedline.errors import counted
from feedline.files.writing import size_text
from feedline.runtime.terminal import show


def run(arguments: list[str]) -> int:
    refuse_unknown([argument for argument in arguments if argument != "clear"])
    if "clear" in arguments:
        _clear_stores()
    else:
        _list_stores()
    return 0


def _clear_stores() -> None:
    entries = stores()
    removed_sizes = []
    for entry in entries:
        was_removed = entry.remove()
        if was_removed:
            removed_sizes.append(entry.size)
    show(f"Removed {_count_and_size(removed_sizes)}.")
    kept_count = len(entries) - len(removed_sizes)
    if kept_count:
        show(f"Kept {kept_count} that a run is using.")


def _list_stores() -> None:
    entries = stores()
    sizes = [entry.size for entry in entries]
    show(f"{cache_folder()}: {_count_and_size(sizes)}")
    for entry in reversed(entries):
        if entry.in_use():
            last_use = "in use"
        else:
            last_use = f"{datetime.fromtimestamp(entry.last_used):%Y-%m-%d %H:%M}"
        show(f"{size_text(entry.size):>9}  {last_use:<16}  {entry.source()}")


def _count_and_size(store_sizes: list[int]) -> str:
    return f"{counted(len(store_sizes), 'store')}, {size_text(sum(store_sizes))}"
