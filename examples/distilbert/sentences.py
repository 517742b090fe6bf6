"""A CSV file with the columns `sentence` and `label`."""

import csv
from typing import Any

import torch
from transformers import AutoTokenizer

TOKENIZER = AutoTokenizer.from_pretrained("distilbert/distilbert-base-uncased")


class Sentences:
    def __init__(self, path: str) -> None:
        with open(path, newline="", encoding="utf-8-sig") as file:
            self.rows = list(csv.DictReader(file))
        self.classes = sorted({row["label"] for row in self.rows})

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[str, int]:
        return self.rows[index]["sentence"], self.classes.index(self.rows[index]["label"])


def tokenize(items: list[tuple[str, int]]) -> dict[str, Any]:
    """The model's `forward` names `input_ids` and `attention_mask`, and the loss reads `target`."""
    sentences, targets = zip(*items, strict=True)
    tokens = TOKENIZER(list(sentences), padding=True, truncation=True, return_tensors="pt")
    return {**tokens, "target": torch.tensor(targets)}
