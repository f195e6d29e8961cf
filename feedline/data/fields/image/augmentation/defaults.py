"""What `augment=auto` stands for: no crop or flip that would destroy the label."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from feedline.config.schema import AugmentConfig
from feedline.data.fields.base import CodecContext, TargetFacts
from feedline.data.fields.image.augmentation.augment import Augment, is_much_longer
from feedline.data.fields.image.decoding import Shape
from feedline.errors import listing

log = logging.getLogger(__name__)
# Up to this side, an image is a thumbnail: a crop or a flip would harm it more than help.
THUMBNAIL_SIDE = 64
_SHIFT = 0.04
#: With this share of long images, the data set is one of strips.
_SHARE_OF_STRIPS = 0.25
#: One class with such a word is enough. "Right" and "west" mean other things too.
_ONE_SIDED = {
    *("left", "leftward", "leftwards", "clockwise", "counterclockwise", "anticlockwise"),
    *("mirrored", "flipped"),
}
#: Each turns into the other in a mirror.
_MIRRORED_WORDS = (
    *(("left", "right"), ("east", "west"), ("port", "starboard"), ("rising", "falling")),
    *(("ascending", "descending"), ("increasing", "decreasing"), ("uptrend", "downtrend")),
    *(("links", "rechts"), ("gauche", "droite"), ("izquierda", "derecha")),
    *(("sinistra", "destra"), ("esquerda", "direita"), ("左", "右"), ("←", "→")),
)
#: These are too short to mean a side, unless two names differ in nothing else.
_MIRRORED_SIGNS = (
    *(("b", "d"), ("p", "q"), ("l", "r"), ("lt", "rt"), ("lh", "rh"), ("od", "os")),
    *(("cw", "ccw"), ("cw", "acw"), ("ltr", "rtl"), ("e", "w"), ("ne", "nw"), ("se", "sw")),
    *(("<", ">"), ("(", ")"), ("[", "]"), ("{", "}"), ("/", "\\")),
)
#: Each turns into the other when the image is upside down.
_UPENDED_WORDS = (
    *(("up", "down"), ("upward", "downward"), ("upwards", "downwards"), ("top", "bottom")),
    *(("upper", "lower"), ("above", "below"), ("north", "south"), ("upright", "inverted")),
    *(("oben", "unten"), ("haut", "bas"), ("arriba", "abajo"), ("上", "下"), ("↑", "↓")),
)
_UPENDED_SIGNS = (("6", "9"), ("n", "u"), ("m", "w"), ("b", "p"), ("d", "q"), ("n", "s"))
#: Beyond this angle, a direction may come nearer to the next one than to itself.
_HARMLESS_DEGREES = 45
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
_WORD = re.compile(r"[^\W\d_]+|\d+|[^\w\s.-]")
_Pairs = Sequence[tuple[str, str]]


def choose_augment(
    size: tuple[int, int], shapes: Sequence[Shape], context: CodecContext
) -> Augment:
    """Before the scan, from the sizes of the images."""
    is_version_1 = context.config.dataset.reads_as_version_1
    are_strips = not is_version_1 and _are_strips(size, shapes)
    if context.default_augment is not None:
        default = Augment(**context.default_augment)
    elif are_strips or max(size) <= THUMBNAIL_SIDE:
        default = Augment(shift=_SHIFT)
    else:
        default = Augment(crop=0.35, flip=True)
    if are_strips and not context.has_spatial_target:
        # A share of the long side would push a strip's end out of sight.
        ratio = max(min(shape[:2]) / max(shape[:2]) for shape in shapes if _is_long(shape, size))
        default = replace(default, shift=round(default.shift * ratio, 4))
    return replace(
        _as_asked(default, context.config.augment),
        shows_all=context.has_spatial_target or are_strips,
        shows_long_images=not is_version_1,
    )


def suited_to_target(
    chosen: Augment, asked: AugmentConfig, target: TargetFacts
) -> tuple[Augment, str | None]:
    """After the scan, from the task and the names of the classes. It gives its reason too."""
    sided = sided_names(target.labels)
    if sided and asked.flip is True:
        log.warning(
            f"A flip turns one side into the other, and the classes name sides: "
            f"{listing(sided, 4)}. Set augment.flip=false, unless that is harmless here."
        )
    _warn_of_turns(asked, target.labels, sided)
    harms = (asked.flip == "auto" and chosen.flip) or (asked.crop == "auto" and chosen.crop < 1)
    if not harms:
        return chosen, None
    if sided:
        default, reason = Augment(shift=_SHIFT), f"the classes name sides ({listing(sided, 4)})"
    elif target.default_augment is not None:
        default, reason = Augment(**target.default_augment), "either could change the target"
    else:
        return chosen, None
    suited = _as_asked(default, asked)
    return replace(chosen, shift=suited.shift, crop=suited.crop, flip=suited.flip), reason


def _warn_of_turns(asked: AugmentConfig, names: Sequence[str], sided: list[str]) -> None:
    """A vertical flip is a mirror too, and so makes a right hand of a left one."""
    if not (asked.vertical_flip or asked.rotate > _HARMLESS_DEGREES):
        return
    upended = _paired_names(names, set(), _UPENDED_WORDS, _UPENDED_SIGNS)
    if directed := list(dict.fromkeys([*upended, *sided])):
        remedies = ["augment.vertical_flip=false"] if asked.vertical_flip else []
        if asked.rotate > _HARMLESS_DEGREES:
            remedies.append(f"augment.rotate to {_HARMLESS_DEGREES} or less")
        log.warning(
            "A vertical flip or a wide rotation turns one direction into another, and the classes "
            f"name directions: {listing(directed, 4)}. Set {' and '.join(remedies)}, unless that "
            "is harmless here."
        )


def sided_names(names: Iterable[str]) -> list[str]:
    """The class names that a flip from left to right would confuse."""
    return _paired_names(names, _ONE_SIDED, _MIRRORED_WORDS, _MIRRORED_SIGNS)


def _paired_names(
    names: Iterable[str], lone_words: set[str], word_pairs: _Pairs, sign_pairs: _Pairs
) -> list[str]:
    words_of = {name: tuple(_WORD.findall(_CAMEL_CASE.sub(" ", name).casefold())) for name in names}
    phrases, texts = set(words_of.values()), {"".join(words) for words in words_of.values()}
    all_words = {word for words in phrases for word in words}
    sided_words = lone_words.union(*(pair for pair in word_pairs if all_words >= set(pair)))

    def is_sided(words: tuple[str, ...]) -> bool:
        text = "".join(words)
        return (
            not sided_words.isdisjoint(words)
            # A word may be joined to others, as in northeast and turnleft.
            or any(
                side in text and text.replace(side, other) in texts
                for side, other in _both_ways(word_pairs)
            )
            or any(
                sign in words
                and tuple(other if word == sign else word for word in words) in phrases
                for sign, other in _both_ways(sign_pairs)
            )
        )

    return [name for name, words in words_of.items() if is_sided(words)]


def _both_ways(pairs: _Pairs) -> list[tuple[str, str]]:
    return [*pairs, *((second, first) for first, second in pairs)]


def _as_asked(default: Augment, asked: AugmentConfig) -> Augment:
    return Augment(
        shift=default.shift if asked.shift == "auto" else asked.shift,
        crop=default.crop if asked.crop == "auto" else asked.crop,
        flip=default.flip if asked.flip == "auto" else asked.flip,
        color=asked.color,
        erase=asked.erase,
        rotate=asked.rotate,
        vertical_flip=asked.vertical_flip,
        scale=asked.scale,
    )


def _are_strips(size: tuple[int, int], shapes: Sequence[Shape]) -> bool:
    return sum(_is_long(shape, size) for shape in shapes) >= _SHARE_OF_STRIPS * len(shapes)


def _is_long(shape: Shape, size: tuple[int, int]) -> bool:
    """Beside a square, or beside the size that it is brought to."""
    aspect = shape[1] / shape[0]
    return bool(is_much_longer(aspect, 1) or is_much_longer(aspect, size[1] / size[0]))
