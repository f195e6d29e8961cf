"""`feedline evaluate`: a run's scores on new labelled data."""

import json

from feedline.commands.arguments import parse_options, run_paths
from feedline.inference.ensemble import open_runs
from feedline.runs.format.result import defined


def run(arguments: list[str]) -> int:
    values, overrides = parse_options(
        [argument for argument in arguments if argument != "--json"], ["run", "input"]
    )
    runs = open_runs(run_paths(values["run"]), overrides=overrides)
    scores = runs.evaluate(values["input"], overrides)
    if "--json" in arguments:
        print(json.dumps(defined(scores)))
    else:
        width = max(9, *map(len, scores))
        print("\n".join(f"{name:<{width}} {value:.8g}" for name, value in scores.items()))
    return 0
