"""Hold a refactoring to the results from before it.

    python benchmarks/regression.py record FOLDER     # on the old code
    python benchmarks/regression.py compare FOLDER    # on the new code

`record` trains a small model of every method and solves with every kind of operator. `compare`
solves the same problems with the recorded model files, trains the same models again, and prints
each result that differs. Run both on one machine, with the same number of threads.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import scipy.sparse
import skimage.data
import torch

import dawnsi
from dawnsi.operators import Blur, Function, Mask, Parametric, Radon

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from signals import discs

PHOTOGRAPH = skimage.data.astronaut()[40:168, 160:288]
GREY = PHOTOGRAPH[..., 1]
SLICE = skimage.data.shepp_logan_phantom().reshape(50, 8, 50, 8).mean((1, 3))
SHAKE = np.pad(np.tril(np.ones((5, 5))) ** 2 * np.arange(1, 6), 1)
MATRIX = np.random.default_rng(0).normal(size=(40, 64))
SMALL = {"encoder.widths": (8, 8), "velocity.widths": (8, 8)}
PAPER = {"widths": (8, 8), "blocks": 1, "steps": 2, "samples": 4}


def cube(x):
    return x**3 / 1e4


TRAINED = {
    "dawn": ("dawn", "blur:sigma=1.5", "0-20%", SMALL),
    "photons": ("dawn", "identity", "poisson", SMALL),
    "holes": ("dawn", "mask:missing=0.3", "1-5%", SMALL),
    "ct": ("dawn", "radon:angles=12", "0-20%", SMALL),
    "coarse": ("dawn", "blur:sigma=1+downsample:factor=2", "1-5%", SMALL),
    "family": ("dawn", "blur:sigma=1-2", "1-5%", SMALL | {"schedule.batch": 4}),
    "direct": ("dawn", cube, "1-5%", SMALL),
    "regression": ("regression", "blur:sigma=1", "1-5%", {}),
    "unfolding": ("unfolding", "blur:sigma=1", "1-5%", {}),
    "pca": ("pca", None, None, {}),
    "flow": ("flow", None, None, {"steps": 20}),
    "autoregressive": ("autoregressive", None, None, {"steps": 20}),
    "vae": ("vae", None, None, {"steps": 20}),
    "dawn-paper": ("dawn-paper", "blur:sigma=1", "0-20%", PAPER),
    "daw": ("daw", "radon:angles=12", "0-20%", PAPER),
    "diffusion": ("diffusion", "blur:sigma=1", "0-20%", PAPER),
    "unrolled": ("unrolled", "blur:sigma=1", "0-20%", {"scales": 1}),
}


def outputs(posterior):
    found = {"mean": posterior.mean, "noise": posterior.noise}
    found["widening"] = [verdict.widening for verdict in posterior.verdicts]
    found["severity"] = [verdict.severity for verdict in posterior.verdicts]
    found |= posterior.details
    if posterior.std is not None:
        found["std"] = posterior.std
        found["upper"] = posterior.interval(0.9)[1]
        found["samples"] = posterior.sample(2, seed=0)
    return found


def solved(truth, operator, added="3%", stated=None, **options):
    measurement = dawnsi.simulate(truth, operator, added)
    return outputs(dawnsi.solve(measurement, stated or operator, force=True, **options))


def without_training():
    for method in ("wiener", "cgls", "richardson-lucy", "tv", None):
        yield f"{method} blur", solved(PHOTOGRAPH, Blur(psf=SHAKE), method=method)
        yield f"{method} photons", solved(GREY, Blur(1.5), "poisson:gain=2", method=method)
        yield f"{method} ct", solved(SLICE, Radon(20), "1%", method=method)
        yield f"{method} tiles", solved(GREY, Blur(1), method=method, tile=100)
        yield f"{method} stated", solved(GREY, Blur(1), method=method, noise="3%")
    yield "windows", solved(np.tile(GREY, (7, 6)), Blur(1), method="tv")
    yield "general windows", solved(np.tile(GREY, (7, 6)), Blur(1))
    yield "stains", solved(PHOTOGRAPH[..., :2] * [1, 50], Blur(1))
    yield "turned", solved(GREY, Blur(psf=SHAKE), "1%", Blur(psf=np.flip(SHAKE)))
    yield "too wide", solved(GREY, Blur(1), "0.5%", Blur(2))
    yield "width", solved(GREY, Blur(2), "1%", "blur:sigma=auto", method="wiener")
    yield "axis", solved(SLICE, Radon(60, center=33), "1%", Radon(60, center="auto"), method="fbp")
    yield "fan", solved(SLICE, "fanbeam:angles=40,source=100", "1%", method="fbp")
    yield "fixed mask", solved(GREY, Mask(GREY % 5 > 0), method="tv")
    yield "stack", solved(discs(300), Blur(1), method="cgls")
    small = discs(2, (8, 8))
    sparse = dawnsi.operators.Matrix(scipy.sparse.csr_array(MATRIX), (8, 8))
    for method in ("mle", "tikhonov", "map", "langevin"):
        yield f"{method} blur", solved(small, Blur(1), 4, method=method, noise=4)
        yield f"{method} matrix", solved(small, sparse, 4, method=method, noise=4)
    options = {"settings": {"prior": "tikhonov", "weight": 0.1}, "noise": 0.05}
    line = np.linspace(1, 2, 8)
    yield "function", solved(line, Function(torch.tanh), 0.05, method="map", **options)
    gain = Parametric(lambda x, theta: torch.cat([x, x * theta[..., None]], 2), 1, 1, size=8)
    yield "parameters", solved(line, gain, 0.05, method="langevin", **options)


def with_training(folder, recording):
    examples, truth = discs(120, (12, 12)), discs(3, (12, 12), seed=1)
    for name, (method, operator, noise, settings) in TRAINED.items():
        path = folder / f"{name}.safetensors"
        model = dawnsi.train(examples, operator, noise, method=method, settings=settings, steps=6)
        if recording:
            model.save(path, overwrite=True)
        instrument = Blur(1.5) if operator is None or name == "family" else operator
        added = "poisson:gain=2" if noise == "poisson" else "3%"
        stated = instrument if name != "ct" and name != "daw" else model.operator
        yield f"{name} file", solved(truth, instrument, added, stated, model=path)
        yield f"{name} trained", solved(truth, instrument, added, stated, model=model)
    metrics = dawnsi.evaluate(truth, folder / "dawn.safetensors").metrics
    yield "evaluate", {key: metrics[key] for key in ("psnr", "crps", "misfit")}
    for name, operator in {"blur": Blur(1.5), "ct": Radon(12)}.items():
        settings = {"schedule.checked": 1, "schedule.batch": 2}
        model = dawnsi.train(
            discs(20, (32, 32)), operator, start="general", steps=2, settings=settings
        )
        yield f"tuned {name}", solved(discs(1, (32, 32), 1)[0], operator, model=model)


def difference(found, recorded):
    """The RMS difference, as a share of the recorded values' RMS."""
    found, recorded = np.asarray(found, float), np.asarray(recorded, float)
    if found.shape != recorded.shape or (np.isnan(found) != np.isnan(recorded)).any():
        return np.inf
    return np.sqrt(np.nansum((found - recorded) ** 2) / (np.nansum(recorded**2) or 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    recording = options.action == "record"
    options.folder.mkdir(exist_ok=True)
    cases = dict(without_training()) | dict(with_training(options.folder, recording))
    results = {f"{case}: {key}": x for case, found in cases.items() for key, x in found.items()}
    if recording:
        np.savez(options.folder / "results.npz", **results)
        return
    recorded = np.load(options.folder / "results.npz")
    gaps = {key: difference(results.get(key, []), recorded[key]) for key in recorded}
    changed = {key: float(f"{gap:.2g}") for key, gap in gaps.items() if gap > 1e-6}
    print(json.dumps(changed, indent=1))
    print(f"{len(gaps) - len(changed)} of {len(gaps)} results are the same.")


if __name__ == "__main__":
    main()
