"""Images a second with the ImageNet recipe, beside torchvision, webdataset and datasets on their
own formats; and how time and private memory grow with the number of images.

Each side trains the same linear model, with a loader for each core. Needs 6 GB in the temporary
folder.
"""

import io
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import webdataset
from common import interleaved, measure, new_parser, print_header, print_row, private_memory, spread
from PIL import Image

CLASSES, BATCH, EPOCHS = 10, 64, 3
# ImageNet's most common size, and about its mean length of 110 kB.
SIZE, QUALITY, DIFFERENT = (500, 375), 93, 100
PER_PART = 500
CORES = len(os.sched_getaffinity(0))
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
SPLITS = {
    "folder": 'path = "folder"',
    "tar": 'path = "*.tar", image = "jpg", target = "cls"',
    "parquet": 'path = "*.parquet", image = "image", target = "label"',
}
EXPERIMENT = f"""
model = {{ type = "mlp", hidden = [] }}
training.batch_size = {BATCH}
optimizers.sgd.lr = 1e-5
checkpoint.every = "never"
launch = {{ threads = 1, loaders = {CORES} }}

[data]
resize = 256
crop = 224
random_crop = true
flip = true
normalize = "imagenet"
"""


def photo(seed: int) -> bytes:
    """Noise at every scale, which compresses as a photo does."""
    random, pixels = np.random.default_rng(seed), np.zeros((SIZE[1], SIZE[0], 3))
    for coarseness, strength in [(64, 0.8), (16, 0.4), (4, 0.25), (1, 0.2)]:
        noise = random.integers(0, 256, (SIZE[1] // coarseness, SIZE[0] // coarseness, 3), "u1")
        scaled = Image.fromarray(noise).resize(SIZE, Image.Resampling.BICUBIC)
        pixels += strength * (np.asarray(scaled) - 128.0)
    file = io.BytesIO()
    Image.fromarray((pixels + 128).clip(0, 255).astype("u1")).save(file, "JPEG", quality=QUALITY)
    return file.getvalue()


def write_set(folder: Path, count: int, photos: list[bytes]) -> None:
    """The Parquet files are as most on the Hub: compressed with Snappy, in groups of 100 rows."""
    for label in range(CLASSES):
        (folder / "folder" / str(label)).mkdir(parents=True)
    for first in range(0, count, PER_PART):
        rows = range(first, min(first + PER_PART, count))
        # Bytes after a JPEG's end make each one different, so that Parquet can't store it once.
        images = [photos[row % len(photos)] + b"%d" % row for row in rows]
        with webdataset.TarWriter(str(folder / f"{first:07}.tar")) as tar:
            for row, image in zip(rows, images, strict=True):
                (folder / "folder" / str(row % CLASSES) / f"{row}.jpg").write_bytes(image)
                tar.write({"__key__": f"{row:07}", "jpg": image, "cls": row % CLASSES})
        table = {
            "image": [{"bytes": image, "path": "photo.jpg"} for image in images],
            "label": [row % CLASSES for row in rows],
        }
        pq.write_table(pa.table(table), folder / f"{first:07}.parquet", row_group_size=100)
    for name, split in SPLITS.items():
        (folder / f"{name}.toml").write_text(f"{EXPERIMENT}train = {{ {split} }}\n")


def peer_loader(folder: Path, layout: str, decoder: str) -> Any:
    import datasets
    import torch
    import torchvision
    from torchvision.transforms import v2

    steps = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.ToImage()]
    recipe = v2.Compose([*steps, v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)])

    def transform(data: bytes) -> Any:
        if decoder == "Pillow":
            return recipe(Image.open(io.BytesIO(data)).convert("RGB"))
        encoded = torch.frombuffer(bytearray(data), dtype=torch.uint8)
        return recipe(torchvision.io.decode_image(encoded, "RGB"))

    options: dict[str, Any] = {"num_workers": CORES, "persistent_workers": True}
    if layout == "tar":
        files = sorted(map(str, folder.glob("*.tar")))
        samples = webdataset.WebDataset(files, shardshuffle=100).shuffle(1000)
        samples = samples.to_tuple("jpg", "cls").map_tuple(transform, int)
        return torch.utils.data.DataLoader(samples, BATCH, **options)
    if layout == "folder":
        samples = torchvision.datasets.ImageFolder(
            folder / "folder", transform, loader=lambda path: Path(path).read_bytes()
        )
        return torch.utils.data.DataLoader(samples, BATCH, shuffle=True, **options)
    samples = datasets.Dataset.from_parquet(
        str(folder / "*.parquet"), cache_dir=str(folder / "hub")
    )
    samples.set_transform(
        lambda rows: {"x": [transform(it["bytes"]) for it in rows["image"]], "y": rows["label"]}
    )
    return torch.utils.data.DataLoader(samples, BATCH, shuffle=True, **options)


def peer(folder: Path, layout: str, decoder: str) -> None:
    """Prints the seconds of an epoch after the first."""
    import torch

    torch.set_num_threads(1)
    loader, model = peer_loader(folder, layout, decoder), torch.nn.Linear(3 * 224 * 224, CLASSES)
    optimizer, ends = torch.optim.SGD(model.parameters(), lr=1e-5), []
    for _ in range(EPOCHS):
        for batch in loader:
            images, labels = batch.values() if isinstance(batch, dict) else batch
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images.flatten(1)), labels).backward()
            optimizer.step()
        ends.append(time.perf_counter())
    print(json.dumps({"seconds": (ends[-1] - ends[0]) / (EPOCHS - 1)}))


def peer_epoch(folder: Path, layout: str, decoder: str, _round: int) -> float:
    command: list[str | Path] = [sys.executable, __file__, "--peer", folder, layout, decoder]
    return float(measure(command).result["seconds"])


def run(binary: Path, folder: Path, layout: str, epochs: int) -> list[str | Path]:
    where = ["--run-dir", Path(tempfile.mkdtemp(dir=folder)) / "run"]
    return [binary, "run", folder / f"{layout}.toml", f"--set=training.epochs={epochs}", *where]  # type: ignore[list-item]


def own_epoch(binary: Path, folder: Path, layout: str, _round: int) -> float:
    log = Path(measure(run(binary, folder, layout, EPOCHS)).result["run_dir"], "metrics.jsonl")
    records = map(json.loads, log.read_text().splitlines())
    ends = [record["time"] for record in records if record["scope"] == "epoch"]
    return float(ends[-1] - ends[0]) / (EPOCHS - 1)


def speed(binary: Path, folder: Path, count: int, repeats: int) -> None:
    peers = {"folder": "ImageFolder", "tar": "webdataset", "parquet": "datasets"}
    print_header(
        "images a second", "orchestrator", "peer", "with Pillow", "with torchvision.io", "ratio"
    )
    for layout, name in peers.items():
        works: dict[str, Callable[[int], float]] = {
            "own": partial(own_epoch, binary, folder, layout)
        }
        works |= {
            it: partial(peer_epoch, folder, layout, it) for it in ["Pillow", "torchvision.io"]
        }
        rates = [[count / it for it in each] for each in interleaved(works, repeats).values()]
        own, *others = map(statistics.median, rates)
        cells = [spread(each, "") for each in rates]
        print_row([layout, cells[0], name, *cells[1:], f"{own / max(others):.2f}"])


def growth(binary: Path, small: Path, large: Path) -> None:
    print_header("at ten times the images", "an epoch", "private memory", "a second start")
    for layout in SPLITS:
        figures = []
        for folder in [small, large]:
            epoch = measure(run(binary, folder, layout, 1), private_memory, interval=0.05)
            check: list[str | Path] = [binary, "check", folder / f"{layout}.toml"]
            start = min(measure(check).seconds for _ in range(3))
            figures.append((epoch.seconds - start, max(epoch.memory), start))
        pairs = zip(*figures, ["s", "MB", "s"], strict=True)
        print_row([layout, *(f"{b / a:.2f} ({a:.3g} to {b:.3g} {unit})" for a, b, unit in pairs)])


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--images", type=int, default=1_500)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["speed", "growth"])
    parser.add_argument("--peer", nargs=3, help="run one peer: FOLDER LAYOUT DECODER")
    arguments = parser.parse_args()
    if arguments.peer:
        return peer(Path(arguments.peer[0]), *arguments.peer[1:])
    binary, photos = arguments.binaries / "orchestrator", [photo(it) for it in range(DIFFERENT)]
    kilobytes = statistics.mean(map(len, photos)) / 1000
    print(f"JPEG, {SIZE[0]}×{SIZE[1]}, {kilobytes:.0f} kB, {CORES} cores")
    with tempfile.TemporaryDirectory() as temporary:
        small, large = Path(temporary, "small"), Path(temporary, "large")
        os.environ["ORCHESTRATOR_DATA_CACHE"] = f"{temporary}/cache"
        write_set(small, arguments.images, photos)
        if arguments.only != "growth":
            speed(binary, small, arguments.images, arguments.repeats)
        if arguments.only != "speed":
            write_set(large, 10 * arguments.images, photos)
            growth(binary, small, large)


if __name__ == "__main__":
    main()
