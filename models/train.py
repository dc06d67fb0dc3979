"""Train one of the two general models. Run it again to resume. See docs/general-models.md."""

import argparse
from pathlib import Path

import dawnsi
import examples
from dawnsi.cli.console import progress_bars
from dawnsi.model.model import GENERAL

RECIPES = {
    "blur": ("blur:psf=any", "0.002-0.2", 20_000, 4, 3.5),
    "ct": ("radon:angles=8-360,arc=50-180", "0.02-15", 6_000, 3, 4),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", choices=RECIPES)
parser.add_argument(
    "--share", default="/usr/share", help="Where the wallpaper packages put their files"
)
parser.add_argument("--heads", help="For ct: mednist_headct64.npz")
parser.add_argument("--steps", type=int)
options = parser.parse_args()

operator, noise, steps, batch, power = RECIPES[options.model]
blur = options.model == "blur"
signals = (
    examples.for_blur(options.share) if blur else examples.for_ct(options.share, options.heads)
)
with progress_bars() as progress:
    model = dawnsi.train(
        signals,
        operator,
        noise,
        general=True,
        steps=options.steps or steps,
        settings={"schedule.batch": batch, "schedule.noise_power": power},
        checkpoint=Path(f"general-{options.model}.checkpoint"),
        progress=progress,
    )
    if blur:
        settings = {"schedule.batch": 6, "schedule.checked": 12}
        model = dawnsi.train(
            examples.with_grain(signals), start=model, steps=2200, settings=settings, seed=1
        )
model.save(GENERAL[f"general-{options.model}"], overwrite=True)
