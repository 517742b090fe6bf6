"""LightningModules, as users write them."""

import lightning
import parts
import torch
import torchmetrics.classification as metrics
from faults import strike
from torch.nn import functional
from torchmetrics import MaxMetric, MetricCollection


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


class Meddling(lightning.LightningModule):
    """Its hooks change the weights and the rate, and read what earlier epochs left."""

    def __init__(self):
        super().__init__()
        self.bank, self.best = torch.zeros(300), MaxMetric()

    def setup(self, stage):
        self.net = parts.Net()

    def on_train_start(self):
        self.net.last.weight.data.mul_(0.5)

    def on_train_epoch_start(self):
        self.optimizers().param_groups[0]["lr"] *= 0.7
        if self.current_epoch == 0:
            self.net.last.bias.data.zero_()

    def training_step(self, batch):
        self.bank += 1
        strike("step", self.global_step + 1)
        return functional.cross_entropy(self.net(batch[0]), batch[1]) * self.bank[0] / 9

    def validation_step(self, batch):
        self.example = batch
        self.log("val_loss", functional.cross_entropy(self.net(batch[0]), batch[1]))

    def on_validation_epoch_end(self):
        points, _ = self.example
        self.best(10.0 - self.current_epoch)
        self.log("best", self.best.compute())
        self.log(
            "sum", self.trainer.callback_metrics.get("sum", torch.tensor(0.0)) + points.shape[1]
        )

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


class Collecting(lightning.LightningModule):
    """What it keeps differs between the shards, and its loss depends on that."""

    def __init__(self):
        super().__init__()
        self.net, self.firsts, self.level = parts.Net(), [], 0.0

    def training_step(self, batch):
        self.firsts.append(batch[0][0, 0].item())
        self.level = 0.9 * self.level + batch[0].mean().item()
        strike("step", self.global_step + 1)
        return functional.cross_entropy(self.net(batch[0] + self.level), batch[1])

    def on_validation_epoch_start(self):
        self.guesses = []

    def validation_step(self, batch):
        self.guesses.append(self.net(batch[0]))
        self.log("val_loss", functional.cross_entropy(self.guesses[-1], batch[1]))

    def on_train_epoch_end(self):
        self.log("order", sum(place * value for place, value in enumerate(self.firsts)))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


class Tallying(Busy):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(()))

    def validation_step(self, batch):
        self.seen += len(batch[0])


class Manual(Busy):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False


class Hooked(Busy):
    def on_after_backward(self):
        pass

    def optimizer_step(self, *arguments):
        pass
