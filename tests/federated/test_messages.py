"""What crosses the channel, and how large it is."""

import numpy as np
import pytest

from carbonbench.core.errors import UserError
from carbonbench.metering.messages import BLOCK, compressed, decode, encode

VALUES = np.random.default_rng(0).normal(size=(401, 125)).astype(np.float32)


def arrived(values, **how):
    return decode(encode({"in": [compressed(values, **how)]}))["in"][0]


@pytest.mark.parametrize(
    ("how", "share"),
    [
        ({"bits": 16}, 1 / 2),
        ({"bits": 8}, 1 / 4),
        ({"bits": 4}, 1 / 8),
        ({"keep": 0.25}, 1 / 4 + 1 / 32),  # with a bit for each place
        ({"keep": 0.01}, 2 / 100),  # with an index for each value
    ],
    ids=str,
)
def test_a_compressed_message_has_its_share_of_the_size(how, share):
    whole = len(encode(compressed(VALUES)))
    assert VALUES.nbytes < whole < VALUES.nbytes + 300
    assert share <= len(encode(compressed(VALUES, **how))) / whole < share + 0.006


@pytest.mark.parametrize("bits", [16, 8, 4])
def test_rounding_is_within_half_a_step_of_each_blocks_own_scale(bits):
    values = VALUES.ravel()[: 2 * BLOCK + 3].copy()
    values[:BLOCK] *= 1000
    values[BLOCK + 1], values[2 * BLOCK :] = 0, 0
    found = arrived(values, bits=bits)
    assert found.dtype == np.float32 and not found[values == 0].any()
    for block in (slice(BLOCK), slice(BLOCK, 2 * BLOCK)):
        step = abs(values[block]).max() / (2 ** (bits - 1) - 1)
        assert step / 4 < abs(found - values)[block].max() <= 0.51 * step


@pytest.mark.parametrize("keep", [0.25, 0.01])
def test_a_sparse_message_holds_the_largest_values_in_their_places(keep):
    least = np.sort(abs(VALUES), axis=None)[-int(np.ceil(keep * VALUES.size))]
    expected = np.where(abs(VALUES) >= least, VALUES, 0)
    assert np.array_equal(arrived(VALUES, keep=keep), expected)
    assert np.allclose(arrived(VALUES, keep=keep, bits=8), expected, atol=0.03)


def test_what_cannot_be_sent_is_refused():
    with pytest.raises(UserError, match="message cannot be sent, as it holds a function"):
        encode({"reach": lambda: VALUES})
    with pytest.raises(UserError, match="has the key 0, and not text"):
        encode([{"sums": {0: VALUES}}])
    with pytest.raises(ValueError, match="NaN"):
        compressed([1.0, np.nan], bits=8)
    with pytest.raises(ValueError, match="`bits` must be"):
        compressed(VALUES, bits=3)
