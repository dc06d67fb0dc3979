"""Which chunks a stream reuses, and what one bad item costs."""

from pathlib import Path

import numpy as np
import pytest
import torch
from signals import discs

import dawnsi
from dawnsi.inference import pipeline, streaming
from dawnsi.inference.plan import Options
from dawnsi.layout import Layout
from dawnsi.methods import Method, Result
from dawnsi.registry import PRIORS


@pytest.fixture(autouse=True)
def chunks_of_two(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(streaming, "_chunk_size", lambda plan, weight: 2)


class Scaled(Method):
    name = "scaled"

    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def infer(self, problem):
        return Result(self.factor * problem.measurement)


class Ridge(torch.nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.weight = weight

    def forward(self, x):
        return self.weight * x.square().flatten(1).sum(1)


def with_prior(prior):
    return {"method": "map", "settings": {"prior": prior, "steps": 3}}


def registered(value):
    dawnsi.register("prior", "own-ridge", Ridge(value))
    return with_prior("own-ridge")


OUTSIDE = {
    "attribute": lambda value: {"method": Scaled(value)},
    "module": lambda value: with_prior(Ridge(value)),
    "function": lambda value: with_prior(lambda x: Ridge(value)(x)),
    "registered": registered,
}


@pytest.mark.parametrize("second", [1.0, 2.0])
@pytest.mark.parametrize("kind", OUTSIDE)
def test_outside_code_resumes_if_and_only_if_it_behaves_alike(kind, second, request):
    request.addfinalizer(lambda: PRIORS.pop("own-ridge", None))
    stack = discs(6, (8, 8)).astype(float)
    stack[0] = 0  # a blank item tells no two solvers apart

    def interrupt(stage, share):
        if list(Path().glob(".out.unfinished/*.json")):
            raise KeyboardInterrupt

    def solve(output, value, **more):
        dawnsi.solve_files(stack, output, "identity", noise=1, **OUTSIDE[kind](value), **more)
        return np.load(f"{output}/mean.npy")

    with pytest.raises(KeyboardInterrupt):
        solve("out", 1.0, progress=interrupt)
    notes = []
    np.testing.assert_array_equal(solve("out", second, notify=notes.append), solve("new", second))
    assert any("Going on" in note for note in notes) == (second == 1)


def test_chunks_outlast_a_refusal_and_force_reuses_the_sound_ones(model, measurement):
    stack = measurement[:6].copy()
    stack[2:] *= 100
    with pytest.raises(dawnsi.NotApplicableError):
        dawnsi.solve_files(stack, "out", model=model)
    notes = []
    dawnsi.solve_files(stack, "out", model=model, force=True, notify=notes.append)
    assert notes == ["Going on: 1 of 3 parts were done by an earlier run."]
    assert np.isfinite(np.load("out/mean.npy")).all()


@pytest.mark.parametrize("force", ["", "--force"])
def test_items_that_are_all_nan_are_refused_alone(run, model, measurement, force):
    stack = measurement[:7].copy()
    stack[[0, 4, 5]] = np.nan
    np.save("b.npy", stack)
    printed = run(f"solve b.npy --model model --samples 2 --threshold 9 -o out {force}")
    assert "No. 0 (b.npy): It is missing altogether" in " ".join(printed.split())
    expected = model.solve(measurement[:7]).sample(2, 0)
    expected[[0, 4, 5]] = np.nan
    np.testing.assert_allclose(np.load("out/samples.npy"), expected, atol=0.5)
    np.testing.assert_allclose(model.solve(stack).sample(2, 0), expected, atol=0.5)


def test_a_channel_that_is_all_nan_is_refused_alone():
    picture = np.dstack(discs(2)).astype(float)
    picture[..., 1] = np.nan
    found = dawnsi.solve(picture, "identity", method="cgls", noise=1, force=True)
    assert found.verdict.reason.startswith("Channel 1: It is missing")
    assert np.isfinite(found.mean).all((0, 1)).tolist() == [True, False]


def test_a_statistic_of_one_refused_measurement_has_no_axis_for_items(model, measurement):
    layout = Layout("YX")
    batch = layout.to_batch(100 * measurement[0])
    run = pipeline.solve(model, batch, Options())
    with torch.no_grad():
        refused = streaming.solve_chunk(run, batch, layout, lambda stage, share: None)
    assert refused.statistic(np.sum, 5).values.shape == (5,)


def test_a_list_of_paths_is_one_stack():
    for name, picture in zip(("b.npy", "a.npy"), discs(2), strict=True):
        dawnsi.io.write_array(name, picture, "YX")
    summary = dawnsi.solve_files(["b.npy", Path("a.npy")], "out", "identity", method="cgls")
    assert [item["file"] for item in summary["measurements"]] == ["b.npy", "a.npy"]
    assert all(type(item["steps"]) is int for item in summary["measurements"])
