"""Runs that are interrupted, killed, shared out or unlucky. Processes are real."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from signals import discs, rms

import dawnsi
from dawnsi.methods import Dawn
from dawnsi.training import loop
from dawnsi.training.run import Run

SMALL = "--set encoder.widths=8x8 --set velocity.widths=8x8 --set schedule.batch=8"
TRAIN = f"train x.npy --operator blur:sigma=1,boundary=periodic {SMALL}"
EAGER = "from dawnsi.training import loop; loop.SAVE_EVERY = 0.2\n"
SCRIPT = """
import sys
from dawnsi import distributed
from dawnsi.cli import main
from dawnsi.inference import streaming
streaming.CHUNK_VALUES = 2 * 24**2
for line in sys.argv[1:]:
    sys.argv = ["dawnsi", *line.split()]
    try:
        main()
    except SystemExit as stop:
        if stop.code:
            raise
    distributed.gather(None)
"""
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1"}
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


@pytest.fixture
def examples(run):
    np.save("x.npy", discs(60, (12, 12)))


def weights(path):
    tensors = safetensors.torch.load_file(path)
    return torch.cat([x.flatten() for name, x in tensors.items() if name.startswith("method")])


def struck(line, number):
    """Start a run, and send it a signal once it has a checkpoint newer than any before."""
    Path("script.py").write_text(EAGER + SCRIPT)
    checkpoint = Path("cut.checkpoint")
    before = checkpoint.exists() and checkpoint.stat().st_mtime_ns
    with subprocess.Popen([sys.executable, "script.py", line], env=ENVIRONMENT) as process:
        while process.poll() is None and before == (
            checkpoint.exists() and checkpoint.stat().st_mtime_ns
        ):
            time.sleep(0.01)
        process.send_signal(number)
    return process.returncode


def test_a_run_survives_every_signal_and_ends_as_an_unbroken_one(run, examples):
    line = f"{TRAIN} --steps 250 -o cut --resume"
    assert struck(line, signal.SIGKILL) == -signal.SIGKILL
    assert "--resume" in run(f"{TRAIN} --steps 250 -o cut", status=2)
    assert "its budget differs" in run(f"{TRAIN} --steps 500 -o cut --resume", status=2)
    steps = 0
    for number in (signal.SIGINT, signal.SIGTERM):
        assert struck(line, number) == 0
        facts = json.loads(run("info cut --json"))
        assert (facts["interrupted"], facts["error bars"]) == (True, "calibrated")
        assert steps < (steps := facts["steps"]) < 250
    lines = [line, f"{TRAIN} --steps 250 -o whole"]
    subprocess.run([sys.executable, "script.py", *lines], env=ENVIRONMENT, check=True)
    assert torch.equal(weights("cut"), weights("whole"))
    assert not Path("cut.checkpoint").exists()


@pytest.mark.parametrize(("version", "rate"), [(2, 0.01), (3, 0.016)])
def test_a_checkpoint_of_each_format_still_resumes(run, examples, version, rate):
    shutil.copy(Path(__file__).parent / f"fixtures/format-{version}.checkpoint", "m.checkpoint")
    line = f"{TRAIN} --steps 12 -o m --resume"
    assert "muon_rate differs" in run(f"{line} --set schedule.muon_rate=0.5", status=2)
    run(line)
    assert dawnsi.load("m").settings["schedule.muon_rate"] == rate
    record = dawnsi.load("m").metadata.training
    assert (record.steps, record.earlier_seconds > 0) == (12, True)


def test_a_checkpoint_outlives_a_typo_and_takes_no_other_data(run, examples):
    options = {"operator": "blur:sigma=1", "steps": 9, "checkpoint": "m.checkpoint"}
    dawnsi.train(signals := np.load("x.npy"), stop=lambda: True, **options)
    run("train x.npy --operator blurr:sigma=1 --steps 9 -o m --overwrite", status=2)
    with pytest.raises(dawnsi.InputError, match="checksum differs"):
        dawnsi.train(signals[..., ::-1], **options)
    model = dawnsi.train(signals, settings={"schedule.graphs": False}, **options)
    assert model.metadata.training.earlier_seconds > 0
    assert dawnsi.train(signals, resume=False, **options).metadata.training.earlier_seconds == 0


def test_a_setback_keeps_the_best_weights():
    run = Run(torch.nn.Linear(1, 1), [])
    sound = run.snapshot()
    run.best["weight"].fill_(7)
    run.learner.weight.data.fill_(torch.nan)
    loop._snapshot_or_roll_back(run, sound)
    assert run.learner.weight.isfinite().all()
    assert run.best["weight"] == 7


def test_two_processes_match_one(run, examples, measurement):
    np.save("b.npy", measurement[:7])
    lines = [
        f"{TRAIN} --steps 10 -o m{{}}",
        "solve b.npy --model model --samples 2 -o out{}",
        "evaluate x.npy --model model --limit 4 --samples 3 -o report{}",
    ]
    Path("script.py").write_text(SCRIPT)
    timed = f"{TRAIN} --minutes 0.03 -o timed"
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    shared = [line.format(2) for line in lines]
    subprocess.run(
        [*launcher, "script.py", *shared, timed], env=ENVIRONMENT, check=True, timeout=240
    )
    for line in lines:
        run(line.format(1))
    run(f"{TRAIN} --steps 1 -o start")
    assert (weights("m2") - weights("m1")).norm() < 0.05 * (weights("m1") - weights("start")).norm()
    assert (
        dawnsi.load("timed").metadata.training.steps > 0
    )  # had the ranks disagreed, they would hang
    for name in ("mean", "samples"):
        np.testing.assert_allclose(
            np.load(f"out2/{name}.npy"), np.load(f"out1/{name}.npy"), atol=0.5
        )
    one, two = (json.loads(Path(f"report{n}/metrics.json").read_text()) for n in (1, 2))
    assert [two["psnr"], two["crps"]] == pytest.approx([one["psnr"], one["crps"]], rel=1e-3)


def test_a_full_disk_leaves_the_old_results_whole(run):
    import resource

    run("solve b.npy --model model -o out")
    before = {path.name: path.read_bytes() for path in Path("out").iterdir()}
    result = subprocess.run(
        [
            sys.executable,
            "-m",
            "dawnsi",
            *["solve", "b.npy", "--model", "model", "--samples", "20", "-o", "out", "--overwrite"],
        ],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)),
    )
    assert (result.returncode, "Traceback" in result.stderr) == (2, False)
    assert {path.name: path.read_bytes() for path in Path("out").iterdir()} == before


@pytest.mark.parametrize("lasting", [False, True])
def test_a_run_that_diverges_recovers_or_says_why(monkeypatch, lasting):
    loss = Dawn.loss

    def unlucky(self, batch, step, generator):
        return loss(self, batch, step, generator) * (torch.nan if step == 20 or lasting else 1)

    monkeypatch.setattr(Dawn, "loss", unlucky)
    monkeypatch.setattr("dawnsi.training.loop._INSPECT_EVERY", 5)
    truth = discs(60, (12, 12))
    if lasting:
        with pytest.raises(dawnsi.InputError, match="diverged 7 times"):
            dawnsi.train(truth, "blur:sigma=1", steps=40)
    else:
        b = dawnsi.simulate(truth, "blur:sigma=1", "1%")
        assert rms(dawnsi.train(truth, "blur:sigma=1", steps=30).solve(b).mean - truth) < rms(
            b - truth
        )


@pytest.mark.parametrize(
    "method", ["regression", "unfolding", "flow", "vae", "autoregressive", "dawn-paper", "unrolled"]
)
def test_other_methods_resume_with_their_settings(method, tmp_path):
    options = {"method": method, "steps": 3, "checkpoint": tmp_path / "run"}
    signals, operator = discs(40, (8, 8)), "blur:sigma=1,boundary=periodic"
    first = dawnsi.train(
        signals, operator, settings={"schedule.batch": 3}, stop=lambda: True, **options
    )
    second = dawnsi.train(signals, operator, **options)
    assert second.settings == first.settings
    assert (first.metadata.training.steps, second.metadata.training.steps) == (1, 3)
    assert second.metadata.training.earlier_seconds > 0
