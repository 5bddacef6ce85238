#!/usr/bin/env python3
"""Write random-weight Qwen2 models (target.gguf, draft.gguf; Q8_0) for speculative decoding.

Each token has two planted successors, A and B: the output row of a successor holds the token's
embedding. The draft knows only A. In the target, A leads B by a margin comparable to what the
random layers add, so the layers (and hence the whole context) decide between them. The draft is
right about --agree of the time, and a wrong GPU result changes the greedy text. EOS never wins.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# get-llama.sh leaves gguf beside this script as a wheel, which Python can import from.
sys.path.extend(str(wheel) for wheel in Path(__file__).resolve().parent.glob("gguf-*.whl"))
import gguf


class Shape(NamedTuple):
    width: int
    ffn: int
    layers: int
    heads: int
    kv_heads: int


# Vocabulary, target and draft. "report" is Qwen2.5 1.5B and 0.5B, with untied embeddings.
PRESETS = {
    "tiny": (2048, Shape(256, 512, 4, 4, 2), Shape(256, 256, 2, 4, 2)),
    "small": (32000, Shape(1536, 4864, 28, 12, 2), Shape(896, 2048, 24, 14, 2)),
    "report": (151936, Shape(1536, 8960, 28, 12, 2), Shape(896, 4864, 24, 14, 2)),
}
FIRST = 259  # <unk> <s> </s> and 256 byte tokens come first
Q8 = gguf.GGMLQuantizationType.Q8_0
BLOCK = np.dtype([("d", "<f2"), ("q", "i1", 32)])
INT8_DEVIATION = 73.6
EMBEDDING_DEVIATION = 36.7


def random_q8(rng: np.random.Generator, rows: int, cols: int, deviation: float) -> NDArray[Any]:
    size = rows * cols // 32 * BLOCK.itemsize
    raw: NDArray[Any] = rng.bit_generator.random_raw(-(-size // 8)).view(np.uint8)[:size]
    np.maximum(raw.view(np.int8), -127, out=raw.view(np.int8))  # symmetric around zero
    raw.view(BLOCK)["d"] = deviation / INT8_DEVIATION
    return raw.reshape(rows, -1)


def pack_q8(values: NDArray[Any], scale: float) -> NDArray[Any]:
    blocks = np.empty(values.size // 32, BLOCK)
    blocks["d"], blocks["q"] = scale, values.reshape(-1, 32)
    return blocks.view(np.uint8).reshape(len(values), -1)


def word(number: int) -> str:
    letters = ""
    while True:
        number, letter = divmod(number, 26)
        letters += chr(ord("a") + letter)
        if not number:
            return letters


def add_metadata(writer: gguf.GGUFWriter, name: str, shape: Shape) -> None:
    writer.add_name(name)
    writer.add_context_length(32768)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.ffn)
    writer.add_block_count(shape.layers)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(1e6)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)


def add_tokenizer(writer: gguf.GGUFWriter, vocab: int) -> None:
    kind = gguf.TokenType
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "\u2581"]
    tokens += ["\u2581" + word(i) for i in range(vocab - FIRST - 1)]
    kinds = [kind.UNKNOWN, kind.CONTROL, kind.CONTROL] + [kind.BYTE] * 256
    kinds += [kind.NORMAL] * (vocab - FIRST)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_types([int(each) for each in kinds])
    writer.add_token_scores([-float(i) for i in range(vocab)])
    writer.add_unk_token_id(0)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_add_bos_token(True)


def add_embeddings(
    writer: gguf.GGUFWriter,
    rng: np.random.Generator,
    width: int,
    predecessors: list[NDArray[Any]],
    agree: float,
) -> None:
    """`predecessors` gives, for each ordinary token, whose A it is and, in the target, whose B."""
    embedding = rng.integers(-63, 64, (FIRST + len(predecessors[0]), width), dtype=np.int8)
    embedding[:FIRST] = embedding[FIRST : 2 * FIRST]  # special tokens behave like ordinary ones
    head = np.zeros_like(embedding)
    head[FIRST:] = embedding[predecessors[0]]
    if len(predecessors) > 1:
        lead = statistics.NormalDist().inv_cdf(agree) * 2 / width**0.5
        a, b = np.float32(min(1, 1 + lead)), np.float32(min(1, 1 - lead))
        head[FIRST:] = np.rint(a * head[FIRST:] + b * embedding[predecessors[1]])
    scale = 1 / EMBEDDING_DEVIATION
    writer.add_tensor("token_embd.weight", pack_q8(embedding, scale), raw_dtype=Q8)
    writer.add_tensor("output.weight", pack_q8(head, scale / width**0.5), raw_dtype=Q8)


def add_layers(writer: gguf.GGUFWriter, rng: np.random.Generator, shape: Shape) -> None:
    width, kv = shape.width, shape.width // shape.heads * shape.kv_heads
    share = shape.layers**-0.5  # all layers together add about as much as the embedding holds
    matrices = (
        ("attn_q", width, width, 1.5),
        ("attn_k", kv, width, 1.5),
        ("attn_v", kv, width, 1),
        ("attn_output", width, width, 1.5 * share),
        ("ffn_gate", shape.ffn, width, 1),
        ("ffn_up", shape.ffn, width, 1),
        ("ffn_down", width, shape.ffn, share),
    )
    ones = np.ones(width, np.float32)
    writer.add_tensor("output_norm.weight", ones)
    for i in range(shape.layers):
        writer.add_tensor(f"blk.{i}.attn_norm.weight", ones)
        writer.add_tensor(f"blk.{i}.ffn_norm.weight", ones)
        for name, rows, cols, gain in matrices:
            weights = random_q8(rng, rows, cols, gain / cols**0.5)
            writer.add_tensor(f"blk.{i}.{name}.weight", weights, raw_dtype=Q8)
            if name in ("attn_q", "attn_k", "attn_v"):
                bias = 0.02 * rng.standard_normal(rows, np.float32)
                writer.add_tensor(f"blk.{i}.{name}.bias", bias)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--preset", choices=PRESETS, default="report")
    parser.add_argument(
        "--agree", type=float, default=0.75, help="rough per-token agreement, 0.05 to 0.99"
    )
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    args.out.mkdir(parents=True, exist_ok=True)
    vocab, target, draft = PRESETS[args.preset]
    rng = np.random.default_rng(args.seed)
    before_a, before_b = (FIRST + rng.permutation(vocab - FIRST) for _ in "ab")
    models = (("target", target, [before_a, before_b]), ("draft", draft, [before_a]))
    for number, (name, shape, predecessors) in enumerate(models, start=1):
        start, path = time.time(), args.out / f"{name}.gguf"
        rng = np.random.default_rng(args.seed + number)
        writer = gguf.GGUFWriter(path, "qwen2")
        add_metadata(writer, path.name, shape)
        add_tokenizer(writer, vocab)
        add_embeddings(writer, rng, shape.width, predecessors, args.agree)
        add_layers(writer, rng, shape)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        print(f"{path}: {path.stat().st_size / 2**20:.0f} MiB in {time.time() - start:.1f} s")


if __name__ == "__main__":
    main()
