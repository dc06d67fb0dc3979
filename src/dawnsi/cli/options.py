"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

SOURCES = "a file (npy, npz, PNG, JPEG, TIFF), a folder, a quoted glob or file.npz:key."
OPERATOR = (
    "The instrument: blur:sigma=3 or blur:psf=kernel.png, with boundary=open or periodic; "
    "radon:angles=60,arc=180, with detectors=, size= and center=; or identity."
)
Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help=f"Clean signals: {SOURCES} Or a data set, such as mnist, which is downloaded.",
    ),
]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="From dawnsi train.")]
Folder = Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write to.")]
File = Annotated[Path, Option("--output", "-o", metavar="FILE", help="The file to write.")]
Axes = Annotated[
    str | None,
    Option(
        help="The array's axes, as in SYX or YXC: S counts examples, C is colour, ZYX is space."
    ),
]
Changes = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Change a setting of the method. Repeatable."),
]
Seed = Annotated[int, Option(min=0, help="Seeds the random draws.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or mps.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier results.")]
