"""An exported `model.py` gives what `predict` gives, in a Python that lacks orchestrator."""

import csv
import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from harness import HERE, assert_says, part
from PIL import Image
from safetensors.torch import load_file

import orchestrator

MLP = {"type": "mlp", "hidden": [5]}
CONVNET = {"type": "convnet", "channels": [3], "hidden": [], "batch_norm": True}
QUICK = {"training": {"epochs": 1}, "optimizers": {"sgd": {"lr": 0.01}}}

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


def exported(lab, *lists, absent=("numpy", "torchvision"), folder="out"):
    """For each list of items, the outputs or the error's text."""
    process = subprocess.run(
        [sys.executable, HERE / "exported.py", lab.folder / folder, *absent],
        input=pickle.dumps(lists),
        capture_output=True,
        cwd="/",
    )
    assert process.returncode == 0, process.stderr.decode()
    return pickle.loads(process.stdout)


def predicted(lab, *arguments):
    lab.command("predict", "run", "--output=p.jsonl", *arguments)
    return [json.loads(line) for line in (lab.folder / "p.jsonl").read_text().splitlines()]


def train_and_export(lab, **tables):
    lab.run(name="run", **{**QUICK, **tables})
    return lab.command("export", "run", "--output=out")


def assert_same(ours, rows, tolerance=1e-5):
    assert not isinstance(ours, str), ours
    theirs = torch.tensor([it["output"] for it in rows])
    torch.testing.assert_close(torch.tensor(ours), theirs, rtol=tolerance, atol=tolerance)


def write_rows(path, rows):
    path.write_text("".join(json.dumps(it) + "\n" for it in rows))


def test_a_messy_table_with_categories_and_scaled_targets(lab):
    lines = [
        f"r{n};{n * 1.5:.2f};{[2, 'NA', 70, -999][n % 4]};{['thé', 'café', ''][n % 3]};"
        f"{['01', '2', '2.5'][n % 3]};{n % 2 == 0};{100 + n * n}".replace(".", ",")
        for n in range(12)
    ]
    (lab.folder / "train.csv").write_text("\n".join(["id;Body Mass;b;kind;code;ok;y", *lines]))
    (lab.folder / "new.csv").write_text(
        "ok;KIND;body_mass;code;b\n"
        "TRUE; thé ;1 234,5;2,0;-999\n"
        "false;cafe\u0301;−2,25;01;na\n"
        "1;eau;;1;7\n"
        "0;;1e2;2,5;\n"
    )
    train = {"path": "train.csv", "target": "y", "id": "id", "categorical": ["kind", "code"]}
    train |= {"missing": "median", "missing_values": ["NA", "-999"], "unknown_category": "missing"}
    train |= {"normalize": "standard", "normalize_target": True}
    model = {"python": "torch.nn:Linear", "args": {"in_features": 8, "out_features": 1}}
    train_and_export(lab, model=model, data={"train": train}, losses={"mse": {}})
    with open(lab.folder / "new.csv") as file:
        rows = list(csv.DictReader(file, delimiter=";"))
    typed = {"ok": False, "kind": None, "Body Mass": 100, "code": 2.5, "b": float("nan")}
    bad = [[{**typed, "b": it}] for it in ["many", "1,234", float("inf")]]
    ours, of_typed, nothing, *errors = exported(lab, rows, [typed], [], *bad, typed, ["a.png"])
    theirs = predicted(lab, "--data=new.csv")
    assert_same(ours, theirs)
    assert_same(of_typed, theirs[3:])
    assert nothing == []
    for error, words in zip(errors, ["many", "`decimal`", "inf", "a list", "dict"], strict=True):
        assert_says(error, words)


def test_lists_and_objects_are_reshaped_and_what_predict_refuses_is_an_error(lab):
    random = np.random.default_rng(0)
    rows = [
        {"x": random.normal(size=(2, 7)).tolist(), "size": {"width": n}, "c": "k", "y": n % 3}
        for n in range(9)
    ]
    write_rows(lab.folder / "t.jsonl", rows)
    train = {"path": "t.jsonl", "target": "y", "categorical": "c", "shape": [4, 4], "crop": [3, 6]}
    train |= {"crop_padding": 1, "normalize": {"mean": [0.5], "std": [2]}}
    train_and_export(lab, model=CONVNET, data={"train": train}, training={"epochs": 2, "ema": 0.5})
    ours, lacking, unknown = exported(lab, rows, [{**rows[0], "size": {}}], [{**rows[0], "c": "z"}])
    assert_same(ours, predicted(lab, "--data=t.jsonl"))
    assert_says(lacking, "`size.width`")
    assert_says(unknown, "`c`", "'z'")


def photo(size, seed):
    noise = np.random.default_rng(seed).integers(0, 256, (size[1] // 3, size[0] // 3, 3), "u1")
    return Image.fromarray(noise).resize(size, Image.Resampling.BICUBIC)


def write_photos(folder):
    """Of many sizes and kinds, in the order in which a folder is read."""
    turned = Image.Exif()
    turned[0x0112] = 6
    deep = Image.fromarray(np.asarray(photo((40, 33), 9))[..., 0].astype("u2") * 257)
    images = [photo(size, n) for n, size in enumerate([(60, 45), (41, 77), (19, 26), (90, 38)])]
    images += [images[0].convert(mode) for mode in ["L", "P", "RGBA"]] + [deep]
    paths = [folder / "ab"[n // 4] / f"{n}.png" for n in range(len(images))]
    for n, (path, image) in enumerate(zip(paths, images, strict=True)):
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path, **({"exif": turned} if n == 1 else {}))
    return [str(it) for it in paths]


@pytest.mark.parametrize(
    "keys",
    [
        {"resize": 27, "crop": 24, "normalize": "imagenet", "flip": True},
        {"resize": [20, 31], "crop": [23, 28], "crop_padding": 3, "normalize": "standard"},
        {"crop": [16, 21], "random_crop": True, "channels": 1},
    ],
    ids=["imagenet", "padded", "grey"],
)
def test_photos(lab, keys):
    paths = write_photos(lab.folder / "photos")
    train_and_export(lab, model=CONVNET, data={"train": {"path": "photos", **keys}})
    [ours] = exported(lab, paths)
    theirs = predicted(lab, "--data=photos")
    # In the photo that is enlarged, a few pixels that lie between two levels are rounded otherwise.
    assert_same([ours.pop(2)], [theirs.pop(2)], 2e-3)
    assert_same(ours, theirs, 1e-4)


@pytest.mark.parametrize("kind", ["pixels", "floats"])
def test_arrays(lab, kind):
    random = np.random.default_rng(0)
    samples, keys = random.integers(0, 256, (6, 9, 12, 3), "u1"), {"resize": [6, 7]}
    if kind == "floats":
        samples, keys = random.normal(size=(6, 3, 4, 2)), {"missing": "mean"}
        samples[1, 2, 3, 1], keys["layout"] = np.nan, "channels_last"
    np.savez(lab.folder / "a.npz", x=samples, y=np.arange(6) % 2)
    train = {"path": "a.npz", "target": "y", "normalize": "standard", **keys}
    train_and_export(lab, model=MLP, data={"train": train})
    ours, misshapen = exported(lab, list(samples), [[1.0, 2.0]], absent=())
    assert_same(ours, predicted(lab, "--data=a.npz"))
    assert_says(misshapen, "images" if kind == "pixels" else "[2]")


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(5, 3)

    def forward(self, ids: torch.Tensor, scale: float = 2.0):
        return ids.sum(1), self.embedding(ids % 5).mean(1) * scale


def test_torchscript_on_whole_numbers(lab):
    torch.jit.script(Tagger()).save(lab.folder / "net.pt")
    rows = [{"ids": [n, 2**60 + n * n], "y": f"0{n % 3}"} for n in range(9)]
    write_rows(lab.folder / "t.jsonl", rows)
    model = {"type": "torchscript", "path": "net.pt", "outputs": ["_", "logits"]}
    lab.run(
        name="run", model=model, data={"train": {"path": "t.jsonl", "target": "y", "dtype": "i64"}}
    )
    (lab.folder / "net.pt").unlink()
    result = orchestrator.export(lab.folder / "run", output=lab.folder / "out", checkpoint="last")
    assert "model.pt" in result["files"]
    output = lab.folder / "p.jsonl"
    orchestrator.predict(lab.folder / "run", split="train", output=output, probabilities=True)
    theirs = [json.loads(line) for line in output.read_text().splitlines()]
    [ours] = exported(lab, rows)
    assert_same(ours, theirs)
    expected = dict(zip(["00", "01", "02"], torch.tensor(ours[0]).softmax(0).tolist(), strict=True))
    assert theirs[0]["probabilities"] == pytest.approx(expected)


OWN_FILES = {
    "model.py": """
import json, torch
from layers.blocks import Counting

class Net(torch.nn.Module):
    def __init__(self, words):
        super().__init__()
        self.bag = torch.nn.EmbeddingBag(len(json.load(open(words))), 4, padding_idx=0)
        self.bag.requires_grad_(False)
        self.projection = torch.randn(4, 4)
        self.head = Counting(5, 2)

    def forward(self, tokens, numbers):
        joined = torch.cat([self.bag(tokens) @ self.projection, numbers], 1)
        return {"code": joined, "logits": self.head(joined)}

def known():
    return json.load(open("words.json"))
""",
    "layers/blocks.py": """
import torch

class Counting(torch.nn.Linear):
    count = 0

    def forward(self, values):
        self.count += self.training
        return super().forward(values) + self.count

    def get_extra_state(self):
        return self.count

    def set_extra_state(self, count):
        self.count = count
""",
    "batch.py": """
import torch
from model import known

WORDS = known()

def tokenize(items):
    tokens = [torch.tensor([WORDS.index(word) for word in it["says"].split()]) for it in items]
    batch = {"tokens": torch.nn.utils.rnn.pad_sequence(tokens, batch_first=True)}
    names = items[0].keys() & {"input", "target"}
    return batch | {name: torch.stack([it[name] for it in items]) for name in names}
""",
    "words.json": '["", "good", "bad"]',
    "private.py": "",
}


def test_a_python_model_travels_with_its_imports_its_collate_and_its_state(lab):
    project = lab.folder / "project"
    (project / "layers").mkdir(parents=True)
    for name, text in OWN_FILES.items():
        (project / name).write_text(text)
    rows = [{"says": "good " * (n % 3) + "bad", "n": n, "y": n % 2} for n in range(11)]
    write_rows(project / "t.jsonl", rows)
    model = {"python": "model.py:Net", "args": {"words": "words.json"}}
    model |= {"inputs": {"numbers": "input"}, "outputs": {"output": "logits", "code": "code"}}
    train = {"path": "t.jsonl", "target": "y", "text": "says", "collate": "batch.py:tokenize"}
    lab.write(**QUICK, model=model, data={"train": train})
    (lab.folder / "experiment.toml").rename(project / "experiment.toml")
    lab.command("run", "project/experiment.toml", "--run-dir=run", "--processes=1")
    theirs = predicted(lab, "--split=train")
    assert theirs[1]["says"] == "good bad"

    (project / "batch.py").write_text(OWN_FILES["batch.py"] + "# Changed.")
    finished = lab.command("export", "run", "--output=out")
    assert_says(finished.stderr, "batch.py has changed")
    code = [it for it in finished.json["files"] if it.startswith("code/")]
    assert code == ["code/batch.py", "code/layers/blocks.py", "code/model.py", "code/words.json"]
    assert {"bag.weight", "head.bias"} < load_file(lab.folder / "out/model.safetensors").keys()
    assert str(lab.folder) not in (lab.folder / "out/preprocessing.json").read_text()
    shutil.rmtree(project)
    [ours] = exported(lab, rows)
    assert_same(ours, theirs)


LIGHTNING = """
import lightning, torch

class Shifted(lightning.LightningModule):
    shift = 0

    def setup(self, stage):
        self.layer = torch.nn.Linear(2, 2)

    def training_step(self, batch):
        self.shift += 1
        return torch.nn.functional.cross_entropy(self.layer(batch[0]), batch[1])

    def predict_step(self, batch, batch_idx):
        return self.layer(batch[0]) + self.shift

def points():
    return [(torch.tensor([n, -1.0]), n % 2) for n in range(9)]
"""


def test_a_lightning_module_on_the_samples_of_its_dataset(lab):
    (lab.folder / "lit.py").write_text(LIGHTNING)
    model, data = part("Shifted", lab.folder / "lit.py"), part("points", lab.folder / "lit.py")
    finished = train_and_export(lab, model=model, data={"train": data}, losses={})
    assert_says(finished.stderr, "takes samples")
    [ours] = exported(lab, [(torch.tensor([n, -1.0]), 0) for n in range(9)], absent=())
    assert_same(ours, predicted(lab, "--split=train"))


def test_probabilities_of_masks_follow_the_class_dimension_and_leave_out_an_ignored_class(lab):
    torch.jit.script(torch.nn.Linear(2, 4)).save(lab.folder / "net.pt")
    random = np.random.default_rng(0)
    np.savez(
        lab.folder / "a.npz", x=random.normal(size=(3, 5, 2)), y=np.arange(15).reshape(3, 5) % 3
    )
    lab.run(
        name="run",
        model={"type": "torchscript", "path": "net.pt"},
        data={"train": {"path": "a.npz", "target": "y"}},
        losses={"cross_entropy": {"class_dim": -1, "ignore_index": 1}},
    )
    for row in predicted(lab, "--split=train", "--probabilities"):
        first, last = torch.tensor(row["output"])[:, [0, 2]].softmax(1).T.tolist()
        expected = {"0": pytest.approx(first), "1": [0] * 5, "2": pytest.approx(last)}
        assert row["probabilities"] == expected
