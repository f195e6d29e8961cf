"""A file in `models/`: its `build`, and the hooks with which it may say more about its model."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from feedline.config import groups
from feedline.config.schema import ModelConfig
from feedline.config.validation import check_options
from feedline.data.spec import DataSpec, OutputsPer
from feedline.errors import FeedlineError
from feedline.nn.conventional import adapter, defaults, layers
from feedline.nn.heads import AveragedLayers, ComposedModel, ModelParts, last_layer
from feedline.plugins.search import import_plugin

_USUAL_LEARNING_RATE = 3e-3
#: Given whatever the model returns and the targets, it gives the mean loss.
ModelLoss = Callable[[Any, Tensor], Tensor]


class ModelFile:
    def __init__(self, config: ModelConfig) -> None:
        self.config = config
        self._module = import_plugin("models", config.family, "build or choose")
        takes_the_keys = getattr(self._module, "choose", None) or self._module.build
        self._options = check_options(takes_the_keys, config.options, "model")
        names = inspect.signature(takes_the_keys).parameters
        #: Another file may have a `backbone` that means something else.
        self._takes_backbone = bool(self._hook("model_for_outputs")) and "backbone" in names
        if self._takes_backbone:
            self._options.setdefault("backbone", config.backbone)

    def input_defaults(self, kind: str, outputs_per: OutputsPer = "sample") -> dict[str, Any]:
        """What the model wants of one kind of input: for images, what `image_defaults` gives."""
        chosen = self._for_outputs(outputs_per)
        hook = getattr(chosen._module, f"{kind}_defaults", None)
        wanted = hook(**chosen._options) if hook else {}
        return defaults.image_defaults() | wanted if chosen._is_plain_for(outputs_per) else wanted

    def _is_plain_for(self, outputs_per: OutputsPer) -> bool:
        """Whether it is given boxes, and has no hook with which it would choose all for them."""
        return outputs_per == "box" and self._hook("model_for_outputs") is None

    def _for_outputs(self, outputs_per: OutputsPer) -> "ModelFile":
        """This choice needs no spec, and so is made before the images are decoded."""
        hook = self._hook("model_for_outputs")
        if hook is None or outputs_per == "sample":
            return self
        chosen = ModelFile(hook(outputs_per, self.config))
        # A file of the user's may hide the bundled one, and take no backbone.
        if self.config.backbone == "auto" and not chosen._takes_backbone:
            return ModelFile(replace(chosen.config, backbone=None))
        return chosen

    def settled(self, spec: DataSpec) -> "ModelFile":
        """The file that a `choose` picks, with the keys that a `settle` works out."""
        chosen = self._for_outputs(spec.outputs_per)
        if hasattr(chosen._module, "choose"):
            family = chosen._module.choose(spec, **chosen._options)
            options = groups.keys_of("model", family)
            chosen = ModelFile(replace(chosen.config, family=family, options=options))
        if chosen.config.backbone not in (None, "auto") and not chosen._takes_backbone:
            raise FeedlineError(
                "model.backbone is for boxes, masks and points, with model=auto, detector or unet. "
                f"For other tasks, name a whole model: model=timm model.name={self.config.backbone}"
            )
        if not hasattr(chosen._module, "settle"):
            return chosen
        options = chosen.config.options | chosen._module.settle(spec, **chosen._options)
        return ModelFile(replace(chosen.config, options=options))

    @property
    def module_name(self) -> str:
        return self._module.__name__

    @property
    def learning_rate(self) -> float:
        """For `optimizer.lr=auto`."""
        return getattr(self._module, "LEARNING_RATE", _USUAL_LEARNING_RATE)

    def recipe(self, spec: DataSpec) -> dict[str, Any]:
        """Values for shared keys that are `auto`, such as `trainer.max_epochs`."""
        recipe = {}
        if self._is_plain_for(spec.outputs_per):
            recipe = defaults.recipe(getattr(self._module, "LEARNING_RATE", defaults.LEARNING_RATE))
        hook = self._hook("model_recipe")
        if hook is None:
            return recipe
        # It may ask for some of the model's keys, by name.
        _, *asked = inspect.signature(hook).parameters
        keys = {name: self._options[name] for name in asked if name in self._options}
        recipe |= hook(spec, **keys)
        if spec.is_mixed and self.config.unfreeze_after and "trainer.max_epochs" in recipe:
            # Fine-tuning takes so few epochs that the encoder might else never be unfrozen.
            recipe["trainer.max_epochs"] += self.config.unfreeze_after
        return recipe

    @property
    def loss(self) -> ModelLoss | None:
        """It takes the place of the task's."""
        return self._hook("model_loss")

    def build(self, spec: DataSpec) -> nn.Module:
        return self._module.build(spec, **self._options)

    def parts(self, model: nn.Module) -> ModelParts:
        if isinstance(model, ComposedModel):
            return model.parts()
        if adapter.is_adapted(model):
            last = (self._hook("model_head") or layers.class_layers)(model)
            last_layers = list(last) if isinstance(last, list | tuple) else [last]
            return layers.detector_parts(model, last_layers, self._hook("model_embedding"))
        find_head = self._hook("model_head") or last_layer
        head = find_head(model)
        if isinstance(head, list | tuple):
            head = AveragedLayers(head)
        return ModelParts(model, head, self._hook("model_features"), self._hook("model_embedding"))

    def _hook(self, name: str) -> Callable[..., Any] | None:
        # Hooks are named model_*, since a file may well have a `head` or a `loss` for its own use.
        return getattr(self._module, name, None)
