"""Holds `gpulint plan` against peaks that fixtures/plan/measure.py recorded on a real GPU."""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def estimate(models, row):
    inputs = [word for each in row["inputs"] for word in ("--input", each)]
    flags = ["--precision", row["precision"], "--gpus", "1", "--gpu-memory", "141GB", "--output-format", "json"]
    command = [sys.executable, "-m", "gpulint", "plan", f"{models}:{row['model']}", *inputs, *flags]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if not run.stdout:
        return run.stderr.strip()
    return f"{json.loads(run.stdout)['strategies'][0]['peak_bytes'][0] / row['peak_bytes']:.3f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measured", type=Path, help="such as fixtures/plan/measured.json")
    parser.add_argument("--jobs", type=int, default=2)
    args = parser.parse_args()
    measured = json.loads(args.measured.read_text())
    models = args.measured.with_name(f"{measured['command'].split()[-1]}.py")
    with ThreadPoolExecutor(args.jobs) as pool:
        ratios = pool.map(lambda row: estimate(models, row), measured["peaks"])
        for row, ratio in zip(measured["peaks"], ratios, strict=True):
            print(f"{row['model']:<16} {row['precision']}  {row['peak_bytes'] / 2**20:>7,.0f} MiB  {ratio}", flush=True)


if __name__ == "__main__":
    main()
