import hypothesis
import numpy as np
import pytest
import torch
from signals import discs

import dawnsi

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def model():
    """Deblurs 24×24 discs with values from 0 to 255."""
    return dawnsi.train(discs(2000), "blur:sigma=2,boundary=periodic", steps=600, device="cpu")


@pytest.fixture(scope="session")
def model_file(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "discs.safetensors"
    model.save(path)
    return path


@pytest.fixture(scope="session")
def truth():
    return discs(300, seed=1).astype(np.float32)


@pytest.fixture(scope="session")
def measurement(model, truth):
    return dawnsi.simulate(truth, model.operator, "5%")
