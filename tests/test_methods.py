"""The contract that every registered method keeps."""

import functools

import numpy as np
import pytest
import torch
from method_cases import CASES, SHAPE, SOLVING
from signals import rms

import dawnsi
from dawnsi.methods import METHODS, Learned


def test_every_method_has_a_case():
    assert set(CASES) == METHODS.built_in


@functools.cache
def solver(name):
    return CASES[name].solver(name)


def solved(name, measurement, **options):
    case = CASES[name]
    options = solver(name) | options
    return dawnsi.solve(measurement, case.operator, noise=case.noise, force=True, **options)


def state_of(method):
    """Every attribute of the method and of its parts, with tensors by value."""
    attributes = {
        (path, name): id(value)
        for path, module in method.named_modules()
        for name, value in vars(module).items()
    }
    return attributes, {name: x.tolist() for name, x in method.state_dict().items()}


@pytest.mark.parametrize("name", SOLVING)
class TestContract:
    def test_results_have_the_signals_shape_and_say_what_they_lack(self, name):
        assert CASES[name].trains == issubclass(METHODS[name], Learned)
        posterior = solved(name, CASES[name].measurement())
        assert posterior.mean.shape == (2, *SHAPE)
        assert np.isfinite(posterior.mean).all()
        assert len(posterior.verdicts) == len(posterior.noise) == 2
        if posterior.std is None:
            with pytest.raises(dawnsi.InputError, match="only a mean"):
                posterior.interval()
        else:
            lower, upper = posterior.interval(0.9)
            assert ((lower < posterior.mean) & (posterior.mean < upper)).all()
            assert posterior.sample(2).shape == (2, 2, *SHAPE)

    def test_an_item_does_not_depend_on_its_batch(self, name):
        measurement = CASES[name].measurement()
        many, one = solved(name, measurement), solved(name, measurement[0])
        tolerance = 0.02 * one.mean.std() if one.std is None else 0.15 * rms(one.std)
        assert rms(one.mean - many.mean[0]) < tolerance

    def test_a_solve_does_not_depend_on_the_last(self, name):
        first, second = CASES[name].measurement()
        posterior = solved(name, first)
        samples = posterior.has_samples and posterior.sample(2, seed=0)
        solved(name, second)
        np.testing.assert_array_equal(solved(name, first).mean, posterior.mean)
        if posterior.has_samples:
            np.testing.assert_array_equal(posterior.sample(2, seed=0), samples)


@pytest.mark.parametrize("name", [name for name in SOLVING if CASES[name].trains])
class TestLearned:
    def test_a_model_keeps_no_state(self, name):
        model = CASES[name].solver(name)["model"]
        before = state_of(model.method)
        posterior = solved(name, CASES[name].measurement(), model=model)
        if posterior.has_samples:
            posterior.sample(2)
        assert state_of(model.method) == before

    def test_its_file_solves_alike(self, name, tmp_path):
        solver(name)["model"].save(path := tmp_path / "model.safetensors")
        assert dawnsi.load(path).method.name == name
        measurement = CASES[name].measurement()
        loaded = solved(name, measurement, model=path)
        np.testing.assert_array_equal(loaded.mean, solved(name, measurement).mean)


def test_a_generator_draws_from_its_file_and_does_not_solve(tmp_path):
    (model := solver("si")["model"]).save(path := tmp_path / "model.safetensors")
    np.testing.assert_array_equal(dawnsi.load(path).generate(2), model.generate(2))
    with pytest.raises(dawnsi.InputError, match="generate"):
        model.solve(torch.zeros(SHAPE))
