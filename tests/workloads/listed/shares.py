"""For each line of input, runs `heavy` and `light` for a second and prints the CPU time of each."""

import sys
import time
from collections.abc import Callable


def heavy() -> int:
    total = 1
    for index in range(30_000):
        total = (total * 31 + index) % 65_521
    return total


def light() -> int:
    total = 1
    for index in range(10_000):
        total = (total * 17 + index) % 65_521
    return total


def timed(work: Callable[[], int]) -> float:
    start = time.thread_time()
    work()
    return time.thread_time() - start


def serve(first: Callable[[], int], second: Callable[[], int]) -> None:
    print("ready", flush=True)
    for _ in sys.stdin:
        in_first = in_second = 0.0
        while in_first + in_second < 1:
            in_first += timed(first)
            in_second += timed(second)
        print(f"heavy={in_first} light={in_second}", flush=True)


if __name__ == "__main__":
    serve(heavy, light)
