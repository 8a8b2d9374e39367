"""From a torch encoder, with the weights that it has now, to an ONNX folder that is checked."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from tokenizers import Tokenizer
from torch import Tensor, nn

from carbonbench.backbones.encoders.image_encoder import ImageEncoder
from carbonbench.backbones.encoders.pixels import MAX_ASPECT
from carbonbench.backbones.encoders.text_encoder import TextEncoder
from carbonbench.backbones.neural import flop_counter, flops, kernels
from carbonbench.backbones.onnx import graphs, probes
from carbonbench.backbones.onnx.folder import GRAPH, SETTINGS, TOKENIZER, Converted
from carbonbench.core.errors import UserError
from carbonbench.metering.ledger import Ledger
from carbonbench.runtime.predict import Graph, OnnxImage, OnnxText

# How far a probe's vector may lie from torch's, as a share of that vector's length.
TOLERANCE = {"onnx": 1e-3, "int8": 0.3}
_MOST_WEIGHTS = 2**29 - 2**20  # which fill an ONNX file's 2 GB
_USE_ONNX = "Use `runtime: onnx`."
_USE_TORCH = "Use `runtime: torch`, or choose another encoder."


def convert(encoder: Any, folder: Path, runtime: str) -> OnnxText | OnnxImage:
    """The encoder is left as it was."""
    if not isinstance(encoder, TextEncoder | ImageEncoder):
        cause = (
            f"'{encoder.name}' is not a pretrained text or image encoder, so it has no ONNX form."
        )
        raise UserError(cause, _USE_TORCH)
    _check_convertible(encoder)
    folder.mkdir(parents=True, exist_ok=True)
    form = _Text(encoder) if isinstance(encoder, TextEncoder) else _Image(encoder)
    converted = form.portable(folder)
    with _unlogged(), _explained(encoder.name):
        _write_graph(form, folder / GRAPH, runtime)
        found = converted.embed(form.probes.checking, unit=False)
        expected, counts = zip(*(_on_torch(encoder, p) for p in form.probes.checking), strict=True)
    encoder.forget_notes()
    error = float(max(np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)))
    if not (error <= TOLERANCE[runtime] and np.isfinite(found).all()):
        raise UserError(
            f"On {runtime}, a vector of '{encoder.name}' is off by {error:.2g} of its length, and "
            f"the limit is {TOLERANCE[runtime]}.",
            _USE_ONNX if runtime == "int8" else _USE_TORCH,
        )
    described = encoder.describe()
    plain = (field.name for field in fields(converted) if field.name not in ("graph", "tokenizer"))
    settings = Converted(
        runtime=runtime,
        preparation={name: getattr(converted, name) for name in plain},
        flops=_flop_factors(counts),
        image_tokens=counts[0][0] if isinstance(form, _Image) else None,
        error=error,
        tokenizer=described["tokenizer"],
        recipe=dict(described["recipe"]),
        flop_estimator=described["flop_estimator"],
    )
    (folder / SETTINGS).write_text(settings.model_dump_json(indent=2) + "\n", encoding="utf-8")
    return converted


class _Text(nn.Module):
    """One text's tokens, which need no mask, to its vector and its tokens' states."""

    outputs = ("vector", "states")
    shapes = ({1: torch.export.Dim.DYNAMIC},)

    def __init__(self, encoder: TextEncoder) -> None:
        super().__init__()
        if encoder.recipe.message or not encoder.tokenizer.is_fast:
            needs = "a chat template" if encoder.recipe.message else "a tokenizer written in Python"
            raise UserError(
                f"'{encoder.name}' needs {needs}, which cannot be exported.", _USE_TORCH
            )
        self.encoder, self.model = encoder, encoder.model
        self.probes = probes.texts(encoder.max_tokens)
        self.samples = [np.array(text.head) for text in encoder.prepare(self.probes.scaling)]
        self.example = torch.tensor(max(self.samples, key=len)[None])

    def forward(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        states = self.model(input_ids=ids).last_hidden_state
        return self.model.sentence_pooling([states[0]]), states

    def portable(self, folder: Path) -> OnnxText:
        encoder, recipe = self.encoder, self.encoder.recipe
        tokenizer = Tokenizer.from_str(encoder.tokenizer.backend_tokenizer.to_str())
        tokenizer.no_padding()
        tokenizer.enable_truncation(encoder.max_tokens, direction=encoder.tokenizer.truncation_side)
        tokenizer.save(str(folder / TOKENIZER), pretty=False)
        text = OnnxText(Graph(folder / GRAPH), folder / TOKENIZER, recipe.prefix, recipe.lower_case)
        texts = [*self.probes.checking, " ".join(encoder.tokenizer.all_special_tokens)]
        if [text.tokenize(own).ids for own in texts] != [t.head for t in encoder.prepare(texts)]:
            cause = f"The tokenizer of '{encoder.name}' gives other tokens once it is exported."
            raise UserError(cause, _USE_TORCH)
        return text


class _Image(nn.Module):
    """One resized image's bytes, with channels last, to its vector."""

    outputs = ("vector",)
    shapes = None

    def __init__(self, encoder: ImageEncoder) -> None:
        super().__init__()
        self.encoder, self.model = encoder, encoder.model
        self.probes = probes.images()
        black, white = (encoder.pixels(Image.new("RGB", (8, 8), own)) for own in ("black", "white"))
        self.offset, self.factor = black[:, :1, :1], (white - black)[:, :1, :1] / 255
        self.samples = list(map(self._bytes_of, self.probes.scaling))
        self.example = torch.tensor(self.samples[0][None])

    def forward(self, pixels: Tensor) -> Tensor:
        return self.encoder.vectors(pixels.permute(0, 3, 1, 2).float() * self.factor + self.offset)

    def portable(self, folder: Path) -> OnnxImage:
        processor, (height, width) = self.encoder.processor, self.example.shape[1:3]
        size = processor.size
        resize = size.get("shortest_edge") or [size.get("width"), size.get("height")]
        if share := getattr(processor, "crop_pct", None):  # ConvNeXt's rule
            resize = int(width / share) if width < 384 else [width, height]
        resize = resize if processor.do_resize else None
        resample = int(processor.resample)
        graph = Graph(folder / GRAPH, optimise=True)
        image = OnnxImage(graph, resize, resample, [width, height], MAX_ASPECT)
        if not all(
            np.array_equal(image.pixels(p), self._bytes_of(p)) for p in self.probes.checking
        ):
            cause = f"The image processor of '{self.encoder.name}' cannot be exported."
            raise UserError(cause, _USE_TORCH)
        return image

    def _bytes_of(self, image: Image.Image) -> np.ndarray:
        levels = (self.encoder.pixels(image) - self.offset) / self.factor
        return levels.round().byte().permute(1, 2, 0).contiguous().numpy()


def _check_convertible(encoder: TextEncoder | ImageEncoder) -> None:
    if (encoder.device.type, encoder.dtype) != ("cpu", torch.float32):
        cause = "Only a model in fp32 on the CPU can be converted."
        raise UserError(cause, "Set the device to cpu, and the precision to fp32.")
    if encoder.model.num_parameters() > _MOST_WEIGHTS:
        raise UserError(f"'{encoder.name}' is over the 2 GB that an ONNX file holds.", _USE_TORCH)


def _write_graph(form: _Text | _Image, file: Path, runtime: str) -> None:
    with _plain(form.encoder), torch.no_grad():  # The graph shares the weights until it is saved.
        program = torch.onnx.export(
            form.eval(),
            (form.example,),
            input_names=["input"],
            output_names=form.outputs,
            dynamic_shapes=form.shapes,
            opset_version=graphs.OPSET,
            verbose=False,
        )
        assert program
        graphs.fuse_attention(program.model)
        if runtime == "int8" and not graphs.quantise(program.model, form.samples):
            cause = f"int8 quantises linear layers, and '{form.encoder.name}' has none."
            raise UserError(cause, _USE_ONNX)
        graphs.save(program.model, file)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # ONNX Runtime's errors have no class in common.
        if not type(error).__module__.startswith(("onnxruntime.", "torch.onnx.")):
            raise
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UserError(f"'{name}' has no ONNX form ({reason:.200}).", _USE_TORCH) from error


@contextmanager
def _unlogged() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


@contextmanager
def _plain(encoder: TextEncoder | ImageEncoder) -> Iterator[None]:
    """With peft's layers merged, and without our meters and kernels."""
    with ExitStack() as undo:
        undo.callback(encoder.meter.take)
        for layer in encoder.model.modules():
            if _is_ours(vars(layer).get("forward")):
                undo.callback(setattr, layer, "forward", vars(layer).pop("forward"))
            for name in ("_forward_hooks", "_forward_pre_hooks"):
                undo.callback(setattr, layer, name, hooks := getattr(layer, name))
                setattr(layer, name, {at: own for at, own in hooks.items() if not _is_ours(own)})
            if hasattr(layer, "unmerge") and not layer.merged:
                for weight in layer.get_base_layer().parameters():  # `unmerge` would round them.
                    undo.callback(setattr, weight, "data", weight.data.clone())
                layer.merge()
                undo.callback(layer.unmerge)
        yield


def _is_ours(function: object) -> bool:
    modules = (flops, flop_counter, kernels)
    return getattr(function, "__module__", None) in {module.__name__ for module in modules}


def _on_torch(encoder: TextEncoder | ImageEncoder, probe: Any) -> tuple[Any, tuple[int, float]]:
    """Its vector, and the tokens and FLOPs of its pass."""
    own, encoder.ledger = encoder.ledger, Ledger()
    try:
        with encoder.ledger.phase("adapt"):
            (vector,) = encoder.embed([probe], unit=False)
        costs = encoder.ledger.read()
    finally:
        encoder.ledger = own
    tokens, counted = int(costs["tokens_adapt"] or 0), costs["flops_adapt"]
    own.count(tokens=tokens, flops=counted)
    return vector, (tokens, np.nan if counted is None else counted)


def _flop_factors(counts: tuple[tuple[int, float], ...]) -> list[float] | None:
    """None where they are unknown, or where attention's are not quadratic in the tokens."""
    tokens, counted = np.array(list(dict(counts).items())).T
    if np.isnan(counted).any():
        return None
    factors = np.polynomial.polynomial.polyfit(tokens, counted, min(2, len(tokens) - 1)).round()
    is_exact = np.allclose(np.polynomial.polynomial.polyval(tokens, factors), counted)
    return factors.tolist() if is_exact else None
