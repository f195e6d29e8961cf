"""Hugging Face's models, for `models/transformers.py`. Importing this needs that extra."""

from feedline.nn.pretrained.hub.images import (
    ChannelOrder,
    head_layers,
    image_classifier,
    image_encoder,
    preprocessing_of,
)
from feedline.nn.pretrained.hub.language import is_english
from feedline.nn.pretrained.hub.loading import architecture_of
from feedline.nn.pretrained.hub.text import is_for_text, pooling_of, text_transformer, tokenizer_of
from feedline.nn.pretrained.text_encoder import Pooling

__all__ = [
    "ChannelOrder",
    "Pooling",
    "architecture_of",
    "head_layers",
    "image_classifier",
    "image_encoder",
    "is_english",
    "is_for_text",
    "pooling_of",
    "preprocessing_of",
    "text_transformer",
    "tokenizer_of",
]
