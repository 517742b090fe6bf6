"""LightningModules, as users write them."""

import lightning
import parts
import torch
import torchmetrics.classification as metrics
from faults import strike
from torch.nn import functional
from torchmetrics import MetricCollection


class Busy(lightning.LightningModule):
    """It keeps outputs, metrics, a count and a frozen layer, and has two schedulers."""

    def __init__(self):
        super().__init__()
        self.net, self.losses, self.epochs = parts.Net(), [], 0
        self.train_f1 = metrics.MulticlassF1Score(3)
        both = {"auroc": metrics.MulticlassAUROC(3), "recall": metrics.MulticlassRecall(3)}
        self.scores = MetricCollection(both)

    def on_train_epoch_start(self):
        if self.current_epoch in (0, 2):
            self.net.first.requires_grad_(self.current_epoch == 2)

    def training_step(self, batch):
        logits = self.net(batch[0])
        losses = functional.cross_entropy(logits, batch[1], reduction="none")
        self.losses.append(losses.detach())
        self.train_f1(logits, batch[1])
        self.log("f1", self.train_f1, on_step=False, on_epoch=True)
        strike("step", self.global_step + 1)
        return {"loss": losses.mean() * (1 + self.epochs)}

    def on_train_epoch_end(self):
        self.epochs += 1
        self.log("median", torch.cat(self.losses).median())
        self.losses.clear()

    def on_validation_epoch_start(self):
        self.guesses = []

    def validation_step(self, batch, index):
        logits = self.net(batch[0])
        self.scores.update(logits, batch[1])
        self.guesses.append(logits[:, 0])
        self.log("val_loss", functional.cross_entropy(logits, batch[1]))

    def on_validation_epoch_end(self):
        self.log_dict(self.scores.compute())
        self.scores.reset()
        self.log("first_to_last", torch.cat(self.guesses)[0] - torch.cat(self.guesses)[-1])

    def configure_optimizers(self):
        groups = [
            {"params": self.net.first.parameters(), "lr": 0.3},
            {"params": self.net.last.parameters()},
        ]
        optimizer = torch.optim.SGD(groups, lr=0.1, momentum=0.5)
        steps = torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3], 0.8)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", 0.5, 0, threshold=9)
        return [optimizer], [steps, {"scheduler": plateau, "monitor": "val_loss"}]


class Manual(Busy):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False


class Hooked(Busy):
    def on_after_backward(self):
        pass

    def optimizer_step(self, *arguments):
        pass
