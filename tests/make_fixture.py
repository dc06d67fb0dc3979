"""Train the tiny model that pins the current file format, note what it answers, and cut a run
short."""

import json
from pathlib import Path

from signals import discs

import dawnsi
from dawnsi.io.model_file import FORMAT_VERSION

if __name__ == "__main__":
    path = Path(__file__).parent / "fixtures" / f"format-{FORMAT_VERSION}.safetensors"
    tiny = {"encoder.widths": (4, 6), "velocity.widths": (4, 6)}
    model = dawnsi.train(discs(500, (12, 12)), "blur:sigma=1", steps=400, settings=tiny)
    model.save(path)
    measurement = dawnsi.simulate(discs(1, (12, 14), seed=1)[0], model.operator).round()
    posterior = model.solve(measurement)
    answers = {
        "measurement": measurement,
        "mean": posterior.mean,
        "std": posterior.std,
        "upper": posterior.interval(0.9)[1],
        "sample": posterior.sample(1, seed=0)[0],
    }
    lists = {name: values.astype(float).round(2).tolist() for name, values in answers.items()}
    path.with_suffix(".json").write_text(json.dumps(lists) + "\n")

    small = {"encoder.widths": (8, 8), "velocity.widths": (8, 8), "schedule.batch": 8}
    halfway = iter([False] * 5 + [True])
    dawnsi.train(
        discs(60, (12, 12)),
        "blur:sigma=1,boundary=periodic",
        steps=12,
        settings=small,
        checkpoint=path.with_suffix(".checkpoint"),
        stop=halfway.__next__,
    )
