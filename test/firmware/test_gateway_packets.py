import random

import pytest

from pgbulla.link import packets


@pytest.mark.parametrize("seed", range(20))
def test_packets_are_the_same_however_the_stream_is_cut(seed):
    rng = random.Random(seed)
    sizes = [0, 1, 121, 122, 123, 124, 16_377, 16_378, 16_379, 16_380, 50_000]
    messages = [rng.randbytes(rng.choice(sizes)) for _ in range(12)]
    stream = b"".join(packets.publish(b"t", message, 7) for message in messages)
    splitter, found, at = packets.Splitter(20_005), [], 0
    while at < len(stream):
        size = rng.choice([1, 1, 1, 1, 2, 3, 130, 9000])
        found += splitter.feed(stream[at : at + size])
        at += size
    assert [packets.delivery(*packet) for packet in found] == [
        (b"t", message[:20_000], b"\x40\2\0\7") for message in messages
    ]


def test_a_length_of_five_bytes_is_not_mqtt():
    with pytest.raises(ConnectionError):
        packets.Splitter(100).feed(b"\x30\xff\xff\xff\xff\x01")
