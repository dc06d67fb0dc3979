"""What a GPU needs, as far as a CPU can show it; and the GPU itself, where there is one."""

import pytest
import torch
from signals import discs, rms
from torch.overrides import TorchFunctionMode

import dawnsi
from dawnsi import hardware
from dawnsi.operators import Blur, Radon
from dawnsi.training import cuda_graphs, loop

SMALL = {"encoder.widths": (8, 8), "velocity.widths": (8, 8), "schedule.batch": 6}
STALLS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "cpu", "numpy"}
STALLS |= {"nonzero", "unique", "masked_select", "new_tensor", "tensor"}


class Calls(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.names.add(function.__name__)
        return function(*args, **kwargs or {})


def weights(operator, steps, **options):
    model = dawnsi.train(discs(40, (12, 12)), operator, steps=steps, settings=SMALL, **options)
    return torch.cat([x.detach().flatten().cpu() for x in model.method.parameters()])


@pytest.mark.parametrize("operator", [Blur(1, boundary="periodic"), Blur(1), Radon(8)], ids=str)
def test_the_gpu_path_gives_the_same_steps_and_reads_nothing_back(operator, monkeypatch):
    expected, step, steps = weights(operator, 16, device="cpu"), loop._step, []

    def watched(*arguments):
        with Calls() as calls:
            step(*arguments)
        steps.append(calls.names)

    monkeypatch.setattr(hardware, "queued", lambda device: True)
    monkeypatch.setattr(loop, "_step", watched)
    assert (weights(operator, 16, device="cpu") - expected).norm() < 0.01 * expected.norm()
    assert "conv2d" in steps[-1]
    assert not (steps[-1] | steps[-2]) & STALLS


@pytest.mark.filterwarnings("ignore:`torch.jit.script_method`", "ignore:The .grad attribute")
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_traced_networks_train_as_plain_ones_do(device, monkeypatch):
    """On a CPU the networks are traced, and not replayed."""
    if not getattr(torch, device).is_available():
        pytest.skip(f"no {device} device")
    start, plain = (weights(Blur(1), steps, device=device) for steps in (1, 8))
    monkeypatch.setattr(cuda_graphs, "pays_back", lambda device, budget: True)
    assert (weights(Blur(1), 8, device=device) - plain).norm() < 0.1 * (plain - start).norm()


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_a_model_from_a_gpu_runs_on_the_cpu(device, tmp_path):
    if not getattr(torch, device).is_available():
        pytest.skip(f"no {device} device")
    for index, operator in enumerate((Blur(2), Radon(30))):
        model = dawnsi.train(discs(200), operator, steps=20, device=device)
        model.save(path := tmp_path / f"{index}.safetensors")
        measurement = dawnsi.simulate(discs(2, seed=1), operator)
        there, here = model.solve(measurement), dawnsi.load(path, "cpu").solve(measurement)
        assert rms(there.sample(2, 0) - here.sample(2, 0)) < 0.1 * rms(here.std)
