"""A LightningModule as it would be written for Lightning's own Trainer."""

from typing import Any

import lightning
import torch
from torch import nn
from torch.nn import functional
from torchmetrics.classification import MulticlassF1Score

Batch = tuple[torch.Tensor, torch.Tensor]


class Classifier(lightning.LightningModule):
    def __init__(self, hidden: int, lr: float) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.layers = nn.Sequential(nn.Linear(64, hidden), nn.ReLU(), nn.Linear(hidden, 10))
        self.val_f1, self.test_f1 = MulticlassF1Score(10), MulticlassF1Score(10)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.layers(pixels / 16)

    def training_step(self, batch: Batch, batch_idx: int) -> torch.Tensor:
        loss = functional.cross_entropy(self(batch[0]), batch[1])
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        logits = self(batch[0])
        self.val_f1(logits, batch[1])
        self.log_dict(
            {"val_loss": functional.cross_entropy(logits, batch[1]), "val_f1": self.val_f1}
        )

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self.test_f1(self(batch[0]), batch[1])
        self.log("test_f1", self.test_f1)

    def configure_optimizers(self) -> dict[str, Any]:
        optimizer = torch.optim.AdamW(self.parameters(), lr=self.hparams.lr)
        steps = self.trainer.estimated_stepping_batches
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, self.hparams.lr, steps)
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "interval": "step"},
        }
