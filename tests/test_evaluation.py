import html.parser
import json
import os
import shutil
import subprocess

import numpy as np
import pytest
from scipy import stats
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import dawnsi
from dawnsi.evaluation import Diagnostics, Reference
from dawnsi.evaluation.diagnostics import crps


def test_metrics_follow_the_papers_protocol():
    rng = np.random.default_rng(0)
    truth = rng.uniform(0.2, 0.7, (3, 3, 12, 12))
    truth[0, 0, 0, :2] = 0, 1
    estimate, noise = truth + 0.3 * rng.standard_normal(truth.shape), rng.random(truth.shape)
    scores = Reference.of([truth]).scores(truth, estimate, 2 * truth + noise, lambda x: 2 * x)
    x, guess = truth[1], estimate[1]
    clipped, peak = guess.clip(0, 1), np.ptp(x)
    std = truth.std((0, 2, 3))[:, None, None]
    standard = (x - truth.mean((0, 2, 3))[:, None, None]) / std
    assert {key: values[1] for key, values in scores.items()} == pytest.approx(
        {
            "psnr": peak_signal_noise_ratio(x, clipped, data_range=peak),
            "psnr_fixed_peak": peak_signal_noise_ratio(x, clipped, data_range=1),
            "ssim": structural_similarity(x, clipped, data_range=peak, channel_axis=0),
            "mse": np.mean((guess - x) ** 2),
            "mse_standardised": np.mean(((guess - x) / std) ** 2),
            "misfit": np.linalg.norm(guess - x) / np.linalg.norm(x),
            "misfit_standardised": np.linalg.norm((guess - x) / std) / np.linalg.norm(standard),
            "data_misfit": np.sum((2 * guess - 2 * x - noise[1]) ** 2) / 2,
        }
    )


def test_crps_matches_the_gaussian_formula():
    samples = np.random.default_rng(0).standard_normal((1, 4, 1, 200_000))
    exact = 0.7 * (2 * stats.norm.cdf(0.7) - 1) + 2 * stats.norm.pdf(0.7) - np.pi**-0.5
    assert crps(np.full((1, 1, 200_000), 0.7), samples).mean() == pytest.approx(exact, rel=0.01)


def diagnose(spread=1.0, bias=0.0, shared_error=0.0):
    """The truth is mean + N(0, 1), with `shared_error` of the variance common to an image."""
    rng = np.random.default_rng(0)
    mean = rng.standard_normal((400, 1, 32, 32))
    truth = mean + np.sqrt(1 - shared_error) * rng.standard_normal(mean.shape)
    truth += np.sqrt(shared_error) * rng.standard_normal((400, 1, 1, 1))
    samples = mean[:, None] + bias + spread * rng.standard_normal((400, 8, 1, 32, 32))
    diagnostics, half = Diagnostics(), spread * stats.norm.ppf(0.95)
    diagnostics.add_interval(0.9, truth, mean + bias - half, mean + bias + half)
    diagnostics.add_samples(truth, samples)
    return diagnostics.summary()


def test_right_samples_pass_every_diagnostic():
    summary = diagnose()
    assert summary["coverage"]["0.9"] == pytest.approx(0.9, abs=0.005)
    assert list(summary["spread_over_error"].values()) == pytest.approx([1, 1, 1], abs=0.04)
    assert summary["rank_histogram"] == pytest.approx([1 / 9] * 9, abs=0.003)
    assert summary["crps"] == pytest.approx(np.pi**-0.5, rel=0.005)
    assert summary["tarp"]["largest_gap"] < 0.02


@pytest.mark.parametrize("fault", [{"spread": 0.7}, {"spread": 1.4}, {"bias": 0.7}], ids=str)
def test_each_diagnostic_catches_each_fault(fault):
    summary = diagnose(**fault)
    assert abs(summary["coverage"]["0.9"] - 0.9) > 0.05
    assert all(abs(ratio - 1) > 0.12 for ratio in summary["spread_over_error"].values())
    assert np.abs(np.multiply(summary["rank_histogram"], 9) - 1).max() > 0.3
    assert summary["crps"] > 1.02 * np.pi**-0.5
    assert summary["tarp"]["largest_gap"] > 0.1


def test_block_means_catch_what_single_pixels_hide():
    ratios = diagnose(shared_error=0.1)["spread_over_error"]
    assert ratios["pixel"] == pytest.approx(1, abs=0.02)
    assert ratios["16x16"] < ratios["4x4"] < 0.7


@pytest.fixture(scope="module")
def report(model, truth, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    dawnsi.evaluate(truth, model, limit=40, name="<script>alert(1)</script>.npy").save(folder)
    return folder


def test_metrics_are_those_of_simulate_then_solve(report, model, truth, measurement):
    metrics = json.loads((report / "metrics.json").read_text())
    posterior = model.solve(measurement[:40])
    lower, upper = posterior.interval(0.9)
    assert metrics["mse"] == pytest.approx(np.mean((posterior.mean - truth[:40]) ** 2), rel=0.01)
    covered = np.mean((lower <= truth[:40]) & (truth[:40] <= upper))
    assert metrics["coverage"]["0.9"] == pytest.approx(covered, abs=0.002)
    assert [row["noise"] for row in metrics["by_noise"]] == ["1%", "5%", "10%", "15%", "20%"]
    psnrs = [row["psnr"] for row in metrics["by_noise"]]
    assert psnrs == sorted(psnrs, reverse=True)


def test_the_report_is_self_contained_and_keeps_text_as_text(report):
    tags = []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed((report / "report.html").read_text("utf-8"))
    assert not {"script", "link"} & {tag for tag, _ in tags}
    assert [a["src"][:15] for _, a in tags if "src" in a] == ["data:image/png;"] * 3


def test_the_report_renders_in_chromium(report, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    probe = """<script>onload = () => { document.title = JSON.stringify({
        drawn: [...document.images].filter(image => image.naturalWidth > 500).length,
        overflow: document.documentElement.scrollWidth > innerWidth,
        psnr: document.querySelector('#scores td').innerText,
        data: document.querySelector('code').textContent.length }) }</script>"""
    page = tmp_path / "page.html"
    page.write_text((report / "report.html").read_text("utf-8") + probe, "utf-8")
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update", "--dump-dom"),
        *("--host-resolver-rules=MAP * ~NOTFOUND", "--window-size=600,900"),
        f"--user-data-dir={tmp_path / 'profile'}",
        *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
    ]
    dom = subprocess.run(
        [browser, *flags, page.as_uri()], capture_output=True, text=True, timeout=90
    ).stdout
    psnr = json.loads((report / "metrics.json").read_text())["psnr"]
    assert json.loads(dom.split("<title>")[1].split("</title>")[0]) == {
        "drawn": 3,
        "overflow": False,
        "psnr": f"{psnr:.4g}",
        "data": len("<script>alert(1)</script>.npy"),
    }
