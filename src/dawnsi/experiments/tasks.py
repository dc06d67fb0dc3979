"""The problems of the paper's tables, and what it reports for them."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dawnsi.errors import InputError
from dawnsi.io import DATASETS, read_dataset, read_one

_BLUR = "blur:sigma=3,boundary=periodic"


def _ct(side: int) -> str:
    return f"radon:angles=360,arc=360,detectors={2 * side + 1}"


@dataclass(frozen=True)
class Task:
    name: str
    file: str
    """An .npz with train_images and test_images. A named data set stands in if it is missing."""
    operator: str
    published: dict[str, tuple[float, ...]] = field(default_factory=dict)
    """PSNR, SSIM, MSE and misfit, by method."""

    @property
    def is_ct(self) -> bool:
        return self.operator != _BLUR

    def images(self, folder: Path | None, split: str) -> np.ndarray:
        if folder and (folder / self.file).is_file():
            return read_one(f"{folder / self.file}:{split}").array
        if self.name not in DATASETS:
            raise InputError(f"The task {self.name} needs {self.file} in the --data folder.")
        return read_dataset(self.name, split, folder)


_ALL = (
    Task(
        "mnist",
        "mnist.npz",
        _BLUR,
        {
            "diffusion": (6.538, 0.248, 6.078, 0.045),
            "unrolled": (18.394, 0.714, 0.167, 0.055),
            "daw": (18.899, 0.825, 0.156, 0.043),
            "dawn-paper": (22.277, 0.901, 0.073, 0.032),
        },
    ),
    Task(
        "cifar10",
        "cifar10.npz",
        _BLUR,
        {
            "diffusion": (12.104, 0.272, 1.049, 0.042),
            "unrolled": (19.388, 0.544, 0.168, 0.067),
            "daw": (19.765, 0.567, 0.152, 0.057),
            "dawn-paper": (19.743, 0.554, 0.156, 0.055),
        },
    ),
    Task(
        "stl10",
        "stl10_64.npz",
        _BLUR,
        {
            "diffusion": (8.581, 0.170, 3.712, 0.050),
            "unrolled": (18.427, 0.360, 0.299, 0.084),
            "daw": (17.434, 0.382, 0.344, 0.049),
            "dawn-paper": (22.423, 0.644, 0.113, 0.043),
        },
    ),
    Task(
        "organamnist",
        "organamnist_64.npz",
        _ct(64),
        {"daw": (20.389, 0.575, 0.008, 0.041), "dawn-paper": (23.244, 0.713, 0.004, 0.036)},
    ),
    Task(
        "organcmnist",
        "organcmnist_64.npz",
        _ct(64),
        {"daw": (17.881, 0.511, 0.014, 0.156), "dawn-paper": (21.630, 0.675, 0.007, 0.151)},
    ),
    Task("organamnist28", "organamnist28.npz", _ct(28)),
    Task("headct", "mednist_headct64.npz", _ct(64)),
)
TASKS = {task.name: task for task in _ALL}
