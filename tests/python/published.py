"""The parts that `test_published.py` names."""

import os

import torch
from torch import nn


class Pool(nn.Linear):
    def __init__(self):
        super().__init__(3, 3)

    def forward(self, images):
        return super().forward(images.mean((2, 3)))


class Echo(Pool):
    def forward(self, images):
        return {"output": super().forward(images), "seen": images}


def Segmenter():  # noqa: N802
    return nn.Conv2d(3, 3, 1)


class Keeper:
    """Saves each training batch, and fails in the step that `TEST_FAULT` names."""

    def setup(self, setup):
        self.folder = setup.run_dir

    def on_batch_start(self, event):
        if event.phase == "train":
            if os.environ["TEST_FAULT"] == str(event.step):
                raise ValueError("as planned")
            file = self.folder / f"batch-{event.step:03}-{os.environ['RANK']}.pt"
            fields = {name: event.field(name).clone() for name in ["input", "target"]}
            torch.save((list(event.sample_ids()), fields), file)


WORDS = ["", "good", "bad"]


def tokenize(items):
    words = [it["sentence"].replace(",", " ").replace("=", " ").split() for it in items]
    tokens = [
        torch.tensor([WORDS.index(it) if it in WORDS else 0 for it in each]) for each in words
    ]
    batch = {"tokens": nn.utils.rnn.pad_sequence(tokens, batch_first=True)}
    if "target" in items[0]:
        batch["target"] = torch.stack([it["target"] for it in items])
    return batch


class Bag(nn.EmbeddingBag):
    def __init__(self):
        super().__init__(len(WORDS), 2, padding_idx=0)

    def forward(self, tokens):
        return super().forward(tokens)
