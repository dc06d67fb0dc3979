"""Time every command and its Python call, beside the fastest peer. It needs accuracy.py's models.

The peers are ASTRA (pip install astra-toolbox), deepinv, scikit-image and the paper's recipe.
"""

import itertools
import runpy
import tempfile
from pathlib import Path

import numpy as np
import skimage.data
import skimage.transform
import torch
from rates import flops_of, matrix_rate, networks, short_runs
from tasks import arguments, header, images, model_path, row
from timing import process, seconds, shown

import dawnsi
from dawnsi.operators import Blur, Radon


def versus(name, ours, peer, theirs):
    row(name, shown(ours), peer, shown(theirs), f"{theirs / ours:.3g}")


def ct(options):
    import astra

    header("Work", "dawnsi", "Peer", "Its time", "Ratio")
    for size, views in ((256, 180), (512, 360)):
        image = skimage.transform.resize(skimage.data.shepp_logan_phantom(), (size, size)).astype(
            "f4"
        )
        operator, x = Radon(views, size=size, detectors=size), torch.tensor(image)[None, None]
        geometry = astra.create_proj_geom("parallel", 1.0, size, np.radians(operator.angles))
        theirs = astra.OpTomo(
            astra.create_projector("linear", geometry, astra.create_vol_geom(size, size))
        )

        def both(operator=operator, x=x):
            return operator.adjoint(operator(x))

        first, name = seconds(both, 1, warm=False), f"{size}² × {views}"
        peer = seconds(lambda w=theirs, x=image: w.BP(w.FP(x)), 2)
        versus(f"CT forward and adjoint, {name}", seconds(both), "ASTRA", peer)
        versus("The same, with its set-up", first, "ASTRA", peer)
        b = dawnsi.simulate(image, operator, "1%")
        ours = seconds(lambda b=b, a=operator: dawnsi.solve(b, a, method="fbp"))
        peer = seconds(lambda b=b, a=operator: skimage.transform.iradon(b.T, a.angles), 2)
        versus(f"`fbp`, {name}", ours, "scikit-image", peer)


def tv(options):
    """deepinv's ADMM gets the cheapest settings that come within 0.05 dB of our result."""
    deepinv = runpy.run_path(str(Path(__file__).parents[1] / "tests/peers.py"))["deepinv"]
    truth, blur = skimage.data.camera()[64:320, 128:384] / 255, Blur(2, boundary="periodic")
    b = dawnsi.simulate(truth.astype("f4"), blur, "1%")
    physics = deepinv.physics.BlurFFT(
        (1, 256, 256), torch.tensor(blur.kernel()).float()[None, None]
    )

    def psnr(x):
        return -10 * np.log10(np.mean(np.square(np.squeeze(np.asarray(x)) - truth)))

    def theirs(step, inner, steps):
        prior, misfit = deepinv.optim.TVPrior(n_it_max=inner), deepinv.optim.L2()
        solver = deepinv.optim.ADMM(misfit, prior, lambda_reg=5e-4, stepsize=step, max_iter=steps)
        return solver(torch.tensor(b)[None, None], physics)

    goal = psnr(dawnsi.solve(b, blur, method="tv").mean) - 0.05
    settings = itertools.product((100.0, 200.0), (10, 14, 20), (8, 12, 16, 20, 28))
    reached = next(
        x for x in sorted(settings, key=lambda x: x[1] * x[2]) if psnr(theirs(*x)) >= goal
    )
    ours = seconds(lambda: dawnsi.solve(b, blur, method="tv"))
    versus("`tv`, 256²", ours, "deepinv", seconds(lambda: theirs(*reached), 3))


def sampling(options):
    for task in ("mnist", "stl10"):
        model, signals = dawnsi.load(model_path(options, task)), images(options, task)[1][:40]
        b = dawnsi.simulate(signals[:1], model.operator)
        paper = dawnsi.train(
            signals,
            model.operator,
            recipe="paper",
            steps=1,
            settings={"schedule.batch": 2, "schedule.checked": 1},
        )
        # Its 100 steps cost alike, so 2 are timed.
        solved = [x.solve(b, force=True) for x in (model, paper.adjusted(steps=2))]
        times = (seconds(lambda x=x: x.sample(32), n) for x, n in zip(solved, (51, 7), strict=True))
        versus(
            f"32 samples, {signals.shape[1]}²", next(times), "The paper's recipe", 50 * next(times)
        )


def calls(options):
    model, (examples, digits) = dawnsi.load(model_path(options, "mnist")), images(options, "mnist")
    many, peak = dawnsi.simulate(digits, model.operator), matrix_rate()
    one, blur, radon = model.solve(many[0]), Blur(2), Radon(60, size=256)
    photograph = dawnsi.simulate(skimage.data.astronaut(), blur, "2%")
    sinogram = dawnsi.simulate(skimage.data.shepp_logan_phantom()[72:328, 72:328], radon, "1%")
    header("Python call", "Time", f"Share of the {peak / 1e9:.0f} GFLOP/s of a matrix product")
    for name, work, repeats in (
        ("`simulate`, 10,000 digits", lambda: dawnsi.simulate(digits, model.operator), 1),
        ("`solve`, one digit", lambda: model.solve(many[0]), 30),
        ("32 samples of it", lambda: one.sample(32), 30),
        ("`solve`, 2,000 digits", lambda: model.solve(many[:2000]), 1),
        ("`solve`, 512² grey, general model", lambda: dawnsi.solve(photograph[..., 1], blur), 3),
        ("`solve`, 512² colour, general model", lambda: dawnsi.solve(photograph, blur), 3),
        ("`solve`, CT of 256² × 60, general model", lambda: dawnsi.solve(sinogram, radon), 1),
        (
            "`train`, 100 steps on digits",
            lambda: dawnsi.train(examples[:9000], model.operator, steps=100),
            1,
        ),
    ):
        flops, time = flops_of(work), seconds(work, repeats, warm=False)
        row(name, shown(time), f"{flops / time / peak:.0%}" if flops else "")


def commands(options):
    path, digits = model_path(options, "mnist"), images(options, "mnist")[1]
    with tempfile.TemporaryDirectory() as name:
        folder, colour = Path(name), model_path(options, "stl10")
        many = dawnsi.simulate(digits, dawnsi.load(path).operator)
        large = np.pad(
            skimage.data.retina()[300:1100, 300:1100], [(0, 3296), (0, 3296), (0, 0)], "symmetric"
        )
        arrays = {"one": many[0], "many": many, "clean": digits[:200]}
        for side in (1296, 4096):
            blurred = dawnsi.simulate(large[:side, :side], dawnsi.load(colour).operator, "2%")
            arrays[side] = blurred.clip(0, 255).round().astype(np.uint8)
        arrays["grey"] = arrays[4096][..., 1]
        for key, array in arrays.items():
            np.save(folder / f"{key}.npy", array)
        out, solve = f"-o {folder}/out --overwrite", f"solve {folder}"
        header("Command", "Time", "Peak memory")
        time, memory = process("-c", "import torch", repeats=3)
        row("`import torch`, for scale", shown(time), memory)
        for label, line, repeats in (
            ("`--help`", "--help", 3),
            ("`info`", f"info {path}", 1),
            ("`demo`", f"demo {out}", 1),
            (
                "`simulate`, 200 digits",
                f"simulate {folder}/clean.npy --operator blur:sigma=3 -o {folder}/b.npy",
                1,
            ),
            (
                "`evaluate`, 200 digits",
                f"evaluate {folder}/clean.npy --model {path} --samples 3 {out}",
                1,
            ),
            ("`solve`, one digit", f"{solve}/one.npy --model {path} {out}", 3),
            ("`solve`, 10,000 digits", f"{solve}/many.npy --model {path} {out}", 1),
            (
                "`solve`, 1,296² colour, the STL-10 model",
                f"{solve}/1296.npy --model {colour} {out}",
                1,
            ),
            ("The same, 4,096²", f"{solve}/4096.npy --model {colour} {out}", 1),
            ("The same, general model", f"{solve}/4096.npy --operator blur:sigma=3 {out}", 1),
            ("The same, in grey", f"{solve}/grey.npy --operator blur:sigma=3 {out}", 1),
            (
                "`solve`, the tooth, `fbp`",
                f"solve {options.data}/measured/tooth.h5 --method fbp {out}",
                1,
            ),
            ("The same, general model", f"solve {options.data}/measured/tooth.h5 {out}", 1),
        ):
            time, memory = process("-m", "dawnsi", *line.split(), repeats=repeats)
            row(label, shown(time), memory)


if __name__ == "__main__":
    parts = {x.__name__: x for x in (ct, tv, sampling, short_runs, networks, calls, commands)}
    parser = arguments(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    chosen = parser.parse_args()
    for part in chosen.parts:
        parts[part](chosen)
