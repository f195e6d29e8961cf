"""One image input among those of a sample: what it shares with them, and what is its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from feedline.config.schema import Config
from feedline.data.fields.base import State
from feedline.data.fields.image.augmentation.augment import Augment
from feedline.data.fields.image.settings import ImageSettings
from feedline.data.fields.image.values.format import WHITE
from feedline.data.fields.image.values.missing import MissingCount
from feedline.data.fields.image.values.transparency import BACKGROUNDS
from feedline.data.fields.image.values.value_range import ValueRange
from feedline.errors import listing

#: Gives something in which the columns may agree.
_Aspect = Callable[[ImageSettings], object]


@dataclass(frozen=True)
class ImageColumn:
    #: Of all image inputs, in the model's order.
    names: Sequence[str]
    all_settings: Sequence[ImageSettings]
    #: Which of them this is.
    place: int
    #: Whether a sample may lack it, since it has other inputs.
    is_optional: bool
    #: False for a run from before each column had its own crops and flips.
    has_own_draws: bool

    @property
    def settings(self) -> ImageSettings:
        return self.all_settings[self.place]

    def describe(self, state: State, count: MissingCount | None) -> list[tuple[str, str]]:
        """Lines for the summary. What several columns share is said once."""
        images = _about_images(self.settings, ValueRange.from_state(state.get("range")))
        normalised = f"mean {_numbers(state['mean'])}; std {_numbers(state['std'])}"
        lines = [
            self._line("Images", images, _images_if_alike, always_names=self.is_optional),
            self._line("Normalised", normalised, _given_normalisation),
        ]
        if count and count.missing:
            share = f"{100 * count.missing / count.samples:.3g}%"
            lacking = f"{count.missing:,} of {count.samples:,} samples ({share}) have no image"
            lines.append(("Missing", f"{self.names[self.place]}: {lacking}"))
        augmented = self._about_augment(state)
        lines.append(self._line("Augmented", augmented, _augment, says_it_last=True))
        return [line for line in lines if line]

    def settled(self, config: Config, state: State) -> Config:
        """The columns share these keys, so one stays open if they have chosen differently."""
        dataset, augment, chosen = config.dataset, config.augment, Augment(**state["augment"])
        if self._is_shared(lambda settings: settings.keeps_size or settings.size):
            dataset = replace(dataset, image_size=state["size"] or "original")
        if self._is_shared(lambda settings: settings.channels):
            dataset = replace(dataset, channels=state["channels"])
        if self._is_shared(_given_normalisation):
            dataset = replace(dataset, mean=state["mean"], std=state["std"])
        if self._is_shared(_augment):
            augment = replace(
                augment,
                shift=chosen.shift,
                crop=chosen.crop,
                flip=chosen.flip,
                color=chosen.color,
                erase=chosen.erase,
                rotate=chosen.rotate,
                vertical_flip=chosen.vertical_flip,
                scale=chosen.scale,
            )
        return replace(config, dataset=dataset, augment=augment)

    def _about_augment(self, state: State) -> str:
        text = Augment(**state["augment"]).describe()
        if self.settings.random_transform:
            text = "augment.transform"
        if reason := state.get("why_no_crop_or_flip"):
            text += f"; by default no crop or flip, since {reason}"
        return text

    def _line(
        self,
        title: str,
        text: str,
        aspect: _Aspect,
        *,
        always_names: bool = False,
        says_it_last: bool = False,
    ) -> tuple[str, str] | None:
        places = self._places_alike(aspect)
        if places[-1 if says_it_last else 0] != self.place:
            return None
        if always_names or len(places) < len(self.names):
            text = f"{listing([self.names[place] for place in places], len(places))}: {text}"
        return title, text

    def _is_shared(self, aspect: _Aspect) -> bool:
        return len(self._places_alike(aspect)) == len(self.names)

    def _places_alike(self, aspect: _Aspect) -> list[int]:
        """An aspect of None is one that each column measures for itself."""
        own = aspect(self.settings)
        if own is None:
            return [self.place]
        return [place for place, other in enumerate(self.all_settings) if aspect(other) == own]


def _about_images(settings: ImageSettings, value_range: ValueRange | None = None) -> str:
    text, background = settings.describe(), settings.conversion.format.background
    if value_range:
        text += f"; {value_range.describe()} is black to white (dataset.pixel_range)"
    if background != WHITE:
        text += f"; transparency is laid over {BACKGROUNDS[background]}"
    return text


def _images_if_alike(settings: ImageSettings) -> str | None:
    return None if settings.conversion.format.is_deep else _about_images(settings)


def _augment(settings: ImageSettings) -> Augment:
    return settings.augment


def _given_normalisation(settings: ImageSettings) -> object:
    if settings.mean is None or settings.std is None:
        return None
    return settings.mean, settings.std, settings.channels


def _numbers(values: Sequence[float]) -> str:
    return ", ".join(f"{value:.3g}" for value in values)
