"""What the examples share: their budget, and the lines that they print."""

import argparse

import numpy as np


def budget(description):
    """Minutes of training, or with --quick two steps and a few signals, to see that it runs."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    return ({"steps": 2}, 0.05) if options.quick else ({"minutes": options.minutes}, 1)


def report(truth, posterior, baselines, where=...):
    """`baselines` has, by name, the results at several weights, of which the best counts."""

    def error(estimate):
        return np.sqrt(np.mean(np.square(estimate - truth)[where]))

    for name, candidates in baselines.items():
        print(f"{name}, at its best weight: RMS error {min(map(error, candidates)):.4g}")
    lower, upper = posterior.interval(0.9)
    covered = np.mean(((lower <= truth) & (truth <= upper))[where])
    print(f"dawnsi: RMS error {error(posterior.mean):.4g}; 90% intervals cover {covered:.1%}")
