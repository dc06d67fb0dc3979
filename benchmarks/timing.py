"""Time a call or a command, with its peak memory."""

import os
import statistics
import subprocess
import sys
import time


def seconds(work, repeats=5, warm=True):
    """The median, by default after one run to warm up."""
    if warm:
        work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def process(*words, repeats=1):
    """Run Python. Returns the median time, and the peak memory as text."""
    peaks = []

    def run():
        command = [sys.executable, *map(str, words)]
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = status
        if status:
            raise RuntimeError(f"{command} failed")
        peaks.append(usage.ru_maxrss)

    return seconds(run, repeats, warm=False), f"{max(peaks) / 2**20:.2f} GB"


def shown(value):
    return f"{1000 * value:.3g} ms" if value < 1 else f"{value:.3g} s"
