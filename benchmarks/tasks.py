"""The benchmark tasks, and the command line that the benchmark scripts share."""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np

PERIODIC_BLUR = "blur:sigma=3,boundary=periodic"


class Task(NamedTuple):
    file: str
    operator: str
    minutes: float


TASKS = {
    "mnist": Task("mnist.npz", PERIODIC_BLUR, 2),
    "mnist-long": Task("mnist.npz", PERIODIC_BLUR, 15),
    "cifar10": Task("cifar10.npz", PERIODIC_BLUR, 3),
    "stl10": Task("stl10_64.npz", PERIODIC_BLUR, 5),
    "headct": Task("mednist_headct64.npz", "radon:angles=360,arc=360,detectors=129", 4),
}


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of .npz image sets")
    parser.add_argument("models", type=Path, help="the folder for the trained models")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument(
        "--tuning",
        action="store_true",
        help="leave the test images alone, and score on the last training images instead",
    )
    return parser


def images(options, name):
    """The images to train on, and those to score on."""
    with np.load(options.data / TASKS[name].file) as archive:
        training = archive["train_images"]
        if not options.tuning:
            return training, archive["test_images"]
    kept = min(1000, len(training) // 10)
    return training[:-kept], training[-kept:]


def model_path(options, name):
    return options.models / f"{name}{'-tuning' * options.tuning}.safetensors"


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    row(*cells)
    row(*["---"] * len(cells))
