"""Measures a ResNet-18 training step on the CPU, plainly and under `gpulint verify`, for docs/verify.md.

    python -m tests.benchmarks.verify_overhead

The exit status is 1 if verify takes more than twice the time.
"""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from statistics import median

SCRIPT = Path(__file__).parents[2] / "fixtures" / "verify" / "resnet18.py"
BATCHES = [(8, 224), (8, 32)]
ROUNDS = 5
TARGET = 2.0


def step_seconds(launcher, device, batch, side, folder):
    command = [*launcher, sys.executable, SCRIPT.name, device, str(batch), str(side)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(command)} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return float(Path(folder, "seconds.txt").read_text())


def main():
    verify = [sys.executable, "-m", "gpulint", "verify", "--backend", "cpu", "--"]
    print(
        f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}, torch {version('torch')}\n"
    )
    print("| Batch | Plain | Under verify | Ratio |\n|---|---|---|---|")
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(SCRIPT, folder)
        for batch, side in BATCHES:
            # Taking turns spreads a drifting machine's noise over both sides.
            rounds = [
                (step_seconds([], "cpu", batch, side, folder), step_seconds(verify, "cuda:1", batch, side, folder))
                for _ in range(ROUNDS)
            ]
            plain, verified = map(median, zip(*rounds, strict=True))
            ratios.append(verified / plain)
            size = f"{batch} images of {side} x {side}"
            print(f"| {size} | {plain * 1000:.0f} ms | {verified * 1000:.0f} ms | {ratios[-1]:.2f} |", flush=True)
    return int(max(ratios) > TARGET)


if __name__ == "__main__":
    sys.exit(main())
