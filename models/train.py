"""Train one of the two general models. Run it again to resume. See docs/general-models.md."""

import argparse
from pathlib import Path

import dawnsi
import examples
from dawnsi.cli.console import progress_bars
from dawnsi.io import read_model, write_model

RECIPES = {
    "blur": {
        "operator": "blur:psf=any",
        "noise": "0.002-0.2",
        "steps": 28_000,
        "settings": {"stages": 4, "schedule.batch": 6, "schedule.noise_power": 3},
    },
    "ct": {
        "operator": "radon:angles=8-360,arc=50-180",
        "noise": "0.02-15",
        "steps": 6_000,
        "settings": {"schedule.batch": 3, "schedule.noise_power": 4},
    },
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", choices=RECIPES)
parser.add_argument("output", type=Path)
parser.add_argument("--steps", type=int)
parser.add_argument("--share", default="/usr/share", help="Where the packages put their pictures")
parser.add_argument("--heads", help="For ct: mednist_headct64.npz")
options = parser.parse_args()
if options.model == "ct" and not options.heads:
    parser.error("ct needs --heads")

recipe = RECIPES[options.model] | ({"steps": options.steps} if options.steps else {})
blur = options.model == "blur"
signals = (
    examples.for_blur(options.share) if blur else examples.for_ct(options.share, options.heads)
)
with progress_bars() as progress:
    checkpoint = options.output.with_suffix(".checkpoint")
    model = dawnsi.train(signals, general=True, checkpoint=checkpoint, progress=progress, **recipe)
model.save(options.output, overwrite=True)

# Half precision halves the file, and is finer than the bfloat16 that the networks run in.
tensors, document = read_model(options.output)
weights = {f"method.{name}" for name, _ in model.method.named_parameters()}
tensors = {name: x.half() if name in weights else x for name, x in tensors.items()}
write_model(options.output, tensors, document, overwrite=True)
