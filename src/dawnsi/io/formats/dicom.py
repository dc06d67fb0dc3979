"""DICOM, in the modality's units: CT numbers for CT."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
from pydicom import pixels

from dawnsi import memory
from dawnsi.errors import InputError
from dawnsi.io.signal import Signal, SpatialMetadata
from dawnsi.layout import check_size

_TO_NIFTI = np.diag([-1.0, -1, 1, 1])  # DICOM counts towards the left and the back


def read(path: Path, key: str | None, split: str | None) -> Signal:
    data = pydicom.dcmread(path)
    if "Rows" not in data:
        raise InputError(f"{path} is a DICOM file with no image in it.")
    frames = int(data.get("NumberOfFrames") or 1)
    check_size(path, (frames, data.Rows, data.Columns), 2**31)
    array = data.pixel_array
    shared = [
        *data.get("SharedFunctionalGroupsSequence", []),
        *data.get("PerFrameFunctionalGroupsSequence", []),
    ]

    def holding(sequence: str) -> list[pydicom.Dataset]:
        """Enhanced DICOM keeps in sequences, for all frames or for each, what is else at the
        top."""
        return [group[sequence][0] for group in shared if sequence in group] or [data]

    if data.PhotometricInterpretation == "PALETTE COLOR":
        array = pixels.apply_color_lut(array, data)
    elif len(scales := holding("PixelValueTransformationSequence")) == 1:
        array = pixels.apply_modality_lut(array, scales[0])
    else:
        array = np.stack(list(map(pixels.apply_modality_lut, array, scales)))
    array = array.astype(np.float32) if array.dtype.kind == "f" else array

    measures = holding("PixelMeasuresSequence")[0]
    steps = measures.get("PixelSpacing") or data.get("ImagerPixelSpacing") or ()
    spacing = dict(zip("YX", map(float, steps), strict=False))
    if depth := measures.get("SpacingBetweenSlices") or measures.get("SliceThickness"):
        spacing["Z"] = abs(float(depth))
    affine = None
    if steps and data.get("ImageOrientationPatient") and data.get("ImagePositionPatient"):
        across, down = np.reshape(np.array(data.ImageOrientationPatient, float), (2, 3))
        columns = (
            across * spacing["X"],
            down * spacing["Y"],
            np.cross(across, down) * spacing.get("Z", 1),
        )
        affine = _TO_NIFTI @ np.vstack([np.c_[*columns, data.ImagePositionPatient], [0, 0, 0, 1]])
    unit = "HU" if data.get("Modality") == "CT" else ""
    metadata = SpatialMetadata(
        spacing, "mm" * bool(spacing), unit, affine, {"series": data.get("SeriesInstanceUID")}
    )
    axes = "Z" * (frames > 1) + "YX"
    return Signal(str(path), array, axes + "C" * (array.ndim > len(axes)), metadata=metadata)


def volume(slices: Sequence[Signal]) -> Signal | None:
    """The slices of one series in their order through the body, if they are a stack of planes."""
    affines = [x.metadata.affine for x in slices]
    alike = all(
        a is not None and np.allclose(a[:3, :2], affines[0][:3, :2], atol=1e-3) for a in affines
    )
    if not alike or len({x.array.shape for x in slices}) > 1 or slices[0].axes != "YX":
        return None
    depths = np.array([a[:3, 3] @ affines[0][:3, 2] for a in affines]) / np.linalg.norm(
        affines[0][:3, 2]
    )
    order = np.argsort(depths)
    gaps = np.diff(depths[order])
    first = slices[order[0]]
    if gaps.min() < 1e-4:
        return None
    if np.ptp(gaps) > 0.1 * np.median(gaps):
        raise InputError(
            f"The slices of the series with {first.name} lie {gaps.min():.3g} to {gaps.max():.3g} "
            "mm apart. Is one missing? Else solve the slices one at a time."
        )
    array = memory.allocate((len(slices), *first.array.shape), first.array.dtype, on_disk=True)
    for target, index in zip(array, order, strict=True):
        target[:] = slices[index].array
    affine = first.metadata.affine.copy()
    affine[:3, 2] = (affines[order[-1]][:3, 3] - affine[:3, 3]) / len(gaps)
    metadata = replace(
        first.metadata, spacing=first.metadata.spacing | {"Z": float(gaps.mean())}, affine=affine
    )
    return replace(first, array=array, axes="ZYX", metadata=metadata)
