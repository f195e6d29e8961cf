"""`feedline runs`: ranks the runs below a folder."""

import json

from feedline.commands.arguments import refuse
from feedline.files.listing import existing
from feedline.sweeps.ranking import Ranking


def run(arguments: list[str]) -> int:
    folders = [argument for argument in arguments if argument != "--json"]
    refuse([*folders[1:], *(one for one in folders if one.startswith("--"))])
    root = existing(folders[0] if folders else "outputs", "runs")
    ranking = Ranking([file.parent.parent for file in root.rglob(".hydra/config.yaml")], root)
    if "--json" in arguments:
        records = [
            record | {"folder": str(entry.result.folder), "overrides": entry.overrides}
            for record, entry in zip(ranking.records(), ranking.entries, strict=True)
        ]
        print(json.dumps(records, indent=2))
    else:
        print(ranking.text() if ranking.entries else f"There are no runs in {root}.")
    return 0
