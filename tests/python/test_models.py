"""Any `nn.Module` trains to the weights of a plain PyTorch loop."""

import json
import os
import shutil
import socket
import subprocess

import parts
import pytest
import torch
from harness import HERE, PATIENCE, Lab, assert_close, assert_says, in_batches, part, plain_loop
from orchestrator._worker import naming
from orchestrator._worker.signature import bind
from safetensors.torch import load_file

import orchestrator

TRAIN = in_batches(parts.Points(19), 8)


@pytest.mark.parametrize("name, processes", [("Net", 1), ("Net", 2), ("Checkpointed", 2)])
def test_a_module_trains_as_in_a_plain_loop(lab, name, processes):
    run, module = lab.run(processes, model=part(name)), getattr(parts, name)()
    assert run.series("train", "step", "loss") == pytest.approx(plain_loop(module, TRAIN), 1e-5)
    assert_close(run.weights(), module.state_dict())
    assert "warning" not in run.stderr


def test_two_nodes_may_keep_the_code_in_different_places(lab):
    with socket.create_server(("127.0.0.1", 0)) as free:
        master = f"--master=127.0.0.1:{free.getsockname()[1]}"

    def start(node):
        own = Lab(lab.folder / f"node-{node}")
        own.folder.mkdir()
        for name in ["parts.py", "faults.py"]:
            shutil.copy(HERE / name, own.folder)
        own.write(model={"python": "parts.py:Net"})
        command = ["orchestrator", "run", "experiment.toml", "--nodes=2", f"--node-rank={node}"]
        return subprocess.Popen([*command, master], cwd=own.folder, stdout=subprocess.PIPE)

    head, other = start(0), start(1)
    result = json.loads(head.communicate(timeout=PATIENCE)[0])
    assert (result["status"], result["world_size"], other.wait(PATIENCE)) == ("completed", 2, 0)
    plain_loop(module := parts.Net(), TRAIN)
    assert_close(
        load_file(f"{result['checkpoints']['last']}/model.safetensors"), module.state_dict()
    )


def test_a_sweep_reaches_into_args(lab):
    lab.write(sweep={"sampler": "grid", "space": {"model.args.width": {"choices": [2, 3]}}})
    trials = lab.command("sweep", "experiment.toml").json["trials"]
    assert sorted(orchestrator.load(it["run_dir"]).first.out_features for it in trials) == [2, 3]


def test_batch_norm_follows_pytorch_and_takes_a_lone_sample(lab):
    run, module = lab.run(model=part("Net", norm=True)), parts.Net(norm=True)
    plain_loop(module, TRAIN)
    parts.Net(norm=True).load_state_dict(load_file(run.last / "model.safetensors"))
    assert_close(run.weights(), module.state_dict())
    lab.run(2, model=part("Net", norm=True))


@pytest.mark.parametrize("processes", [1, 3])
def test_a_models_own_mean_over_tokens_is_exact_on_any_number_of_processes(lab, processes):
    model = {**part("LanguageModel"), "losses": ["loss"], "loss_weight": "counted"}
    data = {"train": {**part("Tokens", count=19), "collate": part("pad")["python"]}}
    run, module = lab.run(processes, model=model, data=data, losses=None), parts.LanguageModel()

    def loss_of(module, batch):
        return module(batch["ids"], 2, batch["labels"])["loss"]

    losses = plain_loop(module, in_batches(parts.Tokens(19), 8, parts.pad), loss_of)
    assert run.series("train", "step", "loss") == pytest.approx(losses, 1e-5)
    assert_close(run.weights(), module.state_dict())
    loaded = orchestrator.load(run.json["run_dir"])
    assert loaded.head.weight is loaded.embedding.weight and loaded.steps == 6


def test_a_peft_wrapper_gets_the_fields_that_its_base_names():
    import peft
    import transformers

    sizes = {"hidden_size": 4, "num_attention_heads": 1, "num_hidden_layers": 1, "vocab_size": 9}
    base = transformers.BertForSequenceClassification(transformers.BertConfig(**sizes))
    module = peft.get_peft_model(base, peft.LoraConfig(task_type="SEQ_CLS"))
    fields = ["input_ids", "token_type_ids", "target"]
    assert bind(module, None, fields, False) == (
        ["input_ids"],
        {"token_type_ids": "token_type_ids"},
    )


def test_a_file_is_imported_again_once_it_has_changed(lab):
    for time, value in enumerate(["1", "22"]):
        (lab.folder / "edited.py").write_text(f"def value(): return {value}")
        os.utime(lab.folder / "edited.py", (time, time))
        assert naming.call({"python": f"{lab.folder}/edited.py:value"}) == int(value)


def test_a_compiled_model_trains_alike_and_keeps_its_names(lab):
    model = {**part("Checkpointed"), "compile": True}
    # Compiling takes much longer than this.
    run = lab.run(model=model, launch={"stall_timeout": "4s"}, training={"drop_last": True})
    plain_loop(module := parts.Checkpointed(), TRAIN[:2])
    assert_close(run.weights(), module.state_dict())


def test_frozen_parameters_are_written_once_and_come_back_from_a_snapshot(lab):
    tables = {"model": part("Net", frozen=True), "checkpoint": {"keep": "all"}}
    whole, module = lab.run(**tables), parts.Net(frozen=True)
    plain_loop(module, TRAIN)
    loaded = orchestrator.load(whole.json["run_dir"], checkpoint="last")
    assert_close(loaded.state_dict(), module.state_dict())
    assert set(load_file(whole.last / "frozen.safetensors")) == {"first.weight", "first.bias"}
    assert set(load_file(whole.last / "model.safetensors")) == {"last.weight", "last.bias"}
    assert json.loads((whole.last / "state.json").read_text())["format"] == 2

    killed = lab.run(name="killed", code=1, fault="forward kill-all 6 0", **tables)
    assert killed.failure["saved_step"] >= 3
    resumed = lab.command("resume", "killed")
    resumed.assert_same_bits(whole)
    files = list(resumed.last.parent.glob("*/frozen.safetensors"))
    assert len(files) > 1 and len({file.stat().st_ino for file in files}) == 1


@pytest.mark.parametrize("fault", ["raise 2", "segfault 6"])
def test_a_frozen_teacher_that_the_model_changes_resumes_to_the_same_bits(lab, fault):
    whole = lab.run(model=part("Taught"))
    lab.run(name="broken", code=1, fault=f"taught {fault} 0", model=part("Taught"))
    lab.command("resume", "broken").assert_same_bits(whole)


def test_state_that_no_checkpoint_keeps_gets_a_warning_and_prints_go_to_the_log(lab):
    run = lab.run(name="run", model=part("Counting"))
    assert_says(run.stderr, "assigns to `calls`", "changes `cache`")
    assert "a line from forward" in (lab.folder / "run/logs/rank-0.log").read_text()


def test_arguments_keep_their_types_and_a_changed_file_is_named_on_resume(lab):
    for name in ["parts.py", "faults.py"]:
        shutil.copy(parts.__file__.replace("parts.py", name), lab.folder)
    model = {"python": "parts.py:typed", "args": {"rate": 1.0, "count": 2}}
    lab.run(
        name="run", model=model, data={"train": {"python": "parts.py:Points", "args": {"count": 8}}}
    )
    with open(lab.folder / "parts.py", "a") as file:
        file.write("# changed\n")
    moved = lab.folder.rename(lab.folder.with_name(lab.folder.name + "-moved"))
    lab.folder = moved
    resumed = lab.command("resume", "run", "--set=training.epochs=3", "--set=model.args.rate=2.0")
    assert_says(resumed.stderr, "the code of `model` in parts.py has changed")


def test_evaluate_and_predict_give_what_the_loaded_module_does(lab):
    run = lab.run(name="run", training={"ema": 0.5}, model=part("Net", frozen=True))
    points, targets = in_batches(parts.Points(7, first=100), 7)[0]
    with torch.no_grad():
        logits = orchestrator.load(lab.folder / "run")(points)
    loss = torch.nn.functional.cross_entropy(logits, targets).item()
    scored = orchestrator.evaluate(lab.folder / "run", split="valid", quiet=True)
    assert scored["metrics"]["valid"]["loss"] == run.metrics["valid"]["loss"] == pytest.approx(loss)
    output = lab.folder / "rows.safetensors"
    orchestrator.predict(lab.folder / "run", split="valid", output=output, processes=2, quiet=True)
    torch.testing.assert_close(load_file(output)["output"], logits)
