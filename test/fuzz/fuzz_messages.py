"""What a gateway reads: MQTT packets, frames of each kind, and path proofs."""

import struct
import types
import zlib

import atheris
from fuzz.harness import fuzz

with atheris.instrument_imports(include=["pgbulla"]):
    from pgbulla.core.binding import CoreError, ffi, lib
    from pgbulla.core.crypto import SigningKey
    from pgbulla.core.parts import Seal, node_position
    from pgbulla.gateway import frames, messages, paths
    from pgbulla.link import packets
    from pgbulla.manifest.endorsements import RelayKey
    from pgbulla.manifest.paths import Path
    from pgbulla.manifest.routes import Route

ADDRESS = bytes(range(20))
DEVICE = SigningKey(bytes(32))
RELAYS = [RelayKey(f"relay{i}", bytes([i]) * 32) for i in range(2)]
ROUTES = {ADDRESS: Route(Path(tuple(key.relay for key in RELAYS)), DEVICE.public)}
FIRST, LAST = (paths.Hop(key, ROUTES, key is RELAYS[-1]) for key in RELAYS)
# With the clock stopped, a proof in the corpus does not expire.
paths.time = types.SimpleNamespace(time_ns=lambda: 10**18)


def mended(data):
    return data + zlib.crc32(data).to_bytes(4, "little")


def stream(data):
    """Where the network cuts a stream must not matter."""

    def split(chunks):
        splitter = packets.Splitter(64)
        try:
            return [packets.delivery(*one) for chunk in chunks for one in splitter.feed(chunk)]
        except ConnectionError:
            return None

    step = 1 + len(data) % 7
    whole = split([data])
    assert whole == split(data[at : at + step] for at in range(0, len(data), step))
    return bool(whole)


def extension_reads(frame):
    parsed, record = ffi.new("bulla_frame *"), ffi.new("bulla_frame_record *")
    return not (
        lib.bulla_frame_parse(parsed, frame, len(frame))
        or lib.bulla_frame_read_record(record, parsed)
    )


def frame(data):
    data = mended(data)
    try:
        frames.addressee(data)
        kind, body = data[1], data[22:-4]
        if kind == frames.RECORD:
            frames.read_record(body, set())
            # A record that only the extension refused would cost its whole batch.
            assert extension_reads(data)
        elif kind == frames.NODE:
            node_position(body)
        elif kind == frames.SEAL:
            Seal.read(body, DEVICE.public)
        elif kind == frames.BATCH:
            contents = messages.items(data)
            assert messages.batch(data[2:22], contents) == data
            apart = [item for one in messages.seals_apart(data) for item in messages.items(one)]
            assert sorted(apart) == sorted(contents)
        else:
            frames.read_answer(body)
    except (frames.BadFrameError, CoreError):
        return False
    return True


def endorse(hop, kind, body):
    heard, rejected = {ADDRESS: [frames.frame(kind, ADDRESS, body)]}, []
    assert len(hop.endorse(heard, rejected)) + len(rejected) == 1
    return [onward[22:-4] for onward in heard[ADDRESS]]


def endorsed(data):
    accepted = bool(endorse(LAST, frames.ENDORSED, data))
    assert accepted == (data == ENDORSED)
    return accepted


def signed_seal():
    table, device = struct.unpack("<16sI", ADDRESS)
    seal = ffi.new("bulla_seal *", {"version": 1, "table": table, "device": device, "rows": 3})
    digest = ffi.new("uint8_t[32]")
    lib.bulla_seal_hash(digest, seal)
    return ffi.buffer(seal)[:-64] + DEVICE.sign(bytes(digest))


def parse(data):
    return bool(data) and PARSERS[data[0] % len(PARSERS)](data[1:])


PARSERS = [stream, frame, endorsed]
[ENDORSED] = endorse(FIRST, frames.SEAL, signed_seal())
RECORD = struct.pack("<IQqI", 1, 2, 3, 16) + bytes(16)
BODIES = [
    (frames.RECORD, RECORD + struct.pack("<IBH17xIBH33x", 1, 2, 17, 2, 3, 33)),
    (frames.NODE, b"\1" + bytes(lib.BULLA_NODE_SIZE - 1)),
    (frames.SEAL, signed_seal()),
    (frames.ANSWER, bytes(24)),
]
BODIES.append((frames.BATCH, messages.batch(ADDRESS, BODIES[:3])[22:-4]))
SEEDS = [
    (stream, packets.publish(b"topic", bytes(200), 1) + packets.PING + packets.subscribe(b"#")),
    *[(frame, frames.frame(kind, ADDRESS, body)[:-4]) for kind, body in BODIES],
    (endorsed, ENDORSED),
]
fuzz(parse, [bytes([PARSERS.index(parser)]) + data for parser, data in SEEDS])
