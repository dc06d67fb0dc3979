import numpy as np
import pytest
from matplotlib.image import imread
from signals import discs

from dawnsi import InputError
from dawnsi.experiments import Study, reproduce, study


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A study of a few seconds, with narrow networks on stand-in images."""
    data = tmp_path_factory.mktemp("data")
    np.savez(
        data / "mnist.npz", train_images=discs(40, (12, 12)), test_images=discs(3, (12, 12), 1)
    )
    np.savez(
        data / "organamnist28.npz", train_images=discs(40, (8, 8)), test_images=discs(3, (8, 8), 1)
    )
    with pytest.MonkeyPatch.context() as patch:
        for key, variant in study.VARIANTS.items():
            if variant.method not in ("dawn", "unrolled"):
                narrow = {**variant.settings, "widths": (4,), "blocks": 1}
                patch.setitem(study.VARIANTS, key, variant._replace(settings=narrow))
                patch.setitem(study._QUICK_SAMPLERS, variant.method, {"samples": 2, "steps": 2})
        yield Study(tmp_path_factory.mktemp("study"), data, minutes=0.001, limit=2)


def test_table_1_shows_the_published_values_and_resumes(small, monkeypatch):
    text = reproduce("table1", small)
    assert "22.277 / 0.901" in text
    assert f"{small.scores(small.chosen()[0], 'dawn')['psnr']:.2f}" in text
    assert (small.folder / "table1.md").read_text("utf-8").strip() == text

    monkeypatch.delattr(study, "train")
    assert reproduce("table1", small) == text
    (scores := small.folder / "mnist/daw-5-percent-2-images.json").unlink()
    reproduce("table1", small)
    assert scores.exists()


def test_table_2_on_other_data_says_so(small):
    text = reproduce("table2", small)
    assert "do not compare" in text
    assert "Published" not in text


def test_the_misfit_study_varies_the_loss(small):
    assert "α = 0" in reproduce("misfit", small)
    assert small.model(small.chosen()[0], "alpha-0").settings["alpha"] == 0


@pytest.mark.parametrize("name", ["noise-sweep", "uncertainty", "gallery"])
def test_figures_are_drawn(small, name):
    assert f"{name}-mnist.png" in reproduce(name, small)
    assert imread(small.folder / f"{name}-mnist.png").shape[1] > 1000


def test_epochs_train_as_published(small, tmp_path):
    published = Study(tmp_path, small.data, epochs=8)
    model = published.model(published.chosen()[0], "daw")
    assert model.metadata.training.steps == 8 * 40 / model.settings["schedule.batch"]
    assert (model.settings["schedule.adam_rate"], model.settings["steps"]) == (1e-4, 100)


def test_ct_is_measured_from_minus_1_to_1(small):
    (task,) = small.chosen(ct=True)
    np.testing.assert_allclose(small.images(task)[:, 0], discs(3, (8, 8), 1) / 127.5 - 1, atol=1e-6)


def test_other_images_are_not_given_old_scores(small, tmp_path):
    small.scores(task := small.chosen()[0], "linear")
    np.savez(tmp_path / "mnist.npz", train_images=discs(9), test_images=discs(3))
    with pytest.raises(InputError, match="other mnist images"):
        Study(small.folder, tmp_path, small.minutes, limit=2).scores(task, "linear")


def test_a_folder_keeps_to_one_budget_and_to_its_own_files(small):
    small.remembered("anything", dict)
    with pytest.raises(InputError, match=r"a run of 0\.001 minutes, not 3 minutes"):
        reproduce("table1", Study(small.folder, small.data, minutes=3))
    with pytest.raises(InputError, match="other files"):
        reproduce("table1", Study(small.data, small.data, minutes=3))
