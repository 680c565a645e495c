"""A small training script with slots, and its conversion."""

import json
import textwrap

SCRIPT = """\
import os
import random
import time

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader

{top}
loader = {loader}
model = {model}
optimizer = {optimizer}
{setup}
for epoch in range(3):
    for x, y in loader:
        {step}
        loss = {loss}
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    {epoch}
{end}
"""
USUAL = {
    "loader": "DataLoader(load(), batch_size=8, shuffle=True)",
    "model": 'nn.Linear(4, 2).to("cuda")',
    "optimizer": "torch.optim.SGD(model.parameters(), lr=0.1)",
    "loss": "F.mse_loss(model(x), y)",
}
MARGINS = {"step": 8, "epoch": 4}


def script(**slots):
    filled = dict.fromkeys(("top", "setup", "step", "epoch", "end"), "") | USUAL | slots
    indented = {
        name: textwrap.indent(textwrap.dedent(text).strip("\n"), " " * MARGINS.get(name, 0)).lstrip()
        for name, text in filled.items()
    }
    return SCRIPT.format(**indented)


def migrate(project, *arguments, entry="main.py"):
    """The JSON report."""
    run = project.run("migrate", entry, "--output-format", "json", *arguments)
    assert run.out, run.err
    report = json.loads(run.out)
    assert run.status == (report["status"] == "declined")
    return report


def converted(project, **slots):
    project.write({"main.py": script(**slots)})
    report = migrate(project)
    assert report["status"] == "converted", report["obstacles"]
    return project.read("main.py")
