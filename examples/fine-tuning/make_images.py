"""Writes a few Fashion-MNIST pictures to `images/`, for trying the example without photos."""

import gzip
from pathlib import Path

from PIL import Image

SOURCE = Path("/usr/share/datasets/fashion-mnist")
CLASSES = {1: "trouser", 2: "pullover", 5: "sandal", 8: "bag"}
SIDE = 28


def write(split: str, prefix: str, per_class: int) -> None:
    labels = gzip.decompress((SOURCE / f"{prefix}-labels-idx1-ubyte.gz").read_bytes())[8:]
    pixels = gzip.decompress((SOURCE / f"{prefix}-images-idx3-ubyte.gz").read_bytes())[16:]
    for label, name in CLASSES.items():
        folder = Path("images", split, name)
        folder.mkdir(parents=True, exist_ok=True)
        for row in [row for row, each in enumerate(labels) if each == label][:per_class]:
            picture = pixels[row * SIDE**2 : (row + 1) * SIDE**2]
            Image.frombytes("L", (SIDE, SIDE), picture).save(folder / f"{row}.png")


write("train", "train", 40)
write("test", "t10k", 20)
