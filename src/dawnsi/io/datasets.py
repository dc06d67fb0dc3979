"""The paper's data sets by name, from their official files."""

import gzip
import re
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from dawnsi.errors import InputError

SPLITS = ("train_images", "test_images")
_STL_SIDE = 64


class Source(NamedTuple):
    url: str
    md5: str

    @property
    def file(self) -> str:
        return self.url.rpartition("/")[2].partition("?")[0]


class Dataset(NamedTuple):
    read: Callable[[Path, bool], np.ndarray]
    """Given the file, and whether the training split is wanted."""
    training: Source
    test: Source | None = None
    """If the test split has a file of its own."""


def _idx(path: Path, training: bool) -> np.ndarray:
    """Four big-endian integers (a magic number, then the shape), and a byte a pixel."""
    content = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(content, ">u4", 3, offset=4)
    return np.frombuffer(content, np.uint8, offset=16).reshape(shape)


def _members(path: Path, pattern: str) -> Iterator[tuple[str, IO[bytes]]]:
    with tarfile.open(path, "r:gz") as archive:
        for member in archive:
            if not re.search(pattern, member.name):
                continue
            file = archive.extractfile(member)
            if file:
                yield member.name, file


def _cifar(path: Path, training: bool) -> np.ndarray:
    """Each record is a label byte, then three planes in row order."""
    pattern = r"/data_batch_\d\.bin$" if training else r"/test_batch\.bin$"
    batches = sorted((name, file.read()) for name, file in _members(path, pattern))
    records = np.frombuffer(b"".join(content for _, content in batches), np.uint8).reshape(-1, 3073)
    return records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)


def _stl(path: Path, training: bool) -> np.ndarray:
    """Three 96² planes in column order. As in the paper, training takes the unlabelled too."""
    from PIL import Image

    pattern = r"/(train|unlabeled)_X\.bin$" if training else r"/test_X\.bin$"
    images = []
    for _, file in _members(path, pattern):
        while record := file.read(3 * 96**2):
            image = Image.fromarray(np.frombuffer(record, np.uint8).reshape(3, 96, 96).T)
            images.append(np.asarray(image.resize((_STL_SIDE,) * 2, Image.Resampling.BILINEAR)))
    return np.stack(images)


def _medmnist(path: Path, training: bool) -> np.ndarray:
    with np.load(path) as archive:
        if training:
            return archive["train_images"]
        return archive["test_images"]


_MNIST = "https://ossci-datasets.s3.amazonaws.com/mnist/{}-images-idx3-ubyte.gz"
_CIFAR = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
_STL = "https://cs.stanford.edu/~acoates/stl10/stl10_binary.tar.gz"
_ORGANS = "https://zenodo.org/records/10519652/files/organ{}mnist_64.npz?download=1"
DATASETS = {
    "mnist": Dataset(
        _idx,
        Source(_MNIST.format("train"), "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
        Source(_MNIST.format("t10k"), "9fb629c4189551a2d022fa330f9573f3"),
    ),
    "cifar10": Dataset(_cifar, Source(_CIFAR, "c32a1d4ab5d03f1284b67883e8d87530")),
    "stl10": Dataset(_stl, Source(_STL, "91f7769df0f17e558f3565bffb0c7dfb")),
    "organamnist": Dataset(
        _medmnist, Source(_ORGANS.format("a"), "2dcccc29b88e6da5a01161ef20cda288")
    ),
    "organcmnist": Dataset(
        _medmnist, Source(_ORGANS.format("c"), "3ce34a8724ea6f548e6db4744d03b6a9")
    ),
}


def read_dataset(name: str, split: str, folder: Path | None = None) -> np.ndarray:
    """One split as uint8, from the official file in `folder`, or else in the download cache."""
    if split not in SPLITS:
        raise InputError(f"Pick a split of {name}: {name}:{SPLITS[0]} or {name}:{SPLITS[1]}.")
    dataset = DATASETS[name]
    training = split == SPLITS[0]
    source = dataset.training
    if not training and dataset.test is not None:
        source = dataset.test
    return dataset.read(_fetch(source, folder), training)


def _fetch(source: Source, folder: Path | None) -> Path:
    import pooch

    if folder and (folder / source.file).is_file():
        path = folder / source.file
        if pooch.file_hash(path, "md5") != source.md5:
            raise InputError(f"{path} fails its checksum. Get it again from {source.url}")
        return path
    cache = pooch.create(pooch.os_cache("dawnsi"), "", env="DAWNSI_DATA").abspath
    try:
        return Path(pooch.retrieve(source.url, f"md5:{source.md5}", source.file, cache))
    except (OSError, ValueError) as error:
        cause = type(error).__name__
        if isinstance(error, ValueError):
            cause = "it fails its checksum"
        raise InputError(
            f"Cannot download {source.url} ({cause}). Try again, or put {source.file} in {cache}."
        ) from error
