"""ResNet-18 and DistilBERT on random samples, for `hosted.py`.

    python pretrained.py {resnet,distilbert}

trains one in a plain PyTorch loop, and prints the seconds of a step as JSON. The weights are
random too, which takes the same time and no download.
"""

import json
import sys
import time
from typing import Any

import torch
from torch import nn

SAMPLES, BATCH_SIZE = 400, 16


def resnet() -> nn.Module:
    import timm

    return timm.create_model("resnet18", num_classes=2)


def resnet_samples() -> list[dict[str, Any]]:
    return [{"x": torch.randn(3, 128, 128), "target": row % 2} for row in range(SAMPLES)]


def distilbert() -> nn.Module:
    import transformers

    return transformers.DistilBertForSequenceClassification(transformers.DistilBertConfig())


def distilbert_samples() -> list[dict[str, Any]]:
    return [{"input_ids": torch.randint(30_000, [32]), "target": row % 2} for row in range(SAMPLES)]


def main(name: str) -> None:
    torch.set_num_threads(1)
    model, samples = globals()[name](), globals()[f"{name}_samples"]()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4, fused=True)
    batches = torch.utils.data.DataLoader(samples, BATCH_SIZE, shuffle=True)
    start = time.perf_counter()
    for batch in batches:
        optimizer.zero_grad()
        target, output = batch.pop("target"), model(**batch)
        nn.functional.cross_entropy(getattr(output, "logits", output), target).backward()
        optimizer.step()
    print(json.dumps({"step_s": (time.perf_counter() - start) / len(batches)}))


if __name__ == "__main__":
    main(sys.argv[1])
