"""Vectors from a pretrained encoder without a run, through the features that training stores."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch.nn import functional

from feedline.config.schema import ModelConfig
from feedline.data.loading.data import Data
from feedline.errors import FeedlineError
from feedline.nn.dense.hooks import DENSE_FAMILIES
from feedline.nn.forward import Forward
from feedline.nn.fusion.model import Fusion
from feedline.nn.heads import ModelParts
from feedline.nn.model_file import ModelFile
from feedline.runtime import devices
from feedline.runtime.distributed.ranks import Ranks
from feedline.runtime.randomness import PrivateRandom, key
from feedline.runtime.transfer import module_on
from feedline.training.features import FeaturePass, Features


def is_pretrained(model: ModelConfig) -> bool:
    """Not with `model.weights`, which may have learnt these very samples."""
    is_encoder = model.family not in DENSE_FAMILIES.values()
    return is_encoder and model.options.get("pretrained") is True and not model.weights


@dataclass(frozen=True)
class PretrainedVectors:
    model_name: str
    parts: ModelParts
    #: Of sets of samples that have none in common.
    features: list[Features]

    def at(self, positions: np.ndarray) -> np.ndarray:
        """A vector for each position. Those of several inputs lie side by side."""
        return np.concatenate(list(self.by_input(positions).values()), axis=1)

    def by_input(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        """In a fused model, each input's has the length 1, so that none drowns another."""
        vectors, model = self._pooled(positions), self.parts.model
        if not isinstance(model, Fusion):
            return {"": vectors}
        by_name = model.head.by_name(
            torch.from_numpy(vectors), *map(torch.tensor, model.head.places)
        )
        encoded = list(by_name.items())[: len(model.encoders.widths)]
        return {name: functional.normalize(values, dim=1).numpy() for name, values in encoded}

    def _pooled(self, positions: np.ndarray) -> np.ndarray:
        vectors, places = [], []
        for features in self.features:
            rows = np.searchsorted(features.positions, positions)
            is_here = features.positions.take(rows, mode="clip") == positions
            if is_here.any():
                values = torch.from_numpy(features.values[rows[is_here]])
                vectors.append(self.parts.pooled(values).numpy())
                places.append(np.flatnonzero(is_here))
        return np.concatenate(vectors)[np.argsort(np.concatenate(places))]


def pretrained_vectors(data: Data, *, with_unlabelled: bool = False) -> PretrainedVectors:
    """Of the samples in all splits."""
    config, trainer = data.config, data.config.trainer
    device = devices.choose_device(trainer.device)
    # Without a target it would have no head.
    spec = replace(data.spec, outputs=data.spec.outputs or 1, is_frozen=True, outputs_per="sample")
    with (
        devices.torch_settings(devices.choose_threads(trainer.threads), trainer.deterministic),
        devices.explained_torch_errors(),
        PrivateRandom(key("weights", config.seed)),
    ):
        model_file = ModelFile(config.model).settled(spec)
        parts = model_file.parts(module_on(device, model_file.build(spec)))
        if len(parts.unencoded_inputs) == len(spec.inputs):
            raise FeedlineError(f"model={config.model.family} has no encoder for these inputs.")
        forward = Forward(parts.model, spec, device)
        feature_pass = FeaturePass(parts, forward, data, model_file.config, Ranks())
        features = [feature_pass.of_training_part(), feature_pass.of_test_part()]
        if with_unlabelled:
            intact = np.flatnonzero(data.splits.index.is_intact())
            unlabelled = np.setdiff1d(intact, data.splits.readable_rows(), assume_unique=True)
            features.append(feature_pass.of(unlabelled, "unlabelled"))
    options = model_file.config.options
    names = dict.fromkeys(str(options[key]) for key in ("name", "text_name") if options.get(key))
    name = " and ".join(names) or config.model.family
    return PretrainedVectors(name, parts, [part for part in features if len(part.positions)])
