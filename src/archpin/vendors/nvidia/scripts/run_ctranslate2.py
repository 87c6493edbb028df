"""Score three tokens with a tiny language model, which uses cuBLAS on a GPU."""

import tempfile

import ctranslate2
import numpy
from ctranslate2 import specs

TOKENS = ["<unk>", "<s>", "</s>", "a", "b", "c", "d", "e"]
WIDTH = 8


def save_model(folder: str) -> None:
    spec = specs.TransformerDecoderModelSpec.from_config(1, 1)
    decoder, (layer,) = spec.decoder, spec.decoder.layer
    for norm in (decoder.layer_norm, layer.self_attention.layer_norm, layer.ffn.layer_norm):
        norm.gamma, norm.beta = numpy.ones(WIDTH, "float32"), numpy.zeros(WIDTH, "float32")
    joined, output = layer.self_attention.linear
    for linear in (decoder.embeddings, decoder.projection, output, layer.ffn.linear_0, layer.ffn.linear_1):
        linear.weight = numpy.eye(WIDTH, dtype="float32")
    joined.weight = numpy.ones((3 * WIDTH, WIDTH), "float32")
    spec.register_vocabulary(TOKENS)
    spec.validate()
    spec.optimize()
    spec.save(folder)


def run(on_gpu: bool) -> None:
    if not hasattr(specs, "TransformerDecoderModelSpec"):  # Before version 3.
        return
    folder = tempfile.mkdtemp()
    save_model(folder)
    (scored,) = ctranslate2.Generator(folder, "cuda" if on_gpu else "cpu").score_batch([["<s>", "a", "b"]])
    if not all(each <= 0 for each in scored.log_probs):
        raise RuntimeError(f"it computed the log probabilities {scored.log_probs}")
