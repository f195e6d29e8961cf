"""How long a network on graphs trains, and how fast."""

from typing import Any

from feedline.data.spec import DataSpec

#: About this many nodes with their drawn neighbourhoods pass through a model.
_NEIGHBOURHOODS_TO_TRAIN_ON = 400_000
#: About this many nodes of whole graphs do.
_NODES_TO_TRAIN_ON = 4_000_000
_EPOCHS_ON_A_WHOLE_GRAPH = 25


def recipe(spec: DataSpec) -> dict[str, Any]:
    details = spec.inputs[0].details
    if not details["has_node_samples"]:
        epochs = _NODES_TO_TRAIN_ON / (spec.samples * details["mean_nodes"])
        epochs, rate = min(max(round(epochs), 5), 50), 3e-3
    elif details["neighbours"]:
        epochs, rate = min(max(round(_NEIGHBOURHOODS_TO_TRAIN_ON / spec.samples), 1), 10), 0.01
    else:
        epochs, rate = _EPOCHS_ON_A_WHOLE_GRAPH, 0.01
    return {"optimizer.lr": rate, "scheduler.warmup": 0.1, "trainer.max_epochs": epochs}
