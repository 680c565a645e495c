"""Each case was compared with what ruff does for the same shape of selection."""

import pytest

from gpulint.config.layer import Layer
from gpulint.config.selection import selected_codes

SAMPLE = {"GPU001", "GPU101", "GPU102", "GPU201"}


@pytest.mark.parametrize(
    ("file", "flags", "codes"),
    [
        (Layer(), Layer(), "GPU001 GPU101 GPU102 GPU201"),
        (Layer(select=("GPU1",)), Layer(), "GPU001 GPU101 GPU102"),
        (Layer(select=("GPU1",), ignore=("GPU101",)), Layer(), "GPU001 GPU102"),
        (Layer(select=("GPU101",), ignore=("GPU1",)), Layer(), "GPU001 GPU101"),
        (Layer(select=("hardcoded-cuda",), ignore=("GPU10",)), Layer(), "GPU001 GPU101"),
        (Layer(select=("GPU101",), ignore=("hardcoded-cuda",)), Layer(), "GPU001"),
        (Layer(ignore=("ALL",), extend_select=("GPU2",)), Layer(), "GPU201"),
        (Layer(select=("GPU101",), ignore=("GPU001",)), Layer(), "GPU101"),
        (Layer(ignore=("GPU101",)), Layer(select=("GPU1",)), "GPU001 GPU101 GPU102"),
        (Layer(ignore=("GPU101",)), Layer(extend_select=("GPU1",)), "GPU001 GPU101 GPU102 GPU201"),
        (Layer(ignore=("GPU101",)), Layer(ignore=("GPU201",)), "GPU001 GPU102"),
        (Layer(select=("GPU101",)), Layer(ignore=("GPU1",)), "GPU001"),
    ],
)
def test_precedence(file, flags, codes):
    assert selected_codes([file, flags]) & SAMPLE == set(codes.split())
