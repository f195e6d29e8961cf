"""`feedline runs`: ranks the runs below a folder."""

import json

from feedline.commands.arguments import refuse_unknown
from feedline.files.listing import existing_path
from feedline.runs.folder import runs_below
from feedline.runtime.terminal import show
from feedline.sweeps.ranking import Ranking


def run(arguments: list[str]) -> int:
    folders = [argument for argument in arguments if argument != "--json"]
    extra_folders = folders[1:]
    unknown_flags = [argument for argument in folders if argument.startswith("--")]
    refuse_unknown(extra_folders + unknown_flags)
    root = existing_path(folders[0] if folders else "outputs", "runs")
    ranking = Ranking(runs_below(root), root)
    if "--json" in arguments:
        print(_as_json(ranking))
    elif ranking.entries:
        show(ranking.text())
    else:
        show(f"There are no runs in {root}.")
    return 0


def _as_json(ranking: Ranking) -> str:
    records = [
        record | {"folder": str(entry.result.folder), "overrides": entry.overrides}
        for record, entry in zip(ranking.records(), ranking.entries, strict=True)
    ]
    return json.dumps(records, indent=2)
