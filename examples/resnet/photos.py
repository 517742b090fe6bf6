"""A folder for each class, read with torchvision."""

import torch
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def photos(folder: str, augment: bool = False, size: int = 224) -> ImageFolder:
    if augment:
        framing = [v2.RandomResizedCrop(size, scale=(0.5, 1)), v2.RandomHorizontalFlip()]
    else:
        framing = [v2.Resize(size * 8 // 7), v2.CenterCrop(size)]
    scaling = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(**IMAGENET)]
    return ImageFolder(folder, v2.Compose([*framing, *scaling]))
