"""What one step asks of the device and of the host."""

import collections
from pathlib import Path

import pytest
from answers import FRAGILE, example
from hosted import recurrent, scripted_reader
from lab import digits, in_python, step_lines, weights
from traces import between, count

MODELS = Path(__file__).with_name("models.py")
UPDATE = "kernel _fused_adamw_"


def common(**tables):
    """Five steps, with nothing between them."""
    training = {"max_steps": 5, "clip": {"norm": 0.01}, "log_every": 1} | tables.pop("training", {})
    return digits(
        optimizers={"adamw": tables.pop("optimizer", {})},
        checkpoint={"snapshots": False},
        training=training,
        **tables,
    )


def a_step(lab, rank=0):
    """From the third update to the fourth."""
    return between(lab.trace(rank), UPDATE)[2]


def kernels(lines):
    return collections.Counter(line.split()[1] for line in lines if line.startswith("kernel"))


def test_a_step_of_the_mlp_has_these_copies_and_launches(lab):
    lab.run(common())
    step = a_step(lab)
    # The input, the target, and the class numbers that the loss has checked.
    assert [it.split()[1] for it in step if it.startswith("upload")] == ["512", "16384", "512"]
    # The samples' losses, their predictions, and the norms of four gradients.
    assert [it.split()[1] for it in step if it.startswith("download")] == ["256", "512", "16"]
    forward = {"addmm": 2, "relu_": 1, "_log_softmax": 1, "nll_loss_forward": 1, "argmax": 1}
    backward = {"nll_loss_backward": 1, "_log_softmax_backward_data": 1, "threshold_backward": 1}
    backward |= {"mm": 3, "sum": 2}
    # One fill starts the backward pass, and one gives AdamW the step's number.
    rest = {"fill_": 2, "_foreach_norm": 1, "cat": 1, "_foreach_mul_": 1, "_fused_adamw_": 1}
    assert kernels(step) == forward | backward | rest


CLASSES = ["accuracy", "f1", "confusion_matrix", "auroc", "perplexity"]
STEPS = {
    "fp32": {},
    "bf16": {"training": {"precision": "bf16"}},
    "fp16": {"training": {"precision": "fp16"}},
    "metrics": {"metrics": {name: {} for name in CLASSES}},
    "accumulating": {"training": {"accumulate": 3, "ema": 0.9, "log_grad_norm": "parameters"}},
    "batch_norm": {"model": FRAGILE},
    "frozen": {"optimizer": {"match": "layers.1.*"}},
    "regression": {
        "data": {"task": "regression", "normalize_target": True},
        "metrics": {"mae": {}, "r2": {}},
    },
    "python": {"model": in_python("Fragile")},
    "python_loss": {
        "model": in_python("Fragile"),
        "losses": {"own": {"python": "torch.nn:CrossEntropyLoss", "args": {"weight": [2.0] * 10}}},
    },
}


@pytest.mark.parametrize("name", STEPS)
def test_the_host_waits_once_and_the_update_runs_beside_the_next_upload(lab, name):
    lab.run(common(**STEPS[name]))
    step = a_step(lab)
    assert count(step, "wait") == 1, step
    assert step[0].endswith("beside an upload")


@pytest.mark.parametrize("processes", [2, 4])
def test_each_rank_waits_once_over_nccl(lab, processes):
    lab.run(common(model=FRAGILE, launch={"processes": processes, "bucket_mb": 0.0001}))
    for rank in range(processes):
        step = a_step(lab, rank)
        assert count(step, "wait") == 1, step
        names = [" ".join(line.split()[:2]) for line in step]
        first_sum = next(at for at, name in enumerate(names) if name.startswith("collective"))
        assert "kernel mm" in names[first_sum:], "no sum overlaps the backward pass"


def sent(step):
    return sum(int(line.split()[1]) for line in step if line.startswith("collective"))


def test_with_a_shard_each_a_rank_waits_once_and_sends_what_a_ring_would(lab):
    # The MLP's floats, the last bias padded to 16.
    floats = 64 * 32 + 32 + 32 * 10 + 16
    for shards in [{}, {"shards": 4}]:
        lab.run(common(training=shards, launch={"processes": 4}))
        for step in (a_step(lab, rank) for rank in range(4)):
            # A ring sends three quarters of them twice.
            assert (count(step, "wait"), sent(step)) == (1, 2 * 3 * floats // 4 * 4)


def test_a_large_buffer_travels_only_when_it_has_changed(lab):
    def bytes_sent(is_changing):
        model = {"python": f"{MODELS}:Masked", "args": {"is_changing": is_changing}}
        result = lab.run(common(model=model, launch={"processes": 2}))
        assert weights(result)["mask"][0] == (5 if is_changing else 0)
        return sent(a_step(lab))

    assert bytes_sent(False) < 10_000 and bytes_sent(True) > 400_000


def test_a_lightning_module_uploads_its_batch_once_and_logs_without_waiting(lab):
    model = {"python": f"{MODELS}:logging_module"}
    noise = in_python("Noise", length=400, shape=[64], values=9, target_shape=[], classes=10)
    result = lab.run(common(model=model, metrics={}) | {"data": {"train": noise}})
    assert [count(a_step(lab), each) for each in ["wait", "upload"]] == [1, 2]
    metrics = step_lines(result)[-1]["metrics"]
    assert metrics["twice"] == pytest.approx(2 * metrics["loss"])


def test_checks_of_probabilities_wait_with_the_rest_and_warn_of_nothing(lab):
    model = {"python": f"{MODELS}:Sigmoid"}
    data = {"target": ["a", "b"], "task": "multilabel", "train": {"path": "rows.csv"}}
    rows = [f"{row % 7},{row % 2},{row % 3 // 2}" for row in range(400)]
    (lab.folder / "rows.csv").write_text("\n".join(["x,a,b", *rows]))
    tables = {"losses": {"bce": {}}, "metrics": {"f1": {"from_logits": False}}}
    result = lab.run(common(model=model, **tables) | {"data": data})
    assert count(a_step(lab), "wait") == 1
    assert "deprecated" not in (lab.folder / result["run_dir"] / "logs/rank-0.log").read_text()

    # From the second step on, its outputs are no probabilities.
    failed = lab.run(common(model=model, **tables) | {"data": data}, status="failed", SPOIL="1")
    assert "from 0 to 1, found 7" in failed["failure"]["message"]
    assert failed["failure"]["saved_step"] == 1


def test_a_commit_copies_each_type_in_one_launch(lab):
    # Batch norm's buffers are floats and a whole number.
    lab.run(common(model=FRAGILE))
    commit = a_step(lab)[1:]
    commit = commit[: next(at for at, line in enumerate(commit) if "addmm" in line)]
    assert kernels(commit) == {"_foreach_copy_": 2}

    # With stages it holds the optimizers' state too, whose counts are on the host.
    lab.command("run", *example("gan"), "--processes=1", "--set=training.max_steps=4")
    commit = between(lab.trace(), "kernel _foreach_lerp_")[2]
    assert [line.split()[1] for line in commit[:2]] == ["_foreach_lerp_", "_foreach_copy_"]
    assert not commit[2].startswith(("kernel copy_", "kernel _foreach_copy_"))


def test_dice_brings_only_counts_to_the_host(lab):
    lab.command("run", *example("unet-3d"), "--processes=1", "--set=checkpoint.snapshots=false")
    step = a_step(lab)
    assert count(step, "wait") == 1
    assert max(int(line.split()[1]) for line in step if line.startswith("download")) < 200


def test_distances_between_many_embeddings_take_little_memory(lab):
    # All their differences at once are 512 × 512 × 512 floats, or 512 MiB.
    model = {"python": "torch.nn:Linear", "args": {"in_features": 64, "out_features": 512}}
    training = {"batch_size": 512, "max_steps": 1}
    result = lab.run(common(model=model, losses={"contrastive": {}}, metrics={}, training=training))
    assert 64 < step_lines(result)[0]["metrics"]["gpu_memory_mb"] < 100


@pytest.mark.parametrize(
    "options", [{"kind": "GRU"}, {"bidirectional": True, "proj_size": 3, "bias": False}]
)
def test_a_scripts_recurrent_weights_are_not_repacked(lab, options):
    recurrent(lab, scripted_reader(lab, **options))
    assert "repack" not in lab.trace()


def test_those_of_a_model_in_python_are_not_either(lab):
    recurrent(lab, in_python("Reader"))
    assert "repack" not in lab.trace()


def test_tf32_and_cudnn_benchmark_reach_libtorch_only_when_set(lab):
    experiment = common(model={"type": "convnet"}) | {"data": {"train": lab.images(320)}}
    for tf32, benchmark in [(False, False), (True, False), (False, True)]:
        experiment["launch"] |= {"tf32": tf32, "cudnn_benchmark": benchmark}
        lab.run(experiment)
        marks = [
            count(lab.trace(), it) > 0 for it in ["kernel mm tf32", "kernel convolution tuned"]
        ]
        assert marks == [tf32, benchmark]
    refused = lab.run(experiment, "--set=launch.deterministic=true", status="invalid")
    assert "launch.cudnn_benchmark" in refused["failure"]["message"]
