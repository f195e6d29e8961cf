"""Pretrained encoders of text, and image models as a part of a fused model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import checkpoint, needs_posix, refusal, refused, train_until, write_file
from PIL import Image

import feedline
from feedline import DataSpec, InputSpec
from feedline.data.fields.text.tokens import PretrainedTokenizer
from feedline.nn import Fusion, TextEncoder
from feedline.nn.model_file import ModelFile
from feedline.plugins.guard import Consent, UntrustedCode
from feedline.plugins.search import import_plugin
from feedline.runs.resume_config import with_settings
from feedline.runs.trust import guarded

transformers = pytest.importorskip("transformers")
hub = pytest.importorskip("feedline.nn.pretrained.hub")

WORDS = ["a", "red", "green", "blue", "small", "large", "house", "tree", "river", "stone"]
SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
TEXTS = ["red [PAD] house", "", "a large green tree " * 9, "river"]


def save_bert(folder="bert", model_class="BertForMaskedLM", **settings):
    """With a head that is of no use, without a pooler, and with no tokenizer but a vocab.txt."""
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    settings = {"vocab_size": len(tokens), "max_position_embeddings": 24, **SIZES, **settings}
    model = getattr(transformers, model_class)(transformers.BertConfig(**settings))
    model.save_pretrained(folder)
    write_file(f"{folder}/vocab.txt", "\n".join(tokens))
    return model


def save_vit():
    config = transformers.ViTConfig(image_size=8, patch_size=4, **SIZES)
    transformers.ViTModel(config).save_pretrained("vit")
    transformers.ViTImageProcessor(size=8).save_pretrained("vit")


def write_samples(*columns, rows=24):
    """A table with these of its columns. The target is whether the first text has `red`."""
    random = np.random.default_rng(0)
    texts = [" ".join(random.choice(WORDS, random.integers(1, 7))) for _ in range(2 * rows)]
    table = pd.DataFrame({"first": texts[:rows], "second": texts[rows:]})
    table["size"] = random.normal(size=rows)
    images = [name for name in columns if name in ("front", "back")]
    for name in images:
        table[name] = [f"{name}{row}.png" for row in range(rows)]
        for file in table[name]:
            Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8)).save(file)
    table["kind"] = np.where(table["first"].str.contains("red"), "warm", "cold")
    table[[*columns, "kind"]].to_csv("samples.csv", index=False)
    texts = [name for name in columns if name in ("first", "second")]
    settings = ["dataset=csv", "dataset.path=samples.csv", "dataset.target=kind"]
    for key, names in (("text", texts), ("images", images)):
        settings.append(f"dataset.{key}=[{','.join(names)}]" if names else f"dataset.{key}=null")
    return [*settings, "trainer.max_epochs=1"]


def tokenized(name, max_tokens="auto"):
    """The input's details, and a function from texts to a batch."""
    tokenizer = PretrainedTokenizer.cut_at(max_tokens, hub.tokenizer_of(name))
    state = tokenizer.fit(None, [])
    to_indices = tokenizer.to_indices(state)

    def batch_of(texts):
        return torch.from_numpy(to_indices(tokenizer.encode(texts)[0]))

    return tokenizer.spec("text", state).details, batch_of


def transformer_of(name):
    return hub.text_transformer(name, hub.architecture_of(name), fetches=True).eval()


@pytest.mark.parametrize("pooling", ["mean", "cls", "max", "last"])
def test_a_batch_sorted_by_length_gives_each_texts_own_vector(pooling, monkeypatch):
    monkeypatch.setattr("feedline.nn.pretrained.text_encoder._TOKENS_AT_ONCE", 30)
    bert, (details, batch_of) = save_bert().bert.eval(), tokenized("bert")
    reference = transformers.AutoTokenizer.from_pretrained("bert")
    expected = []
    for text in TEXTS:
        hidden = bert(**reference(text, truncation=True, max_length=24, return_tensors="pt"))[0][0]
        pooled = {"mean": hidden.mean(0), "cls": hidden[0], "max": hidden.amax(0)}
        expected.append(pooled.get(pooling, hidden[-1]))
    encoder = TextEncoder(transformer_of("bert"), details["padding"], pooling=pooling)
    torch.testing.assert_close(encoder(batch_of(TEXTS)), torch.stack(expected))
    with torch.autocast("cpu", torch.bfloat16):
        rounded = encoder(batch_of(TEXTS))
    torch.testing.assert_close(rounded, torch.stack(expected), atol=0.02, rtol=0)


def test_a_joined_pair_is_the_tokenizers_own_also_when_exported():
    bert, (details, batch_of) = save_bert().bert.eval(), tokenized("bert")
    seconds = ["blue", "stone tree", "small stone " * 20, "green " * 30]
    reference = transformers.AutoTokenizer.from_pretrained("bert")
    pairs = reference(TEXTS, seconds, truncation=True, max_length=24, padding=True)
    expected = bert(**pairs.convert_to_tensors("pt"))[0][:, 0]
    encoder = TextEncoder(transformer_of("bert"), 0, pooling="cls", pair=details["pair"]).eval()
    torch.testing.assert_close(encoder(batch_of(TEXTS), batch_of(seconds)), expected)

    short = (batch_of(["red", "a tree"]), batch_of(["a blue river", "house"]))
    any_size = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    exported = torch.export.export(encoder, short, dynamic_shapes=(any_size, any_size)).module()
    torch.testing.assert_close(exported(batch_of(TEXTS), batch_of(seconds)), expected)


def save_with_word_tokenizer(model, template=None, **special_tokens):
    tokenizers = pytest.importorskip("tokenizers")
    vocabulary = {word: index for index, word in enumerate(["<unk>", "<pad>", "</s>", *WORDS])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    if template:
        processing = tokenizers.processors.TemplateProcessing
        tokenizer.post_processor = processing(template, special_tokens=[("</s>", 2)])
    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, padding_side="left", **special_tokens
    )
    model.save_pretrained("other")
    wrapped.save_pretrained("other")


@pytest.mark.parametrize(
    ("family", "settings", "template", "padding", "limit"),
    [
        ("Roberta", {**SIZES, "max_position_embeddings": 22}, "</s> $A </s>", "<pad>", 20),
        ("GPT2", {"n_embd": 8, "n_layer": 1, "n_head": 1, "n_positions": 16}, None, None, 16),
        ("T5", {"d_model": 8, "d_ff": 8, "num_layers": 1, "num_heads": 1}, "$A </s>", "</s>", 512),
    ],
)
def test_other_families_give_a_text_the_same_vector_in_any_batch(
    family, settings, template, padding, limit
):
    config = getattr(transformers, f"{family}Config")(vocab_size=13, **settings)
    model = getattr(transformers, f"{family}Model")(config).eval()
    save_with_word_tokenizer(model, template, pad_token=padding)
    details, batch_of = tokenized("other", limit)
    vectors = TextEncoder(transformer_of("other"), details["padding"])(batch_of(TEXTS))
    own = model.encoder if family == "T5" else model
    torch.testing.assert_close(vectors[3], own(batch_of(["river"]))[0][0].mean(0))
    assert vectors.isfinite().all()
    with pytest.raises(feedline.FeedlineError, match=f"which is {limit}"):
        tokenized("other", limit + 1)


@needs_posix  # It removes a folder whose weights are mapped.
def test_a_frozen_sentence_encoder_brings_its_settings_and_the_run_keeps_them(cli):
    pretrained = save_bert()
    write_file("bert/1_Pooling/config.json", json.dumps({"pooling_mode_cls_token": True}))
    write_file("bert/sentence_bert_config.json", json.dumps({"max_seq_length": 6}))
    settings = [*write_samples("first", "second"), "experiment=finetune", "model.name=bert"]
    status, output = cli("train", *settings, "hydra.run.dir=run")
    assert status == 0 and "transformers, bert, " in output and "cut to 6 tokens" in output
    model = checkpoint("run")["config"]["model"]
    assert [model[key] for key in ("pooling", "pairs", "ngrams")] == ["cls", "apart", True]

    shutil.rmtree("bert")
    run = feedline.load_run("run")
    kept = run.model.encoders.text.transformer.state_dict()
    torch.testing.assert_close(kept, pretrained.bert.state_dict())
    assert len(run.predict("samples.csv")) == 24
    assert feedline.train(["resume=run", "trainer.max_epochs=2"]).epochs == 2

    architecture = json.loads(model["text_architecture"]) | {"attn_implementation": "some/kernel"}
    forged = with_settings(run.config, {"model.text_architecture": json.dumps(architecture)})
    with pytest.raises(UntrustedCode, match="kernel"), guarded(forged, Path("run"), Consent()):
        pass


def test_a_fine_tuned_pair_passes_together_and_resumes_exactly():
    pretrained = save_bert().bert
    data = write_samples("first", "second")
    settings = [*data, "model=transformers", "model.name=bert", "loader.batch_size=8"]
    whole = feedline.train(settings)
    model = checkpoint(whole.folder)["config"]["model"]
    assert (model["pairs"], model["ngrams"]) == ("together", False)
    # Random vectors explain nothing, and still the encoder must get gradients.
    before, after = (
        bert.embeddings.token_type_embeddings.weight[1]
        for bert in (pretrained, whole.model.encoders.text.transformer)
    )
    assert (before - after).abs().max() > 1e-6

    train_until(settings, step=2)
    resumed = feedline.train(["resume=run"])
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), atol=0, rtol=0)
    again = feedline.train([*data, f"model.weights={whole.folder}", "optimizer.lr=0"])
    torch.testing.assert_close(again.model.encoders.state_dict(), whole.model.encoders.state_dict())


def test_folds_share_one_pass_of_both_encoders(cli):
    save_bert(), save_vit()
    settings = [*write_samples("front", "back", "first", "size"), "experiment=finetune"]
    settings += ["model.name=vit", "model.text_name=bert", "split.folds=2", "split.fold=all"]
    status, output = cli("train", *settings)
    assert status == 0 and "transformers, vit and bert, " in output
    assert output.count("Computing features once") == 1 and "Found the features" in output


def test_a_name_for_the_wrong_kind_of_input_is_refused(table, monkeypatch):
    save_bert(), save_vit()
    module = import_plugin("models", "transformers", "build")
    monkeypatch.setattr(module, "FOR_IMAGES", "vit")
    monkeypatch.setattr(module, "FOR_ENGLISH", "bert")
    monkeypatch.setattr(module, "FOR_ANY_LANGUAGE", "bert")
    refused(
        [*table, "experiment=finetune", "dataset.text=null", "dataset.images=null"], "has neither"
    )
    text = [*write_samples("first"), "model=transformers"]
    refused([*text, "model.name=vit"], "vit is no text encoder")
    refused([*text, "model.text_name=vit"], "no encoder of plain text")
    refused([*text, "model.pairs=together"], "exactly two texts")
    refused([*text, "model=timm"], "takes images")
    refused([*write_samples("front"), "model=transformers", "model.name=bert"], "but no text")

    both = [*write_samples("front", "first"), "model=transformers", "model.name=bert"]
    with feedline.load([*both, "model.unfreeze_after=10"]) as data:
        settled = ModelFile(data.config.model).settled(data.spec)
        assert settled.recipe(data.spec)["trainer.max_epochs"] > 10
    assert [settled.config.options[key] for key in ("name", "text_name")] == ["vit", "bert"]


def test_an_encoder_that_would_be_partly_random_or_run_code_is_refused():
    save_bert()
    settings = [*write_samples("first"), "model=transformers", "model.name=bert"]
    config = json.loads(Path("bert/config.json").read_text())
    write_file("bert/theirs.py", "open('ran', 'w')")
    for change, message in [
        ({"num_hidden_layers": 2}, "pretrained weights of bert lack"),
        ({"quantization_config": {"bits": 4}}, "quantised"),
        ({"vocab_size": 9}, "knows only 9"),
        ({"model_type": "theirs", "auto_map": {"AutoConfig": "theirs.Config"}}, "never run"),
    ]:
        write_file("bert/config.json", json.dumps(config | change))
        refused(settings, message)
    assert not Path("ran").exists()
    write_file("bert/config.json", json.dumps(config))
    refusal([*settings, "dataset.max_tokens=2"], "no room")
    Path("bert/vocab.txt").unlink()
    refusal(settings, "bert has no tokenizer")


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("cnn", {"width": 2, "dropout": 0.0}),
        ("torchvision", {"name": "squeezenet1_1", "pretrained": False}),
        ("timm", {"name": "test_resnet", "pretrained": False}),
        ("timm", {"name": "test_resnet", "pretrained": True}),
    ],
)
def test_images_share_one_encoder_which_no_array_enters(family, options):
    if family == "timm":
        pytest.importorskip("timm")
    images = [InputSpec(name, "image", (3, 32, 32)) for name in ("front", "back")]
    inputs = (*images, InputSpec("volume", "array", (3, 32, 32)))
    spec = DataSpec(inputs, "regression", (), outputs=2, samples=9, needs_weights=False)
    model = import_plugin("models", family, "build").build(spec, **options).eval()
    assert isinstance(model, Fusion)
    encoders = {getattr(module, "encoder", None) for module in model.modules()}
    (encoder,) = {model.encoders.image, *encoders} - {None}
    batch, seen = torch.randn(3, 4, 3, 32, 32), []
    encoder.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0]))
    assert model(*batch).shape == (4, 2)
    torch.testing.assert_close(torch.stack(seen), batch[:2])
    assert (model.encoders.image is not None) == options.get("pretrained", False)


def test_the_real_english_tokenizer_tells_the_language():
    try:
        english = hub.tokenizer_of("sentence-transformers/all-MiniLM-L6-v2")
    except feedline.FeedlineError:
        pytest.skip("the model cannot be fetched")
    plain = ["Where is my new card?", "ok lol c u l8r", "Acute myocardial infarction with dyspnea"]
    assert hub.is_english(plain, english) and hub.is_english(["", "42"], english)
    for text in [
        "Meine Karte ist noch nicht angekommen",
        "Je voudrais annuler mon virement",
        "¿Cuándo llegará mi tarjeta nueva?",
        "Kartu saya belum sampai",
        "我的卡还没有到",
        "Моя карта ещё не пришла",
    ]:
        assert not hub.is_english([text], english), text
        assert hub.is_english([text, *plain * 10], english), text
