"""Holds the estimates for two GPUs against the peaks that verify counts on logical ones."""

import os
import tempfile
from pathlib import Path

from tests.cli.harness import Project
from tests.plan.planning import against_verify

MODELS = {
    "small_mlp": ("MLP(512, 6)", ["8x512"]),
    "large_mlp": ("MLP(2048, 6)", ["8x2048"]),
    "wide_batch": ("MLP(256, 6)", ["2048x256"]),
    "unet": ("UNet(8, 3)", ["8x3x64x64"]),
    "resnet": ("ResNet((64, 128))", ["8x3x96x96"]),
    "gpt": ("GPT(256, 4, 2000)", ["8x64:long"]),
    "vit": ("ViT(128, 4)", ["8x3x128x128"]),
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name, ratios in against_verify(Project(Path(folder)), MODELS).items():
            print(name, *ratios)
