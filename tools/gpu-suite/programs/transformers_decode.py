#!/usr/bin/env python3
"""Timed turns of greedy decoding with Transformers' defaults: eager, with a dynamic cache.

The model has the shape of Qwen2.5 0.5B and random weights. Each turn has a new prompt of the same
length, because cuDNN's attention makes a plan for each length that it has not seen. With
`graph`, the cache is static and the decoding step is captured.
"""

import sys
from collections.abc import Callable
from typing import Any

import torch
import transformers  # type: ignore[import-not-found, unused-ignore]
from eager_or_graphed import graphed
from turn_taking import take_turns

PROMPT_TOKENS = 32
NEW_TOKENS = 16
VOCABULARY = 151936

Model = Any
# The tokens, and the cache's last layer.
Generated = tuple[list[int], Any]


def output(generated: Generated) -> bytes:
    """Random weights can choose one token whatever came before, but the cache shows any error."""
    tokens, last_layer = generated
    values = last_layer.values.cpu().float()
    if len(tokens) != PROMPT_TOKENS + NEW_TOKENS or not values.isfinite().all():
        raise SystemExit("decoding stopped early or overflowed, so the digest proves little")
    return repr(tokens).encode() + bytes(values.numpy().tobytes())


def eagerly(model: Model) -> Callable[[torch.Tensor], Generated]:
    def decode(prompt: torch.Tensor) -> Generated:
        result = model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=NEW_TOKENS,
            do_sample=False,
            return_dict_in_generate=True,
        )
        return result.sequences[0].tolist(), result.past_key_values.layers[-1]

    return decode


def with_graph(model: Model) -> Callable[[torch.Tensor], Generated]:
    torch.set_grad_enabled(False)
    slots = torch.arange(PROMPT_TOKENS + NEW_TOKENS).cuda()
    cache = transformers.StaticCache(model.config, max_cache_len=len(slots))
    token, position = torch.zeros(2, 1, 1, dtype=torch.long).cuda()

    def advance(tokens: torch.Tensor, positions: torch.Tensor) -> None:
        mask = (slots <= positions[..., None])[:, None]
        result = model(tokens, attention_mask=mask, position_ids=positions, past_key_values=cache)
        token.copy_(result.logits[:, -1:].argmax(-1))
        position.copy_(positions[:, -1:] + 1)

    replay = graphed(lambda: advance(token, position))

    def decode(prompt: torch.Tensor) -> Generated:
        cache.reset()
        advance(prompt, slots[None, :PROMPT_TOKENS])
        tokens = [*prompt[0].tolist(), int(token)]
        while len(tokens) < len(slots):
            replay()
            tokens.append(int(token))
        return tokens, cache.layers[-1]

    return decode


def main() -> None:
    torch.manual_seed(0)
    config = transformers.Qwen2Config(
        vocab_size=VOCABULARY,
        hidden_size=896,
        intermediate_size=4864,
        num_hidden_layers=24,
        num_attention_heads=14,
        num_key_value_heads=2,
        tie_word_embeddings=True,
    )
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    decode = with_graph(model) if sys.argv[1:] == ["graph"] else eagerly(model)
    take_turns(
        NEW_TOKENS, lambda: decode(torch.randint(VOCABULARY, (1, PROMPT_TOKENS)).cuda()), output
    )


if __name__ == "__main__":
    main()
