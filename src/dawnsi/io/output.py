"""Outputs appear whole or not at all, and replace nothing unasked."""

import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from dawnsi.errors import InputError


def check_file(path: Path, overwrite: bool) -> None:
    """Fail now, before the work, if `path` cannot be written."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if path.exists() and not overwrite:
        raise _already_exists(path)
    _nearest_folder(path.parent)


def check_folder(path: Path, overwrite: bool, results: Collection[str]) -> None:
    """A folder may exist and hold other files, but none of `results` unless they are to go."""
    _nearest_folder(path)
    for name in results:
        check_file(path / name, overwrite)


@contextmanager
def new_file(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a draft path, which becomes `path` if all goes well."""
    with new_folder(path.parent, overwrite, [path.name]) as draft:
        yield draft / path.name


@contextmanager
def new_folder(path: Path, overwrite: bool, results: Collection[str]) -> Iterator[Path]:
    """Yield a draft folder, whose files move to `path` if all goes well.

    `results` names the files of this run and of the last. Those that are not written again are
    removed, so that old and new never mix.
    """
    check_folder(path, overwrite, results)
    with tempfile.TemporaryDirectory(prefix=".dawnsi-", dir=_nearest_folder(path)) as name:
        try:
            yield Path(name)
        except OSError as error:
            if error.errno and not error.filename:  # as when the disk is full
                error.filename = str(path)
            raise
        check_folder(path, overwrite, results)
        path.mkdir(parents=True, exist_ok=True)
        written = {file.name: file for file in Path(name).iterdir()}
        for file in written.values():
            file.replace(path / file.name)
        for stale in set(results) - set(written):
            (path / stale).unlink(missing_ok=True)


def _nearest_folder(path: Path) -> Path:
    """The path or its nearest ancestor that exists, which must be a writable folder."""
    path = path.absolute()
    folder = next(place for place in (path, *path.parents) if place.exists())
    if not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder. Choose another output path.")
    if not os.access(folder, os.W_OK):
        raise InputError(f"You may not write to {folder}. Choose another output path.")
    return folder


def _already_exists(path: Path) -> InputError:
    return InputError(
        f"{path} already exists. Choose another output, or replace it with --overwrite "
        "(overwrite=True)."
    )
