"""Models that come from PyTorch: in Python, scripted and traced."""

import torch
from answers import against_pytorch, compare_with_cpu
from lab import digits, distance, in_python, weights
from networks import Perceptron, Reader

SGD = {"lr": 0.01, "momentum": 0.9}


def a_python_model_matches_pytorch(lab):
    model = in_python("Perceptron") | {"weights": "start.safetensors"}
    gap = against_pytorch(lab, "AdamW", {"lr": 0.002, "eps": 1e-6}, model)
    assert gap < 1e-5, gap
    return f"{gap:.0e} away"


def a_python_run_resumes_to_the_same_bits(lab):
    experiment = digits(
        model=in_python("Fragile"),
        losses={"smooth": {"python": "torch.nn:CrossEntropyLoss", "args": {"weight": [2.0] * 10}}},
        optimizers={"own": {"python": "torch.optim:AdamW", "lr": 0.01}},
        launch={"deterministic": True},
    )
    failed = lab.run(experiment, status="failed", FAIL_AT="29")
    assert failed["failure"]["saved_step"] == 29, failed["failure"]
    resumed = lab.command("resume", failed["run_dir"])
    assert distance(weights(resumed), weights(lab.run(experiment))) == 0


def a_scripted_module_matches_pytorch(lab):
    torch.jit.script(Perceptron()).save(lab.folder / "net.pt")
    gap = against_pytorch(lab, "SGD", SGD, {"type": "torchscript", "path": "net.pt"})
    assert gap < 1e-5, gap
    return f"{gap:.0e} away"


def a_module_traced_on_the_cpu_runs_anywhere(lab):
    class Baked(Perceptron):
        def forward(self, x):
            return super().forward(x + torch.zeros(64, device=x.device))

    torch.jit.trace(Baked(), torch.ones(2, 64)).save(lab.folder / "net.pt")
    gap = against_pytorch(lab, "SGD", SGD, {"type": "torchscript", "path": "net.pt"})
    assert gap < 1e-5, gap


def recurrent(lab, model):
    """In eval mode its dropout is off, so the devices' own random numbers don't show."""
    experiment = digits(model=model | {"eval_mode": ["rows"]}, training={"max_steps": 5})
    experiment["metrics"] = {}
    return compare_with_cpu(lab, lab.write(experiment))


def scripted_reader(lab, **options):
    torch.jit.script(Reader(**options)).save(lab.folder / "net.pt")
    return {"type": "torchscript", "path": "net.pt"}


def gpu_recurrent_layers_train_in_eval_mode(lab):
    for model in [scripted_reader(lab), in_python("Reader")]:
        log = recurrent(lab, model).read_text()
        assert "not part of single contiguous chunk" not in log, log


CHECKS = [
    a_python_model_matches_pytorch,
    a_python_run_resumes_to_the_same_bits,
    a_scripted_module_matches_pytorch,
    a_module_traced_on_the_cpu_runs_anywhere,
    gpu_recurrent_layers_train_in_eval_mode,
]
