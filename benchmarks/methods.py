"""Every kind of method on one task: MNIST under the paper's blur, at 5% noise."""

import time

from tasks import TASKS, arguments, header, images, row

import dawnsi
from dawnsi.evaluation import psnr
from dawnsi.specs import as_operator

UNTRAINED = {
    "mle": [{"steps": steps} for steps in (5, 10, 20, 40)],
    "tikhonov": [{"weight": weight} for weight in (1e-4, 2e-4, 4e-4)],
    "wiener": [{}],
    "cgls": [{}],
    "richardson-lucy": [{}],
    "tv": [{}],
}
METHODS = {
    "pca": [{}],
    "flow": [{}, {"space": "signal"}],
    "autoregressive": [{}],
    "vae": [{}, {"solver": "langevin"}],
    "unfolding": [{}],
    "regression": [{}],
    "dawn": [{}],
}

parser = arguments(__doc__)
parser.add_argument("--minutes", type=float, default=1)
parser.add_argument("--methods", nargs="+", default=[*UNTRAINED, *METHODS])
options = parser.parse_args()
training, test = images(options, "mnist")
operator = as_operator(TASKS["mnist"].operator)
measurements = dawnsi.simulate(test := test[:200], operator, "5%")


def scored(number, **solver):
    start = time.perf_counter()
    found = dawnsi.solve(measurements[:number], operator, **solver)
    seconds, truth = (time.perf_counter() - start) / number, test[:number] * 1.0
    bounds = found.std is not None and found.interval(0.9)
    covered = f"{((bounds[0] <= truth) & (truth <= bounds[1])).mean():.0%}" if bounds else ""
    return psnr(truth, found.mean.clip(0, 255), 255).mean(), covered, f"{1000 * seconds:.3g} ms"


header("Method", "Training", "Digits", "PSNR", "90% covers", "A digit takes")
for method in options.methods:
    if method in UNTRAINED:
        score, *rest = max(scored(200, method=method, settings=x) for x in UNTRAINED[method])
        row(method + ", tuned" * bool(UNTRAINED[method][1:]), "", 200, f"{score:.2f}", *rest)
        continue
    if not (path := options.models / f"mnist-{method}.safetensors").exists():
        dawnsi.train(training, operator, method=method, minutes=options.minutes).save(path)
    for settings in METHODS[method]:
        model, number = dawnsi.load(path), 10 if "solver" in settings else 200
        score, *rest = scored(number, model=model, settings=settings)
        name = " ".join([method, *(f"{key}={value}" for key, value in settings.items())])
        row(name, f"{model.card.seconds:.0f} s", number, f"{score:.2f}", *rest)
