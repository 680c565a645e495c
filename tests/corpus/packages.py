"""Published packages to measure against. They are downloaded once and unzipped, never installed or imported."""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

PINNED = {
    "timm": "1.0.32",
    "transformers": "5.27.1",
    "ultralytics": "8.4.190",
    "pytorch_lightning": "2.6.6",
    "accelerate": "1.15.0",
    "simpletransformers": "0.70.8",
    "fastreid": "1.4.0",
    "easyocr": "1.7.2",
}
DOWNLOADS = Path.home() / ".cache" / "gpulint-corpus"


def copy_of(name, downloads, scratch):
    """A project of its own that holds the package, for a run to cache in and edit."""
    root = scratch / name
    shutil.copytree(_unzipped(name, downloads), root, ignore=shutil.ignore_patterns(".*_cache"))
    (root / "gpulint.toml").touch()
    return root


def _unzipped(name, downloads):
    folder = downloads / name
    if not (folder / f"{name}-{PINNED[name]}.dist-info").is_dir():
        downloads.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=downloads) as temporary:
            pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary", ":all:"]
            subprocess.run([*pip, "--dest", temporary, f"{name}=={PINNED[name]}"], check=True)
            with zipfile.ZipFile(next(Path(temporary).glob("*.whl"))) as wheel:
                wheel.extractall(Path(temporary, name))
            shutil.rmtree(folder, ignore_errors=True)
            Path(temporary, name).rename(folder)
    return folder
