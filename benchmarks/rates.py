"""The parts of speed.py that set the networks against the hardware, in each precision."""

import functools
import itertools
from unittest import mock

import torch
from tasks import TASKS, header, images, model_path, row
from timing import seconds, shown
from torch.utils._pytree import tree_map_only
from torch.utils.flop_counter import FlopCounterMode

import dawnsi
from dawnsi import hardware
from dawnsi.nets import UNet

CPU = torch.device("cpu")


def network_type():
    return torch.bfloat16 if hardware.has_fast_bfloat16(CPU) else torch.float32


def matrix_rate():
    """FLOP/s of a large matrix product, in the precision that the networks run in.

    It is the faster of two libraries', since MKL leaves half of an AMD core idle.
    """
    square = torch.randn(2048, 2048, dtype=network_type())
    pixels, kernel = square.reshape(1, 32, 64, -1).movedim(-1, 1), square[..., None, None]
    ways = (lambda: square @ square, lambda: torch.conv2d(pixels, kernel))
    return 2 * 2048**3 / min(seconds(way, 7) for way in ways)


def flops_of(work):
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


def network_calls(work):
    """Each U-Net that `work` runs, with its inputs."""
    found = []

    def note(module, inputs):
        if isinstance(module, UNet):
            found.append((module, tree_map_only(torch.Tensor, torch.Tensor.detach, inputs)))

    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        work()
    return found


def networks(options):
    """The networks alone, on the inputs that they get."""
    header("Networks in", "Precision", "GFLOP/s", "Of a matrix product", "Share")
    for task in ("mnist", "stl10"):
        model, (examples, test) = dawnsi.load(model_path(options, task)), images(options, task)
        one = model.solve(dawnsi.simulate(test[:1], model.operator), force=True)
        steps = functools.partial(dawnsi.train, examples[:500], start=model, steps=2)
        stages = {
            "training": network_calls(steps)[:3],
            "32 samples": network_calls(lambda x=one: x.sample(32)),
        }
        for (stage, inputs), fast in itertools.product(stages.items(), precisions()):
            replay = functools.partial(replayed, inputs, stage == "training")
            with precision(fast):
                rate, peak = flops_of(replay) / seconds(replay, 15), matrix_rate()
            cells = (f"{x / 1e9:.0f}" for x in (rate, peak))
            name = f"{stage}, {test.shape[1]}²".capitalize()
            row(name, "bfloat16" if fast else "float32", *cells, f"{rate / peak:.0%}")


def replayed(inputs, training):
    for network, (x, scalars, *context) in inputs:
        context = tree_map_only(torch.Tensor, lambda y: y.to(network_type()), context)
        with torch.set_grad_enabled(training), hardware.mixed_precision(CPU):
            output = network(x, scalars, *context)[0]
        if training:
            output.sum().backward()


def precisions():
    return (True, False) if hardware.has_fast_bfloat16(CPU) else (False,)


def precision(bfloat16):
    return mock.patch.object(hardware, "has_fast_bfloat16", lambda device: bfloat16)


def short_runs(options):
    """In float32, a run takes the path of a CPU that has no bfloat16."""
    (examples, digits), operator = images(options, "mnist"), TASKS["mnist"].operator
    header("MNIST", "Precision", "Time", "Steps", "PSNR", "90% covers", "Spread")
    runs = [("45 s", {"minutes": 0.75}), ("500 steps", {"steps": 500})]
    for (name, budget), fast in itertools.product(runs, precisions()):
        with precision(fast):
            model = dawnsi.train(examples, operator, **budget)
            scores = dawnsi.evaluate(digits, model, "5%", samples=3).metrics
        row(
            *(name, "bfloat16" if fast else "float32", shown(model.metadata.seconds)),
            *(model.metadata.training.steps, f"{scores['psnr']:.2f}"),
            f"{scores['coverage']['0.9']:.1%}",
            f"{scores['spread_over_error']['pixel']:.2f}",
        )
