"""A language model with low-rank adapters, on the lines of a text file."""

from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

TOKENIZER = AutoTokenizer.from_pretrained("distilbert/distilgpt2", pad_token="<|endoftext|>")
IGNORED = -100


def with_adapters(name: str, rank: int, **config: Any) -> torch.nn.Module:
    base = AutoModelForCausalLM.from_pretrained(name, **config)
    return get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", r=rank, fan_in_fan_out=True))


def lines(path: str) -> list[str]:
    return Path(path).read_text(encoding="utf-8").splitlines()


def pad(items: list[str]) -> dict[str, torch.Tensor]:
    tokens = TOKENIZER(items, padding=True, truncation=True, return_tensors="pt")
    labels = tokens.input_ids.masked_fill(tokens.attention_mask == 0, IGNORED)
    # Nothing predicts a line's first token.
    return {**tokens, "labels": labels, "counted": labels[:, 1:] != IGNORED}
