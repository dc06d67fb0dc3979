"""The model file: safetensors, with one JSON document in its metadata."""

import json
import os
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from dawnsi.errors import InputError
from dawnsi.io.migrations import migrated
from dawnsi.io.output import new_file

FORMAT_VERSION = 3
_KEY = "dawnsi"


def write_model(
    path: str | os.PathLike[str],
    tensors: dict[str, Tensor],
    document: dict[str, Any],
    overwrite: bool,
) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    metadata = {_KEY: json.dumps(document | {"format_version": FORMAT_VERSION})}
    with new_file(Path(path), overwrite) as draft:
        draft.write_bytes(safetensors.torch.save(plain, metadata))


def read_model(path: str | os.PathLike[str]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    if not Path(path).is_file():
        raise InputError(f"There is no model file at {path}. Check the path, or train a model.")
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            document = json.loads((file.metadata() or {})[_KEY])
            newer = document["format_version"] > FORMAT_VERSION
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a whole dawnsi model: it is truncated, damaged or another kind of "
            "file. Copy it again, or train a model."
        ) from error
    if newer:
        raise InputError(
            f"{path} has format version {document['format_version']}, and this release reads up to "
            f"{FORMAT_VERSION}. Upgrade dawnsi."
        )
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise InputError(f"{path} is damaged: it holds NaN or infinite weights. Copy it again.")
    return migrated(tensors, document)
