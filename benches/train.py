"""The benchmark workloads in plain PyTorch, Lightning and Ignite.

    python train.py {torch,lightning,ignite} {mlp,cnn} DATA_DIR [--epochs N] [--ranks N] [--limit N]

DATA_DIR holds Fashion-MNIST's four IDX files. Every peer gets its fastest ordinary set-up: data in
memory, one gather per batch, fused Adam, no logger, progress bar or checkpoint, one thread a rank.
Start `torch` and `ignite` on several ranks with torchrun; Lightning starts its own (--ranks).
The last line printed is JSON: seconds per training step, and test accuracy.
"""

import argparse
import gzip
import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

GLOBAL_BATCH = {"mlp": 64, "cnn": 128}
Split = tuple[Tensor, Tensor]


def read_split(folder: Path, prefix: str, limit: int | None) -> Split:
    def read(name: str, header: int) -> Tensor:
        raw = gzip.decompress((folder / f"{prefix}-{name}-ubyte.gz").read_bytes())
        return torch.from_numpy(np.frombuffer(raw, np.uint8, offset=header).copy())

    images = read("images-idx3", 16).view(-1, 1, 28, 28)[:limit]
    return images.float().div_(255), read("labels-idx1", 8)[:limit].long()


def network(name: str) -> nn.Module:
    if name == "mlp":
        return nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(64 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10),
    )  # fmt: skip


class Batches:
    """This rank's share of each shuffled global batch."""

    def __init__(self, split: Split, size: int) -> None:
        self.split, self.size, self.epoch = split, size, 0

    def __len__(self) -> int:
        return -(-len(self.split[1]) // self.size)

    def __iter__(self) -> Iterator[Split]:
        rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        self.epoch += 1
        order = torch.randperm(
            len(self.split[1]), generator=torch.Generator().manual_seed(self.epoch)
        )
        for batch in order.split(self.size):
            mine = batch[rank::ranks]
            yield self.split[0].index_select(0, mine), self.split[1].index_select(0, mine)


def adam(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.Adam(model.parameters(), lr=1e-3, fused=True)


def replicate(model: nn.Module) -> nn.Module:
    if "RANK" not in os.environ:
        return model
    dist.init_process_group("gloo")
    return nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)


def fit_torch(model: nn.Module, batches: Batches, args: argparse.Namespace) -> float:
    model, optimizer = replicate(model), adam(model)
    start = time.perf_counter()
    for _ in range(args.epochs):
        for x, y in batches:
            optimizer.zero_grad()
            F.cross_entropy(model(x), y).backward()
            optimizer.step()
    return time.perf_counter() - start


def fit_ignite(model: nn.Module, batches: Batches, args: argparse.Namespace) -> float:
    from ignite.engine import create_supervised_trainer

    trainer = create_supervised_trainer(replicate(model), adam(model), F.cross_entropy)
    start = time.perf_counter()
    trainer.run(batches, max_epochs=args.epochs)
    return time.perf_counter() - start


def fit_lightning(model: nn.Module, batches: Batches, args: argparse.Namespace) -> float:
    import lightning

    class Task(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.model, self.seconds = model, 0.0

        def training_step(self, batch: Split) -> Tensor:
            return F.cross_entropy(self.model(batch[0]), batch[1])

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return adam(self)

        def on_train_start(self) -> None:
            self.seconds = -time.perf_counter()

        def on_train_end(self) -> None:
            self.seconds += time.perf_counter()

    task = Task()
    lightning.Trainer(
        accelerator="cpu", devices=args.ranks, max_epochs=args.epochs, logger=False,
        enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False,
    ).fit(task, batches)  # fmt: skip
    return task.seconds


def main() -> None:
    peers = {"torch": fit_torch, "lightning": fit_lightning, "ignite": fit_ignite}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=peers)
    parser.add_argument("model", choices=GLOBAL_BATCH)
    parser.add_argument("data", type=Path)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--limit", type=int, help="use only the first N samples of each split")
    parser.add_argument(
        "--channels-last", action="store_true", help="the hand-tuned layout for cnn"
    )
    parser.add_argument(
        "--flush-denormal", action="store_true", help="the hand-tuned float mode for mlp"
    )
    args = parser.parse_args()

    torch.set_num_threads(1)
    torch.set_flush_denormal(args.flush_denormal)
    torch.manual_seed(0)
    model = network(args.model)
    if args.channels_last:
        model = model.to(memory_format=torch.channels_last)
    batches = Batches(read_split(args.data, "train", args.limit), GLOBAL_BATCH[args.model])
    seconds = peers[args.peer](model, batches, args)
    if not dist.is_initialized() or dist.get_rank() == 0:
        images, labels = read_split(args.data, "t10k", args.limit)
        with torch.no_grad():
            guesses = torch.cat([model(x).argmax(1) for x in images.split(500)])
        accuracy = (guesses == labels).float().mean().item()
        print(json.dumps({"step_s": seconds / (args.epochs * len(batches)), "accuracy": accuracy}))
    if dist.is_initialized():
        dist.destroy_process_group()
        # Gloo's threads now and then abort an interpreter that is shutting down.
        sys.stdout.flush()
        os._exit(0)


if __name__ == "__main__":
    main()
