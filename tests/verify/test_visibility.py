import pytest

from gpulint.verify.runtime.visibility import parse_mask


@pytest.mark.parametrize(
    ("mask", "cards"),
    [
        ("7,8", ["7", "8"]),
        ("0, 1", ["0", "1"]),
        ("1,-1,0", ["1"]),
        ("GPU-5a1f,2", ["GPU-5a1f", "2"]),
        ("[0]", []),
        ("cuda:0", []),
        ("0,0", []),
        ("", []),
    ],
)
def test_a_mask_is_read_as_cuda_reads_it(mask, cards):
    assert parse_mask(mask) == cards
