"""Coverage, sample spread and refusals, for the models that accuracy.py trained."""

import numpy as np
from scipy import ndimage
from tasks import TASKS, arguments, header, images, model_path, row

import dawnsi
from dawnsi.evaluation import Diagnostics

NOISES = ("1%", "5%", "15%")
SAMPLED_PIXELS = 600_000


def counted(name, test):
    """Every pixel; but for MNIST, whose background is trivial, those within 2 of a stroke."""
    if not name.startswith("mnist"):
        return np.ones(test.shape, bool)
    return ndimage.binary_dilation(test > 25, iterations=2, axes=(1, 2))


def share(posterior, status):
    return f"{np.mean([verdict.status == status for verdict in posterior.verdicts]):.2%}"


def calibration_row(name, model, test, noise):
    noisy = dawnsi.simulate(test, model.operator, noise)
    posterior, pixels = model.solve(noisy, force=True), counted(name, test)
    coverage = [
        f"{((lower <= test) & (test <= upper))[pixels].mean():.1%}"
        for lower, upper in map(posterior.interval, (0.5, 0.9))
    ]
    some = slice(SAMPLED_PIXELS // (test.shape[1] * test.shape[2]) * (2 if test.ndim == 3 else 1))
    samples = model.solve(noisy[some], force=True).sample(4, seed=0)
    truth, diagnostics = posterior.layout.to_batch(test[some]), Diagnostics()
    diagnostics.add_samples(
        truth, np.stack([posterior.layout.to_batch(samples[:, k]) for k in range(4)], axis=1)
    )
    spread = [f"{ratio:.3f}" for ratio in diagnostics.summary()["spread_over_error"].values()]
    row(name, noise, *coverage, *spread, share(posterior, "widened"), share(posterior, "refused"))


def refusal_row(name, model, test):
    def refused(operator, noise, factor=1):
        noisy = factor * dawnsi.simulate(test, operator, noise)
        return share(model.solve(noisy, force=True), "refused")

    spec = TASKS[name].operator
    narrow = refused(spec.replace("sigma=3", "sigma=1.5"), "1%") if "blur" in spec else ""
    row(name, narrow, refused(spec, "5%", 255), refused(spec, "5%", 1 / 255), refused(spec, "40%"))


def mismatch_row(name, model, test, width):
    noisy = dawnsi.simulate(test, TASKS[name].operator.replace("=3", f"={width}"), "1%")
    posterior = model.solve(noisy, force=True)
    lower, upper = posterior.interval(0.9)
    given = np.array([verdict.status != "refused" for verdict in posterior.verdicts])
    pixels = counted(name, test) & given.reshape(-1, *[1] * (test.ndim - 1))
    coverage = ((lower <= test) & (test <= upper))[pixels].mean()
    row(name, width, share(posterior, "widened"), share(posterior, "refused"), f"{coverage:.1%}")


def main():
    options = arguments(__doc__).parse_args()
    cases = [
        (name, dawnsi.load(model_path(options, name)), images(options, name)[1])
        for name in options.tasks
    ]
    header(
        *("Task", "Noise", "50% covers", "90% covers"),
        *("Spread: pixel", "4×4", "16×16", "Widened", "Refused"),
    )
    for case in cases:
        for noise in NOISES:
            calibration_row(*case, noise)
    print()
    header("Task", "Blur half as wide, 1% noise", "Times 255", "Over 255", "40% noise")
    for case in cases:
        refusal_row(*case)
    print()
    header("Task", "True σ, at 1% noise", "Widened", "Refused", "90% covers, of the rest")
    for name, model, test in cases:
        for width in (2.7, 2.85, 3.15, 3.3) if "blur" in TASKS[name].operator else ():
            mismatch_row(name, model, test[:1000], width)


if __name__ == "__main__":
    main()
