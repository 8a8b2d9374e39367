"""Tiny models with random weights and real tokenizers, built without a network.

Each function is seeded, and writes the same files in every process.
"""

import string
from collections import Counter
from pathlib import Path

CORPUS = """
Label each text with one of: card arrival, lost card, exchange rate, top up, top up failed.
Text: When will my new card arrive? It has been a week since I ordered it.
Label: card arrival
Text: I lost my card yesterday, and I think that someone has stolen it.
Label: lost card
Text: What is the exchange rate for euros, and where can I see the fee?
Label: exchange rate
Text: How do I top up my account by bank transfer? Why did my payment fail?
Label: top up
The cat sat on the mat, and the dog lay down by the door of the house.
"""
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for turn in messages %}<{{ turn.role }}>\n{{ turn.content }}</s>\n"
    "{% endfor %}{% if add_generation_prompt %}<assistant>\n{% endif %}"
)
SPECIAL = {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
IDS = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
SIZES = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 64,
    # Far above the usual 0.02, at which positions and masks would barely move the outputs.
    "initializer_range": 0.2,
}


def tiny_encoder(path, architecture="bert", seed=0, **config) -> Path:
    """A text encoder with a WordPiece tokenizer. `config` overrides the model's settings."""
    from transformers import AutoModel

    config = {"max_position_embeddings": 128} | config
    return _save(path, AutoModel, architecture, _wordpiece(), seed, config)


def tiny_lm(
    path, architecture="llama", seed=0, tokens="bpe", adds="", chat=False, **config
) -> Path:
    """A causal language model.

    `tokens` is `bpe` (byte-level) or `sentencepiece`. `adds` is what the tokenizer puts around a
    text, such as `<s> $A`.
    """
    from tokenizers import processors
    from transformers import AutoModelForCausalLM

    backend = _byte_bpe() if tokens == "bpe" else _sentencepiece()
    if adds:
        backend.post_processor = processors.TemplateProcessing(
            single=adds, special_tokens=[("<s>", 0), ("</s>", 2)]
        )
    config = {"max_position_embeddings": 2048, "num_key_value_heads": 2} | config
    return _save(path, AutoModelForCausalLM, architecture, backend, seed, config, chat)


def tiny_multimodal(path, architecture="gemma3", **text) -> Path:
    """A language model with a tower for images, as Gemma 3 4B is."""
    from transformers import AutoModelForImageTextToText

    backend = _byte_bpe()
    text = SIZES | IDS | {"vocab_size": backend.get_vocab_size(), "num_key_value_heads": 2} | text
    vision = SIZES | {"image_size": 8, "patch_size": 4}
    config = dict.fromkeys([*SIZES, "vocab_size"], "unset") | {"mm_tokens_per_image": 4}
    config |= {"text_config": text, "vision_config": vision}
    _save(path, AutoModelForImageTextToText, architecture, backend, 0, config)
    (path / "preprocessor_config.json").write_text("{}")
    return path


def _save(path, auto_class, architecture, backend, seed, config, chat=False) -> Path:
    import torch
    from transformers import AutoConfig, PreTrainedTokenizerFast, logging

    logging.disable_progress_bar()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, **SPECIAL)
    if chat:
        tokenizer.chat_template = CHAT_TEMPLATE
    ids = IDS | {"vocab_size": len(tokenizer)}
    settings = {key: value for key, value in (SIZES | ids | config).items() if value != "unset"}
    with torch.random.fork_rng():
        torch.manual_seed(seed)  # for the vectors that `redraw` leaves, such as a decay's rates
        model = auto_class.from_config(AutoConfig.for_model(architecture, **settings))
    redraw(model, seed).save_pretrained(path)
    tokenizer.save_pretrained(path)
    return Path(path)


def redraw(model, seed=0):
    """Draws the weights here, so that golden outputs outlast a change in how they start."""
    import torch

    generator = torch.Generator().manual_seed(seed)
    for name, weight in sorted(model.named_parameters()):
        if weight.ndim > 1 or name.endswith("class_embedding"):  # CLIP's one random vector
            spread = SIZES["initializer_range"]
            weight.data = torch.randn(weight.shape, generator=generator) * spread
    return model


def _trained_bpe(pre_tokenizer, alphabet):
    from tokenizers import Tokenizer, models, trainers

    tokenizer = Tokenizer(models.BPE(unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=len(alphabet) + 200,
        special_tokens=list(SPECIAL.values()),
        initial_alphabet=alphabet,
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS.splitlines(), trainer)
    return tokenizer


def _byte_bpe():
    from tokenizers import decoders
    from tokenizers.pre_tokenizers import ByteLevel

    tokenizer = _trained_bpe(ByteLevel(add_prefix_space=False), ByteLevel.alphabet())
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _sentencepiece():
    """As Llama's: a space is part of a token, and one is put before the text."""
    from tokenizers import decoders
    from tokenizers.pre_tokenizers import Metaspace

    tokenizer = _trained_bpe(Metaspace(prepend_scheme="first"), list(string.printable))
    tokenizer.decoder = decoders.Metaspace(prepend_scheme="first")
    return tokenizer


def _wordpiece():
    """The corpus's words and all characters. WordPiece's own trainer differs between runs."""
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

    characters = string.ascii_lowercase + string.digits + string.punctuation
    words = Counter(word.strip(string.punctuation) for word in CORPUS.lower().split())
    pieces = [*SPECIAL.values(), *characters, *(f"##{c}" for c in characters), *words]
    vocabulary = {piece: index for index, piece in enumerate(dict.fromkeys(pieces))}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="<unk>"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)]
    )
    return tokenizer
