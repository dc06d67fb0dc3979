"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

SOURCES = (
    "a file (TIFF, PNG, JPEG, DICOM, NIfTI, HDF5, MATLAB, NetCDF, CSV, npy, npz), a folder, a "
    "quoted glob or file.h5:key."
)
OPERATOR = (
    "The instrument: blur:sigma=3, blur:psf=kernel.png, radon:angles=60,arc=180, fanbeam:source=…, "
    "identity, mask:missing=0.5, downsample:factor=4, matrix:path=A.npy or python:module:name. "
    "Join several with +."
)
Instrument = Annotated[str | None, Option("--operator", metavar="SPEC", help=OPERATOR)]
SolveModel = Annotated[Path | None, Option("--model", metavar="FILE", help="From dawnsi train.")]
SolveMethod = Annotated[
    str | None,
    Option(
        "--method",
        help="With no model: fbp, wiener, cgls, richardson-lucy, tv, mle, tikhonov, map or "
        "langevin. With a prior for a model: map or langevin.",
    ),
]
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
        help="The array's axes, as in SYX or YXC: S counts examples, C is colour, TZYX is space."
    ),
]
Changes = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Change a setting of the method. Repeatable."),
]
Seed = Annotated[int, Option(min=0, help="Seeds the random draws.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or mps.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier results.")]
