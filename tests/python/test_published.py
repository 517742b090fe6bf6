"""Data as it is published, against what torchvision, datasets and Pillow make of it."""

import io
import json
import tarfile

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from harness import assert_says, part
from PIL import Image, ImageOps
from safetensors.torch import load_file
from torchvision.transforms import v2

ECHO = part("Echo", file="published.py")
POOL = part("Pool", file="published.py")
RECIPE = {"resize": 37, "crop": 32, "normalize": "imagenet"}
SIZES = [(60, 45), (41, 77), (50, 50), (90, 38), (23, 31), (64, 51)]


def photo(size, seed=0):
    noise = np.random.default_rng(seed).integers(0, 256, (size[1] // 4, size[0] // 4, 3), "u1")
    return Image.fromarray(noise).resize(size, Image.Resampling.BICUBIC)


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def write_tar(path, members):
    with tarfile.open(path, "w") as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))


def predicted(lab, split="train", run="run"):
    lab.command("predict", run, f"--split={split}", "--output=out.safetensors")
    return load_file(lab.folder / "out.safetensors")


def seen(lab, run="run"):
    """Each training batch's ids and fields, as `Keeper` saved them."""
    return [torch.load(file) for file in sorted((lab.folder / run).glob("batch-*.pt"))]


# Each resizer rounds after each of its two passes, and so may be a level off, either way.
@pytest.mark.parametrize("format, levels", [("PNG", 2.01), ("JPEG", 4.01)])
def test_the_imagenet_recipe_agrees_with_torchvision(lab, format, levels):
    files = [encoded(photo(size, seed), format, quality=90) for seed, size in enumerate(SIZES)]
    members = {f"{row}.jpg": it for row, it in enumerate(files)}
    write_tar(lab.folder / "a.tar", members | {f"{row}.cls": b"%d" % (row % 3) for row in range(6)})
    train = {"path": "*.tar", "image": "jpg", "target": "cls", "random_crop": True, **RECIPE}
    lab.run(name="run", model=ECHO, data={"train": train}, losses={"cross_entropy": {}})
    mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    steps = [v2.Resize(37), v2.CenterCrop(32), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    recipe = v2.Compose([*steps, v2.Normalize(mean, std)])
    theirs = torch.stack([recipe(Image.open(io.BytesIO(it))) for it in files])
    difference = (predicted(lab)["seen"] - theirs).abs() * torch.tensor(std)[:, None, None] * 255
    assert difference.max() <= levels and difference.mean() < (1 / 4 if format == "PNG" else 1)


def test_random_crops_are_distributed_as_torchvisions_and_masks_follow_them(lab):
    """Red is each pixel's column and green its row, so a crop shows where it was taken."""
    columns, rows = np.meshgrid(np.arange(200, dtype="u1"), np.arange(120, dtype="u1"))
    Image.fromarray(np.dstack([columns, rows, rows])).save(lab.folder / "photo.png")
    mask = Image.fromarray((columns >= 100).astype("u1") + (rows >= 60), "P")
    mask.putpalette([0, 0, 0, 200, 0, 0, 0, 200, 0])
    mask.save(lab.folder / "mask.png")
    (lab.folder / "t.csv").write_text("photo,mask\n" + "photo.png,mask.png\n" * 600)
    train = {"path": "t.csv", "image": "photo", "mask": "mask", "flip": True, "crop": 24}
    lab.run(
        name="run",
        model=part("Segmenter", file="published.py"),
        data={"train": {**train, "random_crop": {"scale": [0.1, 0.9]}, "resize": 30}},
        training={"epochs": 1, "batch_size": 600},
        handlers={"keeper": part("Keeper", file="published.py")},
    )
    [(_, fields)] = seen(lab)
    x, y = fields["input"][:, 0] * 255, fields["input"][:, 1] * 255
    is_clear = ((x - 99.5).abs() > 1.5) & ((y - 59.5).abs() > 1.5)
    assert (fields["target"] == (x > 99.5).long() + (y > 59.5))[is_clear].all()

    across, down = x[:, 0, -1] - x[:, 0, 0], y[:, -1, 0] - y[:, 0, 0]
    assert 240 < (across < 0).sum() < 360
    ours = [y.mean((1, 2)), x.mean((1, 2)), down * 24 / 23, across.abs() * 24 / 23]
    torch.manual_seed(0)
    draw = v2.RandomResizedCrop.get_params
    drawn = [draw(torch.zeros(1, 120, 200), [0.1, 0.9], [3 / 4, 4 / 3]) for _ in range(4000)]
    top, left, height, width = torch.tensor(drawn).float().T
    theirs = [top + (height - 1) / 2, left + (width - 1) / 2, height, width]
    for own, other in zip(ours, theirs, strict=True):
        assert abs(own.mean() - other.mean()) < 4 * other.std() / 600**0.5
        assert abs(own.std() / other.std() - 1) < 0.15

    centre = v2.CenterCrop(24)(mask.resize((50, 30), Image.Resampling.NEAREST))
    assert (predicted(lab)["target"][0] == torch.tensor(np.array(centre))).all()


LAYOUTS = {
    "snappy": {},
    "plain": {"compression": "none", "use_dictionary": False},
    "version_2": {"data_page_version": "2.0", "use_dictionary": False, "write_batch_size": 3},
    "zstd": {"compression": "zstd", "write_batch_size": 4, "data_page_size": 1},
    "delta": {"use_dictionary": False, "column_encoding": {"image.bytes": "DELTA_BYTE_ARRAY"}},
}


def test_images_come_out_of_parquet_however_it_is_written(lab):
    """Bitmaps, which compress and are longer than Snappy's frames, and one of each part is null."""
    photos = [photo((170, 150), seed) for seed in range(11)]
    images = [{"bytes": encoded(it, "BMP"), "path": None} for it in photos]
    table = pa.table({"label": [0, 1, 2] * 4, "image": [*images[:5], None, *images[5:]]})
    for name, options in LAYOUTS.items():
        pq.write_table(table, lab.folder / f"{name}.parquet", row_group_size=9, **options)
    train = {"path": "*.parquet", "image": "image", "target": "label"}
    lab.refused("delta.parquet, row 5", "`image`", model=ECHO, data={"train": train})
    skipping = {"train": {**train, "on_bad_sample": "skip"}}
    run = lab.run(name="run", model=ECHO, data=skipping, training={"epochs": 1})
    assert run.metrics["train"]["bad_samples"] == len(LAYOUTS)
    theirs = torch.stack([v2.functional.pil_to_tensor(it) for it in photos])
    assert ((predicted(lab)["seen"] * 255).round() == theirs.repeat(len(LAYOUTS), 1, 1, 1)).all()


def test_a_set_from_the_hub_has_its_class_names_and_its_masks(lab):
    photos, masks = (
        [photo((8, 8), it) for it in range(4)],
        [Image.fromarray(np.eye(8, dtype="u1"))] * 3,
    )
    mirrored = Image.Exif()
    mirrored[274] = 2
    masks = [*map(encoded, masks), encoded(ImageOps.mirror(masks[0]), exif=mirrored)]
    columns = {"image": photos, "mask": masks, "label": [2, 0, 1, 2]}
    names = datasets.ClassLabel(names=["crane", "twin", "shark"])
    features = {"image": datasets.Image(), "mask": datasets.Image(), "label": names}
    datasets.Dataset.from_dict(columns, datasets.Features(features)).to_parquet(
        lab.folder / "a.parquet"
    )
    # Earlier versions of datasets let a name repeat.
    table = pq.read_table(lab.folder / "a.parquet")
    metadata = {key: it.replace(b"twin", b"crane") for key, it in table.schema.metadata.items()}
    pq.write_table(table.replace_schema_metadata(metadata), lab.folder / "a.parquet")
    train = {"path": "a.parquet", "image": "image"}
    lab.run(name="run", model=POOL, data={"train": {**train, "target": "label"}})
    lab.command("predict", "run", "--split=train", "--output=out.jsonl")
    rows = map(json.loads, (lab.folder / "out.jsonl").read_text().splitlines())
    assert [it["target"] for it in rows] == ["shark", "crane (0)", "crane (1)", "shark"]
    unlabelled = datasets.Dataset.from_dict(
        {**columns, "label": [-1] * 4}, datasets.Features(features)
    )
    unlabelled.to_parquet(lab.folder / "b.parquet")
    refused = lab.command(
        "evaluate", "run", "--set=data.test={path='b.parquet', image='image'}", code=2
    )
    assert_says(refused.failure["message"], "no label in any row", "predict --data")
    segmenter = part("Segmenter", file="published.py")
    lab.run(name="masks", model=segmenter, data={"train": {**train, "mask": "mask"}})
    assert (predicted(lab, run="masks")["target"] == torch.eye(8)).all()


def test_a_set_shuffled_by_blocks_counts_each_sample_once_across_a_crash(lab):
    images = [encoded(Image.new("RGB", (2, 2), (row % 256, row // 256, 0))) for row in range(900)]
    table = pa.table({"image": images, "label": [row // 300 for row in range(900)]})
    pq.write_table(table, lab.folder / "a.parquet", row_group_size=3, compression="zstd")
    tables = {
        "model": POOL,
        "data": {"train": {"path": "a.parquet", "image": "image", "target": "label"}},
        "training": {"epochs": 1, "batch_size": 100, "shuffle": True},
        "handlers": {"keeper": part("Keeper", file="published.py")},
    }
    lab.run(name="whole", **tables)
    order = [int(id) for ids, _ in seen(lab, "whole") for id in ids]
    assert sorted(order) == list(range(900))
    # Three windows of 100 blocks.
    assert [len({row // 3 for row in order[at : at + 300]}) for at in (0, 300, 600)] == [100] * 3
    for ids, fields in seen(lab, "whole"):
        red, green, _ = (fields["input"][:, :, 0, 0] * 255).round().T
        assert (red + 256 * green).tolist() == list(map(int, ids))
    lab.run(2, name="run", code=1, fault="5", **tables)
    lab.command("resume", "run", "--processes=1")
    assert [int(id) for ids, _ in seen(lab) for id in ids] == order


def test_a_skipped_sample_has_no_weight_and_is_counted_and_named(lab):
    for folder, bad in [("good", []), ("bad", [0, 1, 6])]:
        for row in range(9):
            file = lab.folder / folder / "abc"[row // 3] / f"{row}.png"
            file.parent.mkdir(parents=True, exist_ok=True)
            if row in bad or row not in [0, 1, 6]:
                file.write_bytes(encoded(photo((8, 8), row))[: 40 if row in bad else None])
    tables = {"model": POOL, "training": {"batch_size": 9}}
    lab.refused("0.png", **tables, data={"train": {"path": "bad"}})
    good = lab.run(**tables, data={"train": {"path": "good"}})
    data = {"on_bad_sample": "skip", "train": {"path": "bad"}, "valid": {"path": "bad"}}
    # The first of five processes has nothing but bad samples.
    run = lab.run(5, name="run", **tables, data=data)
    torch.testing.assert_close(run.weights(), good.weights())
    assert [run.metrics[it]["bad_samples"] for it in ["train", "valid"]] == [3, 3]
    assert_says(run.stderr, "skipped a sample of data.train", "a/0.png", "c/6.png")
    assert lab.command("predict", "run", "--split=valid", "--output=o.csv").json["rows"] == 6
    # Here whole steps are.
    alone = lab.run(model=POOL, training={"batch_size": 1}, data=data)
    assert alone.series("train", "step", "bad_samples")[:3] == [1, 1, 0]


def test_a_csv_of_sentences_needs_only_a_tokenizer(lab):
    lines = ["=good film,yes", "a bad and long film,no", "good,yes", '"bad, bad",no'] * 4
    (lab.folder / "t.csv").write_text("sentence,liked\n" + "\n".join(lines))
    (lab.folder / "new.csv").write_text("sentence\n=good\nbad\n")
    train = {
        "path": "t.csv",
        "text": "sentence",
        "collate": part("tokenize", "published.py")["python"],
    }
    data = {
        "target": "liked",
        "train": train,
        "valid": {"fraction": 0.25},
        "test": {"path": "t.csv"},
    }
    run = lab.run(
        2,
        name="run",
        model=part("Bag", "published.py"),
        data=data,
        training={"epochs": 20},
        metrics={"accuracy": {}},
    )
    assert run.metrics["test"]["accuracy"] == 1
    lab.command("predict", "run", "--data=new.csv", "--output=out.jsonl")
    rows = map(json.loads, (lab.folder / "out.jsonl").read_text().splitlines())
    assert [(it["sentence"], it["prediction"]) for it in rows] == [("=good", "yes"), ("bad", "no")]


def test_files_and_python_serve_one_experiment_either_way_round(lab):
    from parts import Points

    def write(name, dataset):
        rows = [
            ",".join(map(str, [*x.tolist(), int(y)]))
            for x, y in map(dataset.__getitem__, range(len(dataset)))
        ]
        (lab.folder / name).write_text("a,b,c,d,y\n" + "\n".join(rows))

    write("train.csv", Points(count=19))
    write("valid.csv", Points(count=7, first=100))
    train, valid = part("Points", count=19), part("Points", count=7, first=100)
    expected = lab.run(data={"train": train, "valid": valid})
    for name, mixed in [
        ("a", (train, {"path": "valid.csv"})),
        ("b", ({"path": "train.csv"}, valid)),
    ]:
        run = lab.run(name=name, data={"target": "y", "train": mixed[0], "valid": mixed[1]})
        assert run.metrics["valid"]["loss"] == pytest.approx(expected.metrics["valid"]["loss"])
        again = lab.command("evaluate", name, "--split=valid")
        assert again.metrics["valid"]["loss"] == pytest.approx(run.metrics["valid"]["loss"])
