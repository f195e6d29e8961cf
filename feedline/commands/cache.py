"""`feedline cache`: lists the stores, or removes them."""

from datetime import datetime

from feedline.commands.arguments import refuse
from feedline.data.store.cache import cache_folder, stores
from feedline.errors import counted
from feedline.files.writing import size_text


def run(arguments: list[str]) -> int:
    refuse([argument for argument in arguments if argument != "clear"])
    found = stores()
    if arguments:
        removed = [entry for entry in found if entry.remove()]
        print(
            f"Removed {counted(len(removed), 'store')}, "
            f"{size_text(sum(one.size for one in removed))}."
        )
        if len(removed) < len(found):
            print(f"Kept {len(found) - len(removed)} that a run is using.")
        return 0
    print(
        f"{cache_folder()}: {counted(len(found), 'store')}, "
        f"{size_text(sum(one.size for one in found))}"
    )
    for entry in reversed(found):
        used = (
            "in use"
            if entry.in_use()
            else f"{datetime.fromtimestamp(entry.last_used):%Y-%m-%d %H:%M}"
        )
        print(f"{size_text(entry.size):>9}  {used:<16}  {entry.source()}")
    return 0
