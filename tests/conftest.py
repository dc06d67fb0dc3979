import json
import sys
from pathlib import Path

import hypothesis
import numpy as np
import pytest
import torch
from signals import discs

import dawnsi
from dawnsi.cli import main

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


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, model_file, measurement):
    """Runs a command line in a fresh folder that holds `model` and `b.npy`."""
    monkeypatch.chdir(tmp_path)
    Path("model").write_bytes(model_file.read_bytes())
    np.save("b.npy", measurement[:3])

    def run(line, status=0):
        monkeypatch.setattr(sys, "argv", ["dawnsi", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        output = "".join(capsys.readouterr())
        assert stop.value.code == status, output
        return output

    return run


def summary():
    return json.loads(Path("out/summary.json").read_text())
