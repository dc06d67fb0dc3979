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
    array = _pixel_values(data)
    axes = "YX"
    if frames > 1:
        axes = "ZYX"
    if array.ndim > len(axes):
        axes += "C"
    return Signal(str(path), array, axes, metadata=_spatial_metadata(data))


def _functional_groups(data: pydicom.Dataset, sequence: str) -> list[pydicom.Dataset]:
    """Enhanced DICOM keeps attributes in sequences, shared or per frame; classic DICOM does not."""
    groups = [
        *data.get("SharedFunctionalGroupsSequence", []),
        *data.get("PerFrameFunctionalGroupsSequence", []),
    ]
    found = [group[sequence][0] for group in groups if sequence in group]
    return found or [data]


def _pixel_values(data: pydicom.Dataset) -> np.ndarray:
    """The stored pixels, after the palette or the modality's rescaling."""
    array = data.pixel_array
    if data.PhotometricInterpretation == "PALETTE COLOR":
        array = pixels.apply_color_lut(array, data)
    else:
        scales = _functional_groups(data, "PixelValueTransformationSequence")
        if len(scales) == 1:
            array = pixels.apply_modality_lut(array, scales[0])
        else:
            array = np.stack(list(map(pixels.apply_modality_lut, array, scales)))
    if array.dtype.kind == "f":
        return array.astype(np.float32)
    return array


def _spatial_metadata(data: pydicom.Dataset) -> SpatialMetadata:
    measures = _functional_groups(data, "PixelMeasuresSequence")[0]
    steps = measures.get("PixelSpacing") or data.get("ImagerPixelSpacing") or ()
    spacing = dict(zip("YX", map(float, steps), strict=False))
    depth = measures.get("SpacingBetweenSlices") or measures.get("SliceThickness")
    if depth:
        spacing["Z"] = abs(float(depth))
    affine = None
    if steps and data.get("ImageOrientationPatient") and data.get("ImagePositionPatient"):
        affine = _affine(data, spacing)
    length_unit = "mm" if spacing else ""
    value_unit = "HU" if data.get("Modality") == "CT" else ""
    native = {"series": data.get("SeriesInstanceUID")}
    return SpatialMetadata(spacing, length_unit, value_unit, affine, native)


def _affine(data: pydicom.Dataset, spacing: dict[str, float]) -> np.ndarray:
    across, down = np.reshape(np.array(data.ImageOrientationPatient, float), (2, 3))
    columns = (
        across * spacing["X"],
        down * spacing["Y"],
        np.cross(across, down) * spacing.get("Z", 1),
    )
    return _TO_NIFTI @ np.vstack([np.c_[*columns, data.ImagePositionPatient], [0, 0, 0, 1]])


def volume(slices: Sequence[Signal]) -> Signal | None:
    """The slices of one series in their order through the body, if they are a stack of planes."""
    affines = [x.metadata.affine for x in slices]
    shapes = {x.array.shape for x in slices}
    if not _are_parallel(affines) or len(shapes) > 1 or slices[0].axes != "YX":
        return None
    normal = affines[0][:3, 2]
    depths = np.array([affine[:3, 3] @ normal for affine in affines]) / np.linalg.norm(normal)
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
    spacing = first.metadata.spacing | {"Z": float(gaps.mean())}
    metadata = replace(first.metadata, spacing=spacing, affine=affine)
    return replace(first, array=array, axes="ZYX", metadata=metadata)


def _are_parallel(affines: list[np.ndarray]) -> bool:
    """Whether all slices have an affine, with the same steps along X and Y."""
    if any(affine is None for affine in affines):
        return False
    return all(np.allclose(affine[:3, :2], affines[0][:3, :2], atol=1e-3) for affine in affines)
