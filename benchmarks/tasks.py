"""The benchmark tasks, and the command line that the benchmark scripts share."""

import argparse
from pathlib import Path

from dawnsi.experiments.tasks import TASKS as PROBLEMS

MINUTES = {"mnist": 2, "mnist-long": 15, "cifar10": 3, "stl10": 5, "headct": 4}
TASKS = {name: PROBLEMS[name.removesuffix("-long")] for name in MINUTES}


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
    training = TASKS[name].images(options.data, "train_images")
    if not options.tuning:
        return training, TASKS[name].images(options.data, "test_images")
    kept = min(1000, len(training) // 10)
    return training[:-kept], training[-kept:]


def model_path(options, name):
    return options.models / f"{name}{'-tuning' * options.tuning}.safetensors"


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    row(*cells)
    row(*["---"] * len(cells))
