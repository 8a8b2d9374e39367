"""Slow and obvious ways to compute what the backbones compute quickly."""

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer


@torch.no_grad()
def whole_text_scores(folder, prompts, candidates, add_special_tokens=True):
    """Each prompt and candidate as one text, alone, through an untouched model."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )

    def score(prompt, candidate):
        start = len(tokenizer.encode(prompt, add_special_tokens=add_special_tokens))
        ids = tokenizer.encode(prompt + candidate, add_special_tokens=add_special_tokens)
        log_probabilities = model(torch.tensor([ids[:-1]])).logits[0].log_softmax(-1)
        return sum(log_probabilities[at - 1, ids[at]].item() for at in range(start, len(ids)))

    return [[score(prompt, candidate) for candidate in candidates] for prompt in prompts]


def own_replies(backbone, prompts, allowance):
    """(text, tokens, whether cut off) by transformers' `generate`, on each prompt alone."""
    folder, two_stacks = backbone.model.name_or_path, backbone.model.config.is_encoder_decoder
    tokenizer = AutoTokenizer.from_pretrained(folder)
    auto_class = AutoModelForSeq2SeqLM if two_stacks else AutoModelForCausalLM
    model = auto_class.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    ends = torch.tensor(model.config.eos_token_id).view(-1).tolist()
    opening = [2, 0] if model.config.model_type == "bart" else []
    forced = {"decoder_input_ids": torch.tensor([opening])} if opening else {}
    replies = []
    for prompt in prompts:
        ids = torch.tensor(
            [tokenizer.encode(prompt, add_special_tokens=not tokenizer.chat_template)]
        )
        settings = {"attention_mask": torch.ones_like(ids), "max_new_tokens": allowance, **forced}
        whole = model.generate(ids, do_sample=False, **settings)[0].tolist()
        reply = whole[max(1, len(opening)) if two_stacks else ids.numel() :]
        stops = [at for at, id_ in enumerate(reply) if id_ in ends or "\n" in tokenizer.decode(id_)]
        reply = reply[: stops[0] + 1] if stops else reply
        text = tokenizer.decode([t for t in reply if t not in ends], skip_special_tokens=True)
        replies.append((text.split("\n")[0].strip(), len(reply), not stops))
    return replies


@torch.no_grad()
def mean_embeddings(folder, texts, model_class=AutoModel):
    tokenizer, model = AutoTokenizer.from_pretrained(folder), model_class.from_pretrained(folder)
    ids = [torch.tensor([tokenizer.encode(text)]) for text in texts]
    means = torch.stack([model(row).last_hidden_state[0].mean(0) for row in ids])
    return torch.nn.functional.normalize(means).numpy()


def torch_flops(backbone, work):
    """The counter misses fused attention on a CPU, so attention runs eagerly."""
    backbone.model.set_attn_implementation("eager")
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


def counted(work):
    """Torch's count of any work. It is told of oneDNN's product, and attention is not fused."""

    def onednn(inputs, *_, out_shape, **__):
        return 2 * inputs.numel() * out_shape[-1]

    known = torch.backends.mkldnn.is_available() and {torch.ops.mkldnn._linear_pointwise: onednn}
    counter = FlopCounterMode(display=False, custom_mapping=known or None)
    with sdpa_kernel(SDPBackend.MATH), counter:
        work()
    return counter.get_total_flops()
