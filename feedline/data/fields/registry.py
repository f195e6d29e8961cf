"""Finds the field codec for a kind of input."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from feedline.data.fields.base import FieldCodec, State
from feedline.errors import FeedlineError, listing, suggestion
from feedline.plugins.classes import FIELD_CODECS

_Codec = type[FieldCodec]


def codec_for(kind: str) -> _Codec:
    if codec := find_codec(kind):
        return codec
    known = sorted({*_bundled_codecs(), *FIELD_CODECS.names()})
    raise FeedlineError(
        f"No input has the kind {kind}, and there is no fields/{kind}.py that defines a "
        f"FieldCodec.{suggestion(kind, known)} The kinds are {listing(known, 30)}."
    )


def find_codec(kind: str) -> _Codec | None:
    """The user's `fields/<kind>.py`, or else the bundled codec that takes this kind."""
    if FIELD_CODECS.users_file(kind):
        return FIELD_CODECS.load(kind, FieldCodec)
    return _bundled_codecs().get(kind)


def forms_by_kind(
    model_defaults: Callable[[str], dict[str, Any]], saved: Sequence[State]
) -> dict[str, Sequence[str]]:
    """Of the bundled kinds that have several. The model is not asked about any other."""
    return {
        kind: codec.forms({} if saved else model_defaults(kind), saved)
        for kind, codec in _bundled_codecs().items()
        if "forms" in vars(codec) and not FIELD_CODECS.users_file(kind)
    }


@cache
def _bundled_codecs() -> dict[str, _Codec]:
    return {
        kind: codec
        for name, codec in FIELD_CODECS.bundled(FieldCodec).items()
        for kind in (name, *codec.kinds)
    }
