"""A text encoder of Hugging Face's: its tokenizer, its pooling and its layers."""

import inspect
import json
from pathlib import Path
from typing import Any

import torch
from torch import nn

from feedline.data.fields.text.tokens import Pretrained
from feedline.errors import FeedlineError
from feedline.nn.pretrained.checks import fetching
from feedline.nn.pretrained.hub.loading import (
    architecture_of,
    check_filled,
    config_from,
    transformers,
    with_weights,
)
from feedline.nn.pretrained.text_encoder import Pooling

#: For a model whose positions are relative, if its tokenizer names no limit either.
_USUAL_LIMIT = 512
#: A tokenizer that knows of no limit says 1e30.
_NO_LIMIT = 10**9
#: sentence-transformers' names, both as a `pooling_mode` and in its older `pooling_mode_*` flags.
_POOLINGS: dict[str, Pooling] = {
    "cls": "cls",
    "cls_token": "cls",
    "max": "max",
    "max_tokens": "max",
    "lasttoken": "last",
}


def is_for_text(name: str) -> bool:
    return _takes_text(config_from(architecture_of(name)))


def tokenizer_of(name: str) -> Pretrained:
    config = _text_config(name, architecture_of(name))
    with fetching(name):
        loaded = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if not hasattr(loaded, "backend_tokenizer"):
        raise FeedlineError(
            f"The tokenizer of {name} is Python code ({type(loaded).__name__}), which a run cannot "
            "keep. Choose a model that has a tokenizer.json or a vocab.txt."
        )
    tokenizer = loaded.backend_tokenizer
    vocabulary = tokenizer.get_vocab()
    # Without its files, transformers makes a tokenizer for which every word is unknown.
    if sum(token not in loaded.all_special_tokens for token in vocabulary) < 2:
        raise FeedlineError(
            f"{name} has no tokenizer. Save the model's own beside it, with save_pretrained."
        )
    if max(vocabulary.values()) >= config.vocab_size:
        raise FeedlineError(
            f"The tokenizer of {name} has {max(vocabulary.values()) + 1:,} tokens, but its model "
            f"knows only {config.vocab_size:,}. Save the model's own tokenizer beside it."
        )
    tokenizer.no_padding()
    tokenizer.no_truncation()
    limits = [loaded.model_max_length, _positions_of(config)]
    most = min((int(limit) for limit in limits if 0 < limit < _NO_LIMIT), default=_USUAL_LIMIT)
    trained_on = _optional_json(name, "sentence_bert_config.json").get("max_seq_length")
    return Pretrained(name, tokenizer.to_str(), loaded.pad_token_id, most, trained_on)


def pooling_of(name: str) -> Pooling:
    """A sentence-transformers model's own, and else the mean."""
    settings = _optional_json(name, "1_Pooling/config.json")
    modes = [key.removeprefix("pooling_mode_") for key, value in settings.items() if value is True]
    modes.append(str(settings.get("pooling_mode")))
    return next((_POOLINGS[mode] for mode in modes if mode in _POOLINGS), "mean")


def text_transformer(name: str, architecture: str, *, fetches: bool) -> nn.Module:
    """Without any head, pooler or decoder. With `fetches`, it has the pretrained weights."""
    config = _text_config(name, architecture)
    config.use_cache = False
    if not fetches:
        return _encoder_in(_untrained(config))
    model, unfilled_keys = with_weights(_auto_class(config), name, config, **_no_pooler(config))
    encoder = _encoder_in(model)
    state = encoder.state_dict(keep_vars=True)
    needed = [tensor for key, tensor in state.items() if not key.startswith("pooler.")]
    check_filled(name, model, unfilled_keys, needed)
    return encoder


def _takes_text(config: Any) -> bool:
    """Not a model that has a part for images or sound too."""
    is_for_images = type(config) in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING
    if is_for_images or not hasattr(config, "vocab_size") or hasattr(config, "vision_config"):
        return False
    model_class = _model_class(config)
    return model_class is not None and model_class.main_input_name == "input_ids"


def _text_config(name: str, architecture: str) -> Any:
    config = config_from(architecture)
    if not _takes_text(config):
        raise FeedlineError(f"{name} is a {config.model_type}, which is no encoder of plain text.")
    return config


def _auto_class(config: Any) -> Any:
    """The first builds a T5 without its decoder."""
    if type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING:
        return transformers.AutoModelForTextEncoding
    return transformers.AutoModel


def _model_class(config: Any) -> Any:
    found = _auto_class(config)._model_mapping.get(type(config), None)
    return found[0] if isinstance(found, tuple | list) else found


def _no_pooler(config: Any) -> dict[str, bool]:
    has_option = "add_pooling_layer" in inspect.signature(_model_class(config)).parameters
    return {"add_pooling_layer": False} if has_option else {}


def _untrained(config: Any) -> Any:
    return _auto_class(config).from_config(config, trust_remote_code=False, **_no_pooler(config))


def _encoder_in(model: Any) -> nn.Module:
    return model.get_encoder() if hasattr(model, "decoder") else model


def _positions_of(config: Any) -> int:
    """How many tokens the model has positions for; 0 if it has no table of them."""
    with torch.device("meta"):
        model = _untrained(config)
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    # RoBERTa and its kin count positions from after the padding's index.
    padding = getattr(table, "padding_idx", None)
    positions = getattr(config, "max_position_embeddings", None) or 0
    return positions if padding is None else positions - padding - 1


def _optional_json(name: str, file: str) -> dict[str, Any]:
    with fetching(name):
        path = transformers.utils.cached_file(
            name,
            file,
            _raise_exceptions_for_missing_entries=False,
            _raise_exceptions_for_connection_errors=False,
        )
        return dict(json.loads(Path(path).read_bytes())) if path else {}
