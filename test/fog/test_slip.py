import os
import random
import select

from fog.premises import serial_line
from pgbulla.link import slip
from pgbulla.link.uplinks import SerialLink
from support.broker import wait_for


def test_the_bytes_of_rfc_1055():
    assert list(slip.encode(bytes([1, 0o300, 0o333]))) == [
        0o300,
        1,
        0o333,
        0o334,
        0o333,
        0o335,
        0o300,
    ]


def test_frames_survive_any_cut_of_the_stream():
    rng = random.Random(3)
    frames = [bytes(rng.choices(b"\xc0\xdb\xdc\xdd.", k=rng.randint(1, 20))) for _ in range(300)]
    stream, decoder, found = b"".join(map(slip.encode, frames)), slip.Decoder(20), []
    while stream:
        found += decoder.feed(stream[: (size := rng.randint(1, 30))])
        stream = stream[size:]
    assert found == frames


def test_endless_noise_is_bounded_and_stays_too_long():
    decoder = slip.Decoder(20)
    for _ in range(1000):
        assert decoder.feed(b"\xdb\xdc" * 7) == []
    noise, frame = decoder.feed(slip.encode(b"frame"))
    assert 20 < len(noise) < 50 and frame == b"frame"


def test_a_thing_on_a_serial_line_gets_a_long_frame_that_comes_in_pieces():
    frame = bytes(range(256)) * 256
    with serial_line() as (line, port):
        (link := SerialLink(port, 115_200)).open()
        *pieces, last = (slip.encode(frame)[at : at + 1000] for at in range(0, 66_050, 1000))
        for piece in pieces:
            os.write(line, piece)
            select.select([link._port], [], [], 20)
            assert link.receive() == b""
        os.write(line, last)
        assert wait_for(link.receive, "the frame") == frame
        link.close()
