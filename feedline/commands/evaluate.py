"""`feedline evaluate`: a run's scores on new labelled data."""

import json

from feedline.commands.arguments import take
from feedline.inference.trained_run import TrainedRun
from feedline.runs.result import defined


def run(arguments: list[str]) -> int:
    own, overrides = take([one for one in arguments if one != "--json"], ["run", "input"])
    scores = TrainedRun(own["run"]).evaluate(own["input"], overrides)
    if "--json" in arguments:
        print(json.dumps(defined(scores)))
    else:
        print("\n".join(f"{name:<10}{value:.8g}" for name, value in scores.items()))
    return 0
