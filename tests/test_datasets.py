"""Named data sets, as small files in the official formats on a loopback server."""

import functools
import gzip
import hashlib
import http.server
import io
import struct
import tarfile
import threading

import numpy as np
import pytest
from signals import discs

from dawnsi import InputError
from dawnsi.io import DATASETS, read_dataset, read_signals
from dawnsi.io.datasets import Source

GREY = discs(5, (28, 28))
COLOUR = np.moveaxis(discs(15, (32, 32)).reshape(5, 3, 32, 32), 1, -1)


def idx(images):
    return gzip.compress(struct.pack(">4I", 2051, *images.shape) + images.tobytes())


def tar(members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, content in members.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def cifar(images):
    return b"".join(b"\7" + b"".join(x[..., c].tobytes() for c in range(3)) for x in images)


def stl(images):
    large = images.repeat(3, 1).repeat(3, 2)
    return b"".join(x[..., c].tobytes(order="F") for x in large for c in range(3))


def medmnist():
    np.savez(buffer := io.BytesIO(), train_images=GREY[:3], val_images=GREY, test_images=GREY[3:])
    return buffer.getvalue()


CIFAR = {"data_batch_2": COLOUR[2:3], "test_batch": COLOUR[3:], "data_batch_1": COLOUR[:2]}
STL = {"test_X": COLOUR[3:], "train_X": COLOUR[:1], "unlabeled_X": COLOUR[1:3]}
FILES = {
    "mnist": [idx(GREY[:3]), idx(GREY[3:])],
    "cifar10": [tar({f"cifar-10-batches-bin/{k}.bin": cifar(x) for k, x in CIFAR.items()})],
    "stl10": [tar({f"stl10_binary/{k}.bin": stl(x) for k, x in STL.items()})],
    "organamnist": [medmnist()],
    "organcmnist": [medmnist()],
}
EXPECTED = {"cifar10": COLOUR, "stl10": COLOUR.repeat(2, 1).repeat(2, 2)}


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The folder that every data set's address now points to."""
    (folder := tmp_path / "served").mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    monkeypatch.setenv("DAWNSI_DATA", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for name, dataset in DATASETS.items():
            sources = []
            for source, content in zip(filter(None, dataset[1:]), FILES[name], strict=True):
                (folder / source.file).write_bytes(content)
                url = f"http://127.0.0.1:{server.server_port}/{source.file}?download=1"
                sources.append(Source(url, hashlib.md5(content).hexdigest()))
            monkeypatch.setitem(DATASETS, name, type(dataset)(dataset.read, *sources))
        yield folder
        server.shutdown()


@pytest.mark.parametrize("name", DATASETS)
def test_a_set_is_downloaded_once_and_read_upright(served, name):
    splits = [read_signals(name, "train_images"), read_signals(f"{name}:test_images")]
    found = np.concatenate([signals[0].array for signals in splits])
    assert len(splits[0][0].array) == 3
    assert np.abs(found - EXPECTED.get(name, GREY) * 1.0).mean() <= (3 if name == "stl10" else 0)
    for file in served.iterdir():
        file.unlink()
    np.testing.assert_array_equal(read_dataset(name, "test_images"), found[3:])


def test_a_folder_serves_without_a_download(served, tmp_path):
    np.testing.assert_array_equal(read_dataset("mnist", "test_images", served), GREY[3:])
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("from_folder", [False, True])
def test_a_changed_file_is_refused(served, tmp_path, from_folder):
    (served / "t10k-images-idx3-ubyte.gz").write_bytes(idx(GREY))
    with pytest.raises(InputError, match="checksum"):
        read_dataset("mnist", "test_images", served if from_folder else None)
    assert not list(tmp_path.glob("cache/*"))


def test_a_failed_download_says_where_to_put_the_file(served):
    (served / "cifar-10-binary.tar.gz").unlink()
    with pytest.raises(InputError, match=r"put cifar-10-binary\.tar\.gz in .*cache"):
        read_signals("cifar10", "train_images")
