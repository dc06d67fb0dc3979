"""Each field's files: their values, and what results keep of them."""

import sys
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pydicom
import pytest
import scipy.io
import tifffile
import xarray
from hypothesis import given
from hypothesis import strategies as st
from signals import discs

import dawnsi
from dawnsi.io import read_one, write_array

VOLUME = discs(1, (6, 20, 24))[0].astype(np.int16) * 8 - 1024
SOLVE = "--operator blur:sigma=1 --method wiener -o out"
EXPECTED = dawnsi.solve(VOLUME, "blur:sigma=1", method="wiener").mean


def alike(found, expected=EXPECTED):
    np.testing.assert_allclose(found, expected, atol=0.5)


def test_an_imagej_hyperstack_keeps_its_axes_and_spacing(run):
    stack = np.stack([VOLUME, VOLUME]).reshape(2, 3, 2, 20, 24)
    facts = {"axes": "TZCYX", "spacing": 0.7, "unit": "micron", "finterval": 2}
    tifffile.imwrite("in.tif", stack, imagej=True, resolution=(4, 5), metadata=facts)
    run(f"solve in.tif {SOLVE}")
    with tifffile.TiffFile("out/mean.tif") as file:
        assert (file.series[0].axes, file.pages[0].resolution) == ("TZCYX", (4, 5))
        assert {key: file.imagej_metadata[key] for key in list(facts)[1:]}.items() <= facts.items()
        channels = np.moveaxis(VOLUME.reshape(3, 2, 20, 24), 1, -1)
        expected = dawnsi.solve(channels, "blur:sigma=1", method="wiener").mean
        alike(file.asarray()[1], np.moveaxis(expected, -1, 1))


def test_an_ome_volume_is_solved_as_one_by_a_3d_blur(run):
    facts = {"axes": "ZYX", "PhysicalSizeX": 0.1, "PhysicalSizeY": 0.1, "PhysicalSizeZ": 0.4}
    tifffile.imwrite("in.ome.tif", VOLUME, metadata=facts)
    run("solve in.ome.tif --operator blur:sigma=0.5x1x1 --method wiener -o out")
    result = read_one("out/mean.tif")
    assert (result.axes, result.metadata.spacing) == ("ZYX", {"X": 0.1, "Y": 0.1, "Z": 0.4})
    alike(result.array, dawnsi.solve(VOLUME, "blur:sigma=0.5x1x1", method="wiener").mean)


def write_series(folder, depths):
    Path(folder).mkdir()
    series = pydicom.uid.generate_uid()
    for name, plane, depth in zip("fbdace", VOLUME, depths, strict=False):
        data = pydicom.Dataset()
        data.set_pixel_data((plane + 1024).astype(np.uint16) // 2, "MONOCHROME2", 16)
        data.SOPClassUID, data.SeriesInstanceUID = pydicom.uid.CTImageStorage, series
        data.Modality, data.RescaleSlope, data.RescaleIntercept = "CT", 2, -1024
        data.PixelSpacing, data.ImageOrientationPatient = [0.5, 0.8], [1, 0, 0, 0, 1, 0]
        data.ImagePositionPatient = [10, 20, depth]
        data.save_as(f"{folder}/{name}", enforce_file_format=True)


def test_a_dicom_series_is_a_volume_in_ct_numbers(run):
    write_series("series", 5 + 2.5 * np.arange(6))
    np.testing.assert_array_equal(read_one("series").array, VOLUME)
    run(f"solve series {SOLVE}")
    result = read_one("out/mean.tif")
    alike(result.array)
    assert result.metadata.spacing == pytest.approx({"X": 0.8, "Y": 0.5, "Z": 2.5})
    assert (result.metadata.length_unit, result.metadata.value_unit) == ("mm", "HU")
    run(f"solve series {SOLVE} --format nii --overwrite")
    image = nibabel.load("out/mean.nii")
    alike(image.get_fdata().T)
    np.testing.assert_allclose(image.affine @ [1, 2, 3, 1], [-10.8, -21, 12.5, 1], atol=1e-5)


def test_a_missing_slice_is_named(run):
    write_series("series", [0, 1, 2, 4, 5])
    assert "Is one missing" in run(f"solve series {SOLVE}", status=2)


@pytest.mark.parametrize("name", ["in.nii", "in.nii.gz"])
def test_nifti_keeps_its_affine(run, name):
    affine = np.array([[0, -2, 0, 5], [1.5, 0, 0, -7], [0, 0, 3, 9], [0, 0, 0, 1]])
    image = nibabel.Nifti1Image(
        (VOLUME.T + 1024) // 8, affine, nibabel.Nifti1Header(endianness=">")
    )
    image.header.set_slope_inter(8, -1024)
    image.to_filename(name)
    run(f"solve {name} {SOLVE}")
    result = nibabel.load("out/mean" + name[2:])
    np.testing.assert_allclose(result.affine, affine, atol=1e-6)
    alike(result.get_fdata(), EXPECTED.T)


def test_finer_pixels_cover_the_same_ground(run):
    nibabel.Nifti1Image(VOLUME.T, np.diag([2.0, 2, 3, 1])).to_filename("in.nii")
    run("solve in.nii --operator downsample:factor=2 --method cgls -o out")
    result = nibabel.load("out/mean.nii")
    assert result.shape == (48, 40, 6)
    np.testing.assert_allclose(result.affine @ [0.5, 0.5, 1, 1], [0, 0, 3, 1], atol=1e-6)


def test_hdf5_takes_a_key(run):
    with h5py.File("in.h5", "w") as file:
        file["raw/volume"], file["other"] = VOLUME, np.arange(5)
        file["raw/volume"].attrs.update(units="HU", element_size_um=[3, 2, 1])
    assert "It has: other, raw/volume" in run(f"solve in.h5 {SOLVE}", status=2)
    run(f"solve in.h5:/raw/volume {SOLVE}")
    with h5py.File("out/mean.h5") as file:
        alike(file["mean"][:])
        assert file["mean"].attrs["units"] == "HU"
        assert list(file["mean"].attrs["element_size_um"]) == [3, 2, 1]


def test_matlab_stacks_along_the_last_axis(run):
    scipy.io.savemat("in.mat", {"shot": {"stack": np.moveaxis(VOLUME, 0, -1), "note": "x", "n": 6}})
    run(f"solve in.mat {SOLVE}")
    alike(np.moveaxis(scipy.io.loadmat("out/mean.mat")["mean"], -1, 0))


def test_matlab_7_3_has_its_axes_reversed(tmp_path):
    with h5py.File(path := tmp_path / "new.mat", "w", userblock_size=512) as file:
        file["picture"] = VOLUME[0].T
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    np.testing.assert_array_equal(read_one(path).array, VOLUME[0])


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
def test_netcdf_keeps_its_coordinates_and_reads_gaps(run, engine):
    field = VOLUME.astype(np.float32)
    field[2, 3, 4] = np.nan
    coordinates = {"time": ("time", np.arange(6.0), {"units": "days since 2020-01-01"})}
    coordinates["lat"] = np.linspace(50, 40, 20)
    data = xarray.DataArray(field, coordinates, ("time", "lat", "lon"), "sst", {"units": "K"})
    packed = {"dtype": "int16", "scale_factor": 0.5, "_FillValue": -9999}
    data.to_netcdf("in.nc", engine=engine, encoding={"sst": packed})
    assert "Missing values: 1" in run(f"solve in.nc {SOLVE}")
    with xarray.open_dataarray("out/mean.nc") as result, xarray.open_dataarray("in.nc") as given:
        assert (result.dims, result.units) == (given.dims, "K")
        assert result.coords.equals(given.coords)
        assert np.isfinite(result).all()


def test_a_missing_library_names_the_extra(run, monkeypatch):
    Path("in.nii").write_bytes(b"")
    monkeypatch.delitem(sys.modules, "dawnsi.io.formats.nifti", raising=False)
    monkeypatch.setitem(sys.modules, "nibabel", None)
    assert "pip install '.[nifti]'" in run(f"solve in.nii {SOLVE}", status=2)


TABLES = [
    "1.5\n-2\n1250.25\n0.004\n",
    "\ufefftime,volts\r\n0,1.5\r\n0.1,-2\r\n0.2,1250.25\r\n0.3,4e-3\r\n\r\n",
    "Messung 3\n\nZeit;Wert\n0;1,5\n0,1;−2\n0,2;1.250,25\n0,3;0,004\n;\n",
    "sep=;\nt;v;\n1;1,5;\n2;-2;\n3;1250,25;\n4;0,004;\n",
    "Wert\n1,5\n-2\n1250,25\n0,004\n",
    "1,5\n-2\n1250,25\n0,004\n",
    '# scope\nt, v\n1, "1.5"\n2, -2\n3, "1,250.25"\n4, .004\n',
    "t\tv\ns\tV\n4\t1.5\n3\t-2\n2\t1250.25\n1\t0.004\n",
    "  0.0   1.5\n  1.0  -2\n  2.0   1250.25\n  3.0   0.004\n",
    "day,v\n2024-01-01,1.5\n2024-01-02,-2\n2024-01-03,1250.25\n2024-01-04,0.004\n",
    ",0\n0,1.5\n1,-2\n2,1250.25\n3,0.004\n",
    "1.5,-2,1250.25,0.004\n",
    "v,time\n-,-\n1.5,1\n-2,\n1250.25,3\n0.004,4\n",
]


@pytest.mark.parametrize("text", TABLES)
def test_a_table_reads_like_the_clean_one(tmp_path, text):
    (path := tmp_path / "trace.csv").write_bytes(text.encode())
    np.testing.assert_array_equal(read_one(path).array, [1.5, -2, 1250.25, 0.004])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("3,5\n7,2\n1,8\n", "decimal comma, or two"),
        ('t,v\n1,"1,250"\n2,"2,500"\n3,"1,750"\n', "thousands"),
        ("t,v\n1,2.5\n2,oops\n3,1\n4,2\n", "line 3"),
        ("t,v\n1,5\n2,6\n3,4\n7,5\n", "uneven after line 4"),
        ("t,v\n1,oops\n2,2.5\n3,1\n4,2\n", "line 2"),
        ("day,v\n2024-01-01,1\n2024-01-02,3\n2024-01-03,2\n2024-01-09,5\n", "uneven after line 4"),
        ("time,v\n1,\n2,\n3,\n", "no values"),
        ("only,words\n", "no column of numbers"),
    ],
)
def test_an_ambiguous_table_names_the_cause(tmp_path, text, cause):
    (path := tmp_path / "trace.csv").write_text(text)
    with pytest.raises(dawnsi.InputError, match=cause):
        read_one(path)


@given(st.lists(st.floats(-1e30, 1e30), min_size=2, max_size=9))
def test_a_table_reads_back_what_was_written(tmp_path_factory, values):
    write_array(path := tmp_path_factory.getbasetemp() / "mean.csv", np.array(values), "X")
    np.testing.assert_array_equal(read_one(path).array, values)


def test_a_table_keeps_its_time_and_its_text_stays_text(run):
    rows = (f"{i / 2},{'' if i == 9 else x}" for i, x in enumerate(VOLUME[3, 9]))
    Path("in.csv").write_text("\n".join(["time,=cmd()", *rows]))
    run("solve in.csv --operator blur:sigma=1 --method tv -o out")
    assert Path("out/mean.csv").read_text().startswith("time,'=cmd()\n0.0,")
    assert np.isfinite(np.loadtxt("out/mean.csv", delimiter=",", skiprows=1)).all()


def test_a_falling_signal_is_not_taken_for_time(tmp_path):
    (path := tmp_path / "two.csv").write_text("t,a,b\n0,8,1\n1,6,3\n2,4,2\n3,2,5\n")
    assert read_one(path).array.tolist() == [[8, 1], [6, 3], [4, 2], [2, 5]]


def test_axes_go_by_their_names_in_every_format(run):
    psf = np.random.default_rng(0).random((3, 2, 4)).astype(np.float32)
    tifffile.imwrite("psf.tif", psf, imagej=True, metadata={"axes": "ZYX"})
    nibabel.Nifti1Image(psf.T, np.eye(4)).to_filename("psf.nii")
    nibabel.Nifti1Image(VOLUME.T, np.eye(4)).to_filename("in.nii")
    expected = dawnsi.solve(VOLUME, dawnsi.operators.Blur(psf=psf), method="wiener").mean
    for name in ("psf.tif", "psf.nii"):
        run(f"solve in.nii --operator blur:psf={name} --method wiener -o out --overwrite")
        alike(nibabel.load("out/mean.nii").get_fdata().T, expected)
    xarray.DataArray(VOLUME.T, dims=("lon", "lat", "time"), name="v").to_netcdf(
        "in.nc", engine="scipy"
    )
    run(f"solve in.nc {SOLVE} --overwrite")
    with xarray.open_dataarray("out/mean.nc") as result:
        alike(result.transpose("time", "lat", "lon"))


def test_a_folder_of_volumes_keeps_their_place(run):
    Path("in").mkdir()
    for name in "ab":
        nibabel.Nifti1Image(VOLUME.T, np.diag([-2.0, 2, 3, 1])).to_filename(f"in/{name}.nii")
    run(f"solve in {SOLVE}")
    result = nibabel.load("out/mean.nii")
    np.testing.assert_array_equal(result.affine, np.diag([-2, 2, 3, 1]))
    alike(result.get_fdata()[..., 1].T)


def test_units_and_calibration_are_applied(tmp_path):
    facts = {
        "axes": "ZYX",
        "unit": "nm",
        "zunit": "um",
        "spacing": 0.3,
        "cf": 0,
        "c0": -2000,
        "c1": 1,
    }
    stored = (VOLUME + 2000).astype(np.uint16)
    tifffile.imwrite(
        path := tmp_path / "a.tif", stored, imagej=True, resolution=(1 / 64, 1 / 64), metadata=facts
    )
    np.testing.assert_array_equal(read_one(path).array, VOLUME)
    assert read_one(path).metadata.spacing == pytest.approx({"X": 64, "Y": 64, "Z": 300})


def test_a_series_is_written_to_tiff_as_one_row(tmp_path):
    series = np.arange(9, dtype=np.float32)
    dawnsi.io.write_array(str(tmp_path / "a.tif"), series, "X")
    np.testing.assert_array_equal(dawnsi.io.read_one(tmp_path / "a.tif").array.ravel(), series)
