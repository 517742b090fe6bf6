"""Writes `net.pt`: a pretrained ResNet-18 with a new head for the classes in a folder of images."""

import argparse
from pathlib import Path

import timm
import torch
from torch import nn


class Classifier(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.backbone = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0)
        self.head = nn.Linear(self.backbone.num_features, classes)
        # Images arrive from 0 to 1, and the backbone expects ImageNet's normalisation.
        for name in ("mean", "std"):
            values = torch.tensor(self.backbone.pretrained_cfg[name])
            self.register_buffer(name, values.view(3, 1, 1))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.backbone((images - self.mean) / self.std))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the training images, in a folder per class")
    entries = parser.parse_args().folder.iterdir()
    classes = [each for each in entries if each.is_dir() and not each.name.startswith((".", "__"))]
    if len(classes) < 2:
        parser.error("the folder must hold a folder for each class, and two at least")
    torch.manual_seed(0)
    torch.jit.script(Classifier(len(classes))).save("net.pt")
