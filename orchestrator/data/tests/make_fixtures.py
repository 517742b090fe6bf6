"""Write fixtures/: files as pandas, PyArrow, NumPy, safetensors, datasets and Pillow save them,
and in expected.json what scikit-learn, pandas and Pillow make of them."""

import json
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image, ImageOps
from safetensors.torch import save_file
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import StandardScaler

OUT = Path(__file__).with_name("fixtures")
rng = np.random.default_rng(0)
expected = {}


def flat(values):
    return [round(float(value), 7) for value in np.asarray(values).ravel()]


def planes(image):
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


# One table in every format. Quarters are exact in every float type.
x = rng.integers(-40, 40, (12, 3)) / 4
y = np.array([10, 2, 1] * 4)
names = np.array([f"é{row}" for row in range(12)])
table = pd.DataFrame({"name": names, "c": x[:, 0], "a": x[:, 1], "b": x[:, 2], "y": y})
expected["x"] = flat(x)
table.to_csv(OUT / "table.csv", index=False)
table.to_csv(OUT / "indexed.csv.gz", compression={"method": "gzip", "mtime": 0})
table.to_csv(OUT / "table.tsv", sep="\t", index=False)
table.to_csv(OUT / "german.csv", sep=";", decimal=",", encoding="cp1252", index=False)
table.to_json(OUT / "table.jsonl", orient="records", lines=True)
arrow = pa.Table.from_pandas(table).replace_schema_metadata()
for codec in ("snappy", "gzip", "brotli", "lz4", "zstd"):
    pq.write_table(arrow, OUT / f"{codec}.parquet", compression=codec, store_schema=False)
table.astype({"y": "category", "a": "float32"}).set_axis([5, 3] * 6).to_parquet(
    OUT / "indexed.parquet", row_group_size=5
)
pq.write_table(pa.table({"name": names, "x": list(x), "y": y}), OUT / "lists.parquet")
times = pd.DataFrame({"x": [1.0, None], "y": [0, 1]})
times["when"] = pd.to_datetime(["2024-01-02", "2024-01-03"]).astype("datetime64[ns]")
times.to_parquet(OUT / "times.parquet")
nulls = {"x": [None, [], [1, 2]], "s": [None, {"a": None}, {"a": [3]}], "y": [0, 1, 1]}
pq.write_table(pa.table(nulls), OUT / "nulls.parquet")
event = pa.struct([("when", pa.timestamp("ns")), ("size", pa.int64())])
nested = {
    "uuid": pa.array([b"\xff" * 16, b"\xfe" * 16], pa.uuid()),
    "bytes": [b"\0\t", b"\0\n"],
    "text": [b"p", b"q"],
    "event": pa.array([(1, 5)] * 2, event),
    "events": pa.array([[(1, 5)]] * 2, pa.list_(event)),
    "times": pa.array([[1]] * 2, pa.list_(pa.timestamp("ns"))),
    "y": [0, 1],
}
pq.write_table(pa.table(nested), OUT / "nested.parquet", store_schema=False)
# 750 million rows of zeros.
zeros = pa.table({name: np.zeros(50_000_000, "i1") for name in "xy"})
options = {"compression": "zstd", "max_rows_per_page": 50_000_000, "write_statistics": False}
with pq.ParquetWriter(OUT / "vast.parquet", zeros.schema, **options) as writer:
    for _ in range(15):
        writer.write_table(zeros, row_group_size=len(zeros))
np.savez(OUT / "table.npz", x=x, y=y, name=names)
np.savez_compressed(OUT / "compressed.npz", x=x.astype("f4"), y=y.astype("f8"), name=names)
np.savez(OUT / "columns.npz", name=names, c=x[:, 0], a=x[:, 1], b=x[:, 2], y=y)
np.save(OUT / "x.npy", x.astype("f4"))
np.save(OUT / "x_fortran.npy", np.asfortranarray(x))
np.save(OUT / "x_big_half.npy", x.astype(">f2"))
np.save(OUT / "y.npy", y)
np.save(OUT / "y_text.npy", y.astype("U2"))
np.save(OUT / "objects.npy", np.array([{}, {}]))
np.save(OUT / "structured.npy", np.zeros(2, dtype=[("a", "f4")]))
np.save(OUT / "nan.npy", np.array([[1, 2], [3, np.nan], [5, 8]], dtype="f4"))
save_file({"x": torch.tensor(x).bfloat16(), "y": torch.tensor(y)}, OUT / "table.safetensors")

# Filling, scaling and one-hot columns, learnt from the first eight rows.
holes = pd.DataFrame({"a": x[:, 0] + 1e4, "b": x[:, 1], "same": 3.0, "y": x[:, 2]})
holes["colour"] = ["red", "blue", "green", "red"] * 3
holes.loc[[1, 9], "b"] = np.nan
holes[:8].to_csv(OUT / "holes_train.csv", index=False)
holes[8:].iloc[:, ::-1].to_csv(OUT / "holes_test.csv", index=False, na_rep="NA")
numbers = holes[["a", "b", "same"]]
filled = SimpleImputer().fit(numbers[:8]).transform(numbers)
scaled = StandardScaler().fit(filled[:8]).transform(filled)
expected["holes"] = flat(np.hstack([scaled, pd.get_dummies(holes["colour"])]))
filled = SimpleImputer(strategy="median").fit(numbers[:8]).transform(numbers)
expected["holes_median"] = flat(StandardScaler().fit(filled[:8]).transform(filled))
scaler = StandardScaler().fit(holes[["y"]][:8])
expected["holes_target"] = flat(scaler.transform(holes[["y"]]))
expected["holes_target_scale"] = flat([scaler.mean_, scaler.scale_])

# Images.
pixels = rng.integers(0, 256, (4, 6, 8, 3), dtype="u1")
images = [Image.fromarray(image) for image in pixels]
for image, name in zip(images, ["cat/a", "cat/b", "dog/c", "dog/d"], strict=True):
    (OUT / "images" / name).parent.mkdir(parents=True, exist_ok=True)
    image.save(OUT / "images" / f"{name}.png")
for extension in ("bmp", "gif", "ppm", "tiff", "webp"):
    images[0].save(OUT / f"other.{extension}", lossless=True)
np.save(OUT / "images_last.npy", pixels)
np.save(OUT / "masks.npy", np.where(pixels[..., 0] > 200, -100, pixels[..., 0] // 101).astype("i1"))
chw = pixels.transpose(0, 3, 1, 2)
expected["pixels"] = chw.ravel().tolist()
expected["resized"] = flat([planes(i.resize((4, 3), Image.Resampling.BILINEAR)) for i in images])
expected["grey"] = flat([planes(image.convert("L")) for image in images])
channels = (chw / 255).transpose(1, 0, 2, 3).reshape(3, -1)
expected["channel_scale"] = flat([channels.mean(1), channels.std(1)])
ramp = np.add.outer(np.arange(16) * 8, np.arange(24) * 4)
exif = Image.Exif()
exif[0x0112] = 6
photo = Image.fromarray(np.dstack([ramp, 255 - ramp, ramp // 2]).astype("u1"))
photo.save(OUT / "turned.jpg", exif=exif, quality=95, subsampling=0)
expected["turned"] = (
    planes(ImageOps.exif_transpose(Image.open(OUT / "turned.jpg"))).ravel().tolist()
)
Image.fromarray(np.array([[0, 257], [32768, 65535]], dtype="u2")).save(OUT / "deep.png")

# Images inside Parquet, as the Hub has them, and a table whose labels are text.
cells = [{"bytes": it.read_bytes(), "path": it.name} for it in sorted(OUT.glob("images/*/*.png"))]
features = {"image": datasets.Image(), "label": datasets.ClassLabel(names=["dog", "cat", "eel"])}
hub = datasets.Dataset.from_dict(
    {"image": cells, "label": [1, 1, 0, 0]}, datasets.Features(features)
)
hub.to_parquet(OUT / "hub.parquet")
pq.write_table(pa.table({"a": [1.0], "y": ["ten"]}), OUT / "worded.parquet")

lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in expected.items())
(OUT / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
