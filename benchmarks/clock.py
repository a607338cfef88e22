"""Timing several pieces of work in turn, so that all meet the same state of the machine."""

import time

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def best_seconds(works, rounds=3):
    """The shortest time of each of the named `works`. A first call that takes under two seconds only warms it up."""
    best = dict.fromkeys(works, float("inf"))
    for turn in range(rounds + 1):
        for name, work in works.items():
            if turn == rounds and 2 < best[name] < float("inf"):  # Its first call has counted.
                continue
            started = time.perf_counter()
            work()
            if DEVICE == "cuda":
                torch.cuda.synchronize()
            if (seconds := time.perf_counter() - started) > 2 or turn:
                best[name] = min(best[name], seconds)
    return best


def print_table(header, rows):
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
