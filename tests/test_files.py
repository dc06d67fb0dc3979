"""Files as people save them."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from signals import discs

from dawnsi import InputError
from dawnsi.inputs import as_batches
from dawnsi.io import new_folder, read_one, read_signals, write_array
from dawnsi.specs import as_operator

GREY = discs(1, (12, 20))[0]
COLOUR = np.moveaxis(discs(3, (12, 20)), 0, -1).copy()
STACK = discs(3, (12, 20)).astype(np.uint16) * 15


def as_read(path):
    (batch,) = as_batches(read_signals(path), None, 2)
    return batch


def palette_image():
    image = Image.fromarray(GREY)
    image.putpalette([value for i in range(256) for value in (i, 255 - i, 0)])
    return image


PALETTE = np.stack([GREY, 255 - GREY, 0 * GREY], -1)
HOLE = np.where(GREY > 100, 0, 255).astype(np.uint8)
PICTURES = {
    "grey": (Image.fromarray(GREY), GREY),
    "grey as RGB": (Image.fromarray(GREY).convert("RGB"), GREY),
    "colour": (Image.fromarray(COLOUR), COLOUR),
    "16 bits": (Image.fromarray(STACK[0]), STACK[0]),
    "palette": (palette_image(), PALETTE),
    "transparent": (Image.fromarray(np.dstack([COLOUR, HOLE])), COLOUR | ~HOLE[..., None]),
    "transparent grey": (Image.fromarray(np.dstack([GREY, HOLE])), GREY | ~HOLE),
}


@pytest.mark.parametrize("suffix", [".PNG", ".tif"])
@pytest.mark.parametrize("kind", PICTURES)
def test_pictures_read_as_a_viewer_shows_them(tmp_path, kind, suffix):
    image, expected = PICTURES[kind]
    image.save(path := tmp_path / f"é 1{suffix}", compression="tiff_lzw")
    np.testing.assert_array_equal(read_one(path).array, expected)


def test_16_bit_colour_keeps_its_bits(tmp_path):
    (path := tmp_path / "deep.png").write_bytes(imagecodecs.png_encode(COLOUR * np.uint16(15)))
    np.testing.assert_array_equal(read_one(path).array, COLOUR * np.uint16(15))


def test_a_jpeg_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(path := tmp_path / "a.jpg", exif=exif, quality=100)
    np.testing.assert_allclose(read_one(path).array, GREY * 1.0, atol=3)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: tifffile.imwrite(path, STACK, imagej=True, metadata={"axes": "ZYX"}),
        lambda path: tifffile.imwrite(path, STACK, photometric="minisblack", byteorder=">"),
        lambda path: tifffile.imwrite(path, STACK, photometric="minisblack", metadata=None),
        lambda path: [tifffile.imwrite(path, page, append=True) for page in STACK],
    ],
)
def test_a_stack_of_three_pages_is_not_colour(tmp_path, write):
    write(path := tmp_path / "stack.tif")
    np.testing.assert_array_equal(as_read(path), STACK[:, None])


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".tif"])
@pytest.mark.parametrize(
    ("array", "axes"),
    [(GREY, "YX"), (COLOUR, "YXC"), (STACK, "SYX"), (COLOUR[None, ..., :2], "SYXC")],
)
def test_results_read_back_alike(tmp_path, array, axes, suffix):
    write_array(path := tmp_path / f"mean{suffix}", array.astype(np.float32), axes)
    np.testing.assert_array_equal(as_read(path), as_batches(array, axes, 2)[0])


def test_a_folder_is_read_in_natural_order_without_its_litter(tmp_path):
    for name, side in {"b 10.png": 9, "B 2.PNG": 8, "a.jpeg": 7}.items():
        Image.fromarray(GREY[:side]).save(tmp_path / name)
    for name in (".DS_Store", "._a.png", "Thumbs.db", "notes.txt"):
        (tmp_path / name).write_text("litter")
    assert [len(signal.array) for signal in read_signals(tmp_path)] == [7, 8, 9]
    assert len(read_signals(f"{tmp_path}/b*.png")) == 1


def test_earlier_results_in_a_folder_are_not_input(tmp_path):
    (tmp_path / "out").mkdir()
    for name in ("a.png", "out/overview.png", "out/mean.tif"):
        Image.fromarray(GREY).save(tmp_path / name)
    (tmp_path / "out/summary.json").write_text("{}")
    assert len(read_signals(tmp_path)) == 1


def test_pages_of_another_size_are_not_dropped_but_a_thumbnail_is(tmp_path):
    for name, kind in {"pages.tif": 0, "thumbnail.tif": 1}.items():
        with tifffile.TiffWriter(tmp_path / name) as file:
            file.write(GREY, metadata=None)
            file.write(GREY[:7, :9], subfiletype=kind, metadata=None)
    np.testing.assert_array_equal(read_one(tmp_path / "thumbnail.tif").array, GREY)
    with pytest.raises(InputError, match="12×20 and 7×9"):
        read_one(tmp_path / "pages.tif")


def test_a_psf_on_a_background_is_read_right_or_refused(tmp_path):
    psf = (255 * np.exp(-np.square(np.indices((15, 15)) - 7).sum(0) / 6)).astype(np.uint8)
    Image.fromarray(np.dstack([np.full_like(psf, 255), psf])).save(tmp_path / "clear.png")
    Image.fromarray(psf.astype(np.uint16) + 100).save(tmp_path / "bead.tif")
    Image.fromarray(~psf).save(tmp_path / "inverted.png")
    for spec in ("clear.png", "bead.tif,background=100"):
        np.testing.assert_allclose(as_operator(f"blur:psf={tmp_path}/{spec}").psf, psf / psf.sum())
    for name, cause in {"bead.tif": "background=100", "inverted.png": "invert"}.items():
        with pytest.raises(InputError, match=cause):
            as_operator(f"blur:psf={tmp_path}/{name}")
    kept = as_operator(f"blur:psf={tmp_path}/bead.tif,background=0")
    np.testing.assert_array_equal(type(kept)(**kept.settings()).psf, kept.psf)


def test_npz_keys(tmp_path):
    np.savez(path := tmp_path / "set.npz", train_images=STACK, test_images=STACK[:1])
    assert len(read_signals(path, "train_images")[0].array) == 3
    assert len(read_signals(f"{path}:test_images", "train_images")[0].array) == 1
    for source in (path, f"{path}:typo"):
        with pytest.raises(InputError, match="It has: train_images, test_images"):
            read_signals(source)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".png", ".jpg", ".tif", ".doc"])
@pytest.mark.parametrize("content", [b"", b"not what it says"])
def test_damaged_files_are_named(tmp_path, suffix, content):
    (path := tmp_path / f"broken{suffix}").write_bytes(content)
    with pytest.raises(InputError, match="broken"):
        read_signals(path)


def test_pickles_are_not_loaded(tmp_path):
    np.save(path := tmp_path / "objects.npy", np.array([{}], dtype=object))
    with pytest.raises(InputError, match="objects"):
        read_signals(path)


def test_a_huge_picture_is_refused_before_it_is_decoded(tmp_path):
    Image.new("1", (12_000, 12_000)).save(path := tmp_path / "huge.png")
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match="past the limit"):
        read_signals(path)


def test_a_failed_write_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), new_folder(tmp_path / "a/b", False, ["x"]) as draft:
        (draft / "x").write_text("half")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())
