"""Finds the field codec for a kind of input."""

from functools import cache

from feedline.data.fields.base import FieldCodec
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


@cache
def _bundled_codecs() -> dict[str, _Codec]:
    return {
        kind: codec
        for name, codec in FIELD_CODECS.bundled(FieldCodec).items()
        for kind in (name, *codec.kinds)
    }
