"""Time a call or a command, with its peak memory."""

import resource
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
    """Run Python. Returns the median time, and the peak memory as text.

    A child starts with its parent's peak, so a small process stands between the two.
    """
    command = [sys.executable, __file__, *map(str, words)]
    runs = [subprocess.check_output(command).split() for _ in range(repeats)]
    peak = max(int(kilobytes) for _, kilobytes in runs)
    return statistics.median(float(taken) for taken, _ in runs), f"{peak / 2**20:.2f} GB"


def shown(value):
    return f"{1000 * value:.3g} ms" if value < 1 else f"{value:.3g} s"


if __name__ == "__main__":
    child = [sys.executable, *sys.argv[1:]]
    taken = seconds(lambda: subprocess.run(child, check=True, capture_output=True), 1, warm=False)
    print(taken, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
