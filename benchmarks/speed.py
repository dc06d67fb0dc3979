"""Time the commands and their Python calls, with the models that accuracy.py trained."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import skimage.data
import skimage.transform
import torch
from tasks import arguments, header, images, model_path, row

import dawnsi
from dawnsi.operators import Radon


def timed(name, work, repeats=5):
    """Print the median time, after one run to warm up."""
    work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    seconds = statistics.median(times)
    row(name, f"{1000 * seconds:.3g} ms" if seconds < 1 else f"{seconds:.2g} s")


def python(*words):
    return lambda: subprocess.run(
        [sys.executable, *map(str, words)], check=True, capture_output=True
    )


def time_solving(options):
    path, (_, digits) = model_path(options, "mnist"), images(options, "mnist")
    model = dawnsi.load(path)
    many = dawnsi.simulate(digits, model.operator)
    posterior = model.solve(many[0])
    timed("Mean and std, one MNIST digit", lambda: model.solve(many[0]), 50)
    timed("32 samples of it", lambda: posterior.sample(32), 50)
    timed(f"Mean and std, {len(many):,} digits", lambda: model.solve(many), 3)

    colour = dawnsi.load(model_path(options, "stl10"))
    for name, photograph in {
        "512²": skimage.data.astronaut(),
        "1411²": skimage.data.retina(),
    }.items():
        blurred = dawnsi.simulate(photograph, colour.operator)
        timed(f"Mean and std, a colour photograph of {name}", lambda b=blurred: colour.solve(b), 3)

    timed("`dawnsi --help`", python("-m", "dawnsi", "--help"))
    timed("`import torch`, for scale", python("-c", "import torch"), 3)
    with tempfile.TemporaryDirectory() as folder:
        for name, array in {"one digit": many[0], f"{len(many):,} digits": many}.items():
            np.save(file := Path(folder) / "b.npy", array)
            words = ("-m", "dawnsi", "solve", file, "--model", path, "-o", folder, "--overwrite")
            timed(f"`dawnsi solve`, {name}", python(*words), 3)


def time_ct(size, angles):
    image = skimage.transform.resize(skimage.data.shepp_logan_phantom(), (size, size)).astype("f4")
    operator, tensor = Radon(angles, size=size, detectors=size), torch.tensor(image)[None, None]
    degrees = operator.angles

    def peer():
        sinogram = skimage.transform.radon(np.where(circle, image, 0), degrees)
        skimage.transform.iradon(sinogram, degrees, filter_name=None)

    circle = np.hypot(*(np.indices(image.shape) - size // 2)) < size // 2
    name = f"CT forward and adjoint, {size}², {angles} angles"
    timed(name, lambda: operator.adjoint(operator(tensor)), 3)
    timed("The same in scikit-image", peer, 1)


def main():
    options = arguments(__doc__).parse_args()
    header("Work", "Time")
    time_solving(options)
    for size, angles in ((64, 360), (256, 180), (512, 360)):
        time_ct(size, angles)


if __name__ == "__main__":
    main()
