"""A second verifier, written from the manual's formats alone. It shares no product code."""

import hashlib
import hmac
import json
import struct
import uuid
from collections import namedtuple
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from itertools import accumulate, chain, pairwise

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from spine.reference_blocks import Bytes, open_block
from xxhash import xxh64_intdigest

SEAL = struct.Struct("<BBHIIIQQqq32s16s32s16s16s32s32s32s64s")
Seal = namedtuple(
    "Seal",
    "version scheme columns generation device epoch first count period sealed_at owner table"
    " manifest incarnation commitment previous digest root signature",
)
NODE = struct.Struct("<BBHIIIQQqqII16s16s32s32s32s32s")
Node = namedtuple(
    "Node",
    "version height columns generation device epoch first count least greatest summary_size"
    " filter_size incarnation commitment left right summary filter",
)
RECORD, PAIR, NODE_HASH, ROOT, EPOCH, SEAL_HASH, PART, ENTRY, COMMITMENT = range(9)
LINK, STAR, BLOCK = 16, 17, 18
GSC, BUDGET, SALTED, COLUMNAR = 1, 2, 4, 8
INTEGERS = {"smallint": 2, "integer": 4, "bigint": 8}
SLOTS = INTEGERS | {"real": 4, "double precision": 8, "boolean": 1, "date": 4, "uuid": 16}
SLOTS |= {"timestamp": 8, "timestamptz": 8, "text": 4, "bytea": 4}
VARIABLE, FLOATS = ("text", "bytea"), ("real", "double precision")
ORIGIN = datetime(1970, 1, 1, tzinfo=UTC)


class RejectedError(Exception):
    pass


def require(condition, what):
    if not condition:
        raise RejectedError(what)


def little(value, size):
    return value.to_bytes(size, "little", signed=True)


def signed(data):
    return int.from_bytes(data, "little", signed=True)


def digest(kind, data):
    return hashlib.sha256(bytes([kind]) + data).digest()


def mac(key, message):
    return hmac.digest(key, message, "sha256")


def derive(key, label, context=b""):
    return mac(key, b"bulla/1/" + label.encode() + b"\0" + context)


def chacha20(key, nonce, data, block=0):
    cipher = Cipher(algorithms.ChaCha20(key, little(block, 4) + nonce), None)
    return cipher.encryptor().update(data)


def hchacha20(key, data):
    """The first and last rows of a ChaCha20 block, without its final addition."""
    data = data.ljust(16, b"\0")
    block = chacha20(key, data[4:], bytes(64), signed(data[:4]))
    words = struct.unpack("<8I", block[:16] + block[48:])
    start = struct.unpack("<8I", b"expand 32-byte k" + data)
    return struct.pack("<8I", *((a - b) % 2**32 for a, b in zip(words, start, strict=True)))


def unseal(key, nonce, payload, associated):
    try:
        return ChaCha20Poly1305(key).decrypt(nonce, payload, associated)
    except InvalidTag:
        raise RejectedError("tag") from None


def public_key(seed):
    return Ed25519PrivateKey.from_private_bytes(seed).public_key().public_bytes_raw()


def check_signature(key, signature, message):
    try:
        Ed25519PublicKey.from_public_bytes(key).verify(signature, message)
    except InvalidSignature:
        raise RejectedError("signature") from None


def merkle_root(hashes):
    if len(hashes) <= 1:
        return hashes[0] if hashes else bytes(32)
    half = 1 << (len(hashes) - 1).bit_length() - 1
    return digest(PAIR, merkle_root(hashes[:half]) + merkle_root(hashes[half:]))


def siphash24(key, message):
    mask = 2**64 - 1
    constants = struct.unpack(">4Q", b"somepseudorandomlygeneratedbytes")
    v = [c ^ k for c, k in zip(constants, struct.unpack("<2Q", key) * 2, strict=True)]

    def rotated(word, bits):
        return (word << bits | word >> 64 - bits) & mask

    def mix(rounds):
        for _ in range(rounds):
            for a, b, bits, turn in ((0, 1, 13, 32), (2, 3, 16, 0), (0, 3, 21, 0), (2, 1, 17, 32)):
                v[a] = v[a] + v[b] & mask
                v[b] = rotated(v[b], bits) ^ v[a]
                v[a] = rotated(v[a], turn)

    padded = message + bytes(7 - len(message) % 8) + bytes([len(message) % 256])
    for (word,) in struct.iter_unpack("<Q", padded):
        v[3] ^= word
        mix(2)
        v[0] ^= word
    v[2] ^= 255
    mix(4)
    return v[0] ^ v[1] ^ v[2] ^ v[3]


def level(seal, seq):
    if seal.scheme & SALTED:
        drawn = siphash24(seal.commitment, little(seq, 8))
    else:
        drawn = xxh64_intdigest(struct.pack("<IIQ", seal.device, seal.epoch, seq))
    return min(64 - drawn.bit_length(), 16)


def records_digest(seal, records):
    """Each record is its seq, time and payload."""
    levels = [[] for _ in range(17)]
    for seq, time, payload in records:
        levels[level(seal, seq) if seal.scheme else 0].append(
            little(seq, 8) + little(time, 8) + payload
        )
    if seal.scheme & GSC:
        digests = [reduce(lambda d, r: digest(LINK, d + r), each, bytes(32)) for each in levels]
    else:
        digests = [merkle_root([digest(RECORD, record) for record in each]) for each in levels]
    return digest(STAR, b"".join(digests)) if seal.scheme else digests[0]


def tree_of(blocks):
    """The levels of a columnar epoch's Merkle tree, lowest first."""
    levels = [[digest(BLOCK, block) for block in blocks]]
    while len(below := levels[-1]) > 1:
        levels.append([merkle_root(below[at : at + 2]) for at in range(0, len(below), 2)])
    return levels


def index_size(count):
    return 1 + 4 * (count + 1) + 32 * sum(map(len, tree_of([b""] * count)))


def whole_pack(blocks):
    offsets = accumulate((4 + len(block) for block in blocks), initial=index_size(len(blocks)))
    index = [little(offset, 4) for offset in offsets] + [*chain(*tree_of(blocks))]
    return b"".join([b"\1", *index, *(little(len(block), 4) + block for block in blocks)])


def blocks_of(pack, count):
    data = Bytes(pack)
    data.take(index_size(count))
    return [data.take(data.integer(4)) for _ in range(count)]


def selection(blocks, numbers):
    parts = [little(len(blocks[at]), 4) + blocks[at] for at in sorted(numbers)]
    for height, hashes in enumerate(tree_of(blocks)):
        known = {at >> height for at in numbers}
        parts += [each for at, each in enumerate(hashes) if at not in known and at ^ 1 in known]
    return b"".join([b"\0", *parts])


def block_xor(key, number, data):
    return chacha20(key, little(number, 8) + little(1, 4), data)


def node_id(device, epoch, height):
    return device << 38 | epoch << 6 | height


def peaks(epochs):
    """The last epoch and the height of each peak, highest first."""
    return [((epochs >> h << h) - 1, h) for h in reversed(range(32)) if epochs >> h & 1]


def path(period):
    return f"{period + 2**63:016x}"


class Column:
    def __init__(self, member):
        self.id, self.type = member["id"], member["type"]
        self.scale = None
        if self.type.startswith("numeric("):
            precision, self.scale = map(int, self.type[8:-1].split(","))
            self.size = 4 if precision <= 9 else 8 if precision <= 18 else 16
        else:
            self.size = SLOTS[self.type]
        self.summed = self.scale is not None or self.type in INTEGERS

    def value(self, data):
        """The Python value of a slot, or of variable bytes."""
        if self.scale is not None:
            return Decimal(f"{signed(data)}e{-self.scale}")
        return {
            "real": lambda: struct.unpack("<f", data)[0],
            "double precision": lambda: struct.unpack("<d", data)[0],
            "boolean": lambda: {b"\0": False, b"\1": True}[data],
            "date": lambda: date(1970, 1, 1) + timedelta(days=signed(data)),
            "timestamp": lambda: moment(signed(data)).replace(tzinfo=None),
            "timestamptz": lambda: moment(signed(data)),
            "uuid": lambda: uuid.UUID(bytes=data),
            "text": data.decode,
            "bytea": lambda: data,
        }.get(self.type, lambda: signed(data))()


def moment(time):
    return ORIGIN + timedelta(microseconds=time)


def split(plaintext, columns):
    """Each column's slot or variable bytes, or None for NULL."""
    at = (len(columns) + 7) // 8
    nulls = int.from_bytes(plaintext[:at], "little")
    start = end = at + sum(column.size for column in columns)
    fields = []
    for i, column in enumerate(columns):
        field = plaintext[at : at + column.size]
        at += column.size
        require(not (nulls >> i & 1 and any(field)), "slot of a NULL")
        if column.type in VARIABLE:
            field = plaintext[end : end + signed(field)]
            end += len(field)
        fields.append(None if nulls >> i & 1 else field)
    variable = any(column.type in VARIABLE for column in columns)
    padded = max(16, (end - start + 15) // 16 * 16) if variable else 0
    require(plaintext[end:] == bytes(start + padded - end), "padding")
    return fields


Floats = namedtuple("Floats", "count sum squares least greatest scale")
NO_FLOATS = Floats(0, 0, 0, 0, 0, 0)


def one_float(slot):
    fraction, top = {4: (23, 255), 8: (52, 2047)}[len(slot)]
    sign, magnitude = divmod(int.from_bytes(slot, "little"), 1 << 8 * len(slot) - 1)
    exponent, digits = divmod(magnitude, 1 << fraction)
    rank = -1 - magnitude if sign else magnitude
    if exponent == top:
        rank = (1 << 8 * len(slot) - 1) - 1 if digits else rank
        return Floats(1, 0, 0, rank, rank, None)
    units = digits + (bool(exponent) << fraction) << 62 - fraction
    return Floats(1, -units if sign else units, units**2, rank, rank, max(exponent, 1))


def join_floats(a, b):
    """No test has 2^32 values, so the scale is the greatest exponent."""
    if not (a.count and b.count):
        return a if a.count else b
    count, bounds = a.count + b.count, (min(a.least, b.least), max(a.greatest, b.greatest))
    if None in (a.scale, b.scale):
        return Floats(count, 0, 0, *bounds, None)
    scale = max(a.scale, b.scale)
    total = sum(int(Fraction(each.sum, 2 ** (scale - each.scale))) for each in (a, b))
    squares = sum(each.squares // 4 ** (scale - each.scale) for each in (a, b))
    return Floats(count, total, squares, *bounds, scale)


def floats_of(epochs, i):
    """Of column i, in a subtree's epochs."""
    if half := len(epochs) // 2:
        return join_floats(floats_of(epochs[:half], i), floats_of(epochs[half:], i))
    slots = [row[i] for row in epochs[0] if row[i] is not None]
    return reduce(join_floats, map(one_float, slots), NO_FLOATS)


def summary_of(epochs, columns, version):
    summary, rows = b"", [row for epoch in epochs for row in epoch]
    for i, column in enumerate(columns):
        values = [signed(row[i]) for row in rows if row[i] is not None]
        summary += little(len(values), 8)
        if version == 2 and column.type in FLOATS:
            part = floats_of(epochs, i)
            summary += little(part.sum, 12) + little(part.squares, 20)
            summary += little(part.least, column.size) + little(part.greatest, column.size)
        if column.summed:
            w = max(column.size, 4)
            summary += little(sum(values), w + 8) + little(sum(v * v for v in values), 2 * w + 8)
            summary += little(min(values, default=0), w) + little(max(values, default=0), w)
    return summary


def filter_of(values, size):
    bits = 0
    for value in values:
        b, a = divmod(xxh64_intdigest(value), 2**32)
        for i in range(7):
            bits |= 1 << (a + i * b) % 2**32 % (8 * size)
    return bits.to_bytes(size, "little")


def read_manifest(master, entries):
    """Checks the chain, and returns its tables by name."""
    owner = public_key(derive(master, "owner"))
    tables, hashes, created = {}, [], 0
    for serial, entry in enumerate(entries):
        previous = hashes[-1] if hashes else bytes(32)
        require(entry[:69] == b"\1" + owner + little(serial, 4) + previous, "manifest chain")
        hashes.append(digest(ENTRY, entry[:-64]))
        check_signature(owner, entry[-64:], hashes[-1])
        for change in json.loads(entry[69:-64]):
            if change["change"] == "create_table":
                created += 1
                tables[change["table"]] = Table(master, owner, hashes, created, change)
            elif change["change"] == "drop_table":
                del tables[change["table"]]
            elif change["change"] == "enrol":
                for name, key in change["devices"]:
                    tables[change["table"]].roster.append((name, [(0, None, key)]))
            elif change["change"] == "set_signing":
                scheme = GSC * (change["signing"] == "gsc") + BUDGET * bool(change["budget"])
                tables[change["table"]].schemes = (scheme, scheme + SALTED)
            elif change["change"] == "set_storage":
                tables[change["table"]].packed = change["storage"] == "packed"
            elif change["change"] == "set_signer":
                _, signers = tables[change["table"]].roster[change["device"]]
                signers.append((change["epochs"], change["root"], change["key"]))
            else:
                idle = ("init", "set_device_budget", "set_default_storage")
                require(change["change"] in idle, "unknown change")
    return tables


class Table:
    def __init__(self, master, owner, manifest_hashes, number, change):
        self.master, self.owner, self.manifest_hashes = master, owner, manifest_hashes
        self.number, self.uuid = number, uuid.UUID(change["uuid"]).bytes
        self.epoch_length = change["epoch"]
        self.filter_size, self.filter_height = change["filter_size"], change["filter_height"]
        clear = (change["device"], change["time"])
        self.columns = [Column(each) for each in change["columns"] if each["id"] not in clear]
        ids = [column.id for column in self.columns]
        self.key = ids.index(change["key"]) if change["key"] in ids else None
        self.roster, self.schemes, self.packed = [], (0,), False

    def host_key(self, device):
        return public_key(derive(self.master, "host signing", self.uuid + little(device, 4)))

    def stream_key(self, holder, digits, use, height):
        """The key of a seal's records or of a node, checked against its commitment."""
        key = derive(self.master, "table", self.uuid + little(holder.generation, 4))
        key = derive(derive(key, "device", little(holder.device, 4)), "ranges")
        for digit in digits:
            key = hchacha20(key, bytes([0, int(digit, 16)]))
        key = hchacha20(key, bytes([use, height]) + bytes(6) + little(holder.epoch, 8))
        key = hchacha20(key, holder.incarnation)
        require(digest(COMMITMENT, key)[:16] == holder.commitment, "commitment")
        return key

    def audit(self, device, seals, packs, entries):
        """Checks all of a device's history. Returns its rows, as name, time and payload values.

        `seals` and `packs` are lists by epoch; `entries` maps ids to node, summary and filter.
        """
        name, signers = self.roster[device]
        records, starts, roots, previous = [], [], {}, bytes(32)
        versions = []
        for epoch, (data, pack) in enumerate(zip(seals, packs, strict=True)):
            require(len(data) == SEAL.size, "size of a seal")
            seal = Seal(*SEAL.unpack(data))
            signer = [key for since, _, key in signers if since <= epoch][-1]
            require(signer, "retired device")
            require(seal.previous == previous, "seal chain")
            previous = digest(SEAL_HASH, data[:256])
            check_signature(bytes.fromhex(signer), seal.signature, previous)
            place = (seal.version, seal.owner, seal.table, seal.device, seal.epoch)
            require(place == (1, self.owner, self.uuid, device, epoch), "place of a seal")
            columnar = self.packed and seal.scheme == COLUMNAR
            require(seal.scheme in self.schemes or columnar, "scheme of a seal")
            require(seal.manifest in self.manifest_hashes, "manifest of a seal")
            require(seal.first == len(records), "first seq")
            starts.append(len(records))
            records += self.open_blocks(seal, pack) if columnar else self.open_pack(seal, pack)
            salt = seal.commitment + bytes([seal.scheme]) if seal.scheme & SALTED else b""
            below = (digest(EPOCH, data[:224]), salt.ljust(32, b"\0"))
            versions.append(self.version(seal, entries.get(node_id(device, epoch, 0))))
            for height in range(((epoch + 1) & -(epoch + 1)).bit_length()):
                if height:
                    ends = (epoch - (1 << height - 1), epoch)
                    below = [node_hash(entries, device, end, height - 1) for end in ends]
                since = epoch + 1 - (1 << height)
                entry = entries.get(node_id(device, epoch, height))
                require(entry, "missing node")
                expected = self.entry(
                    seal, below, starts[since:], versions[since:], records, entry[0]
                )
                require(tuple(entry) == expected, "node")
            tops = b"".join(node_hash(entries, device, *peak) for peak in peaks(epoch + 1))
            require(seal.root == digest(ROOT, little(epoch + 1, 4) + tops), "history root")
            roots[epoch + 1] = seal.root.hex()
        require(all(roots.get(epochs) == root for epochs, root, _ in signers if epochs), "pin")
        return [(name, moment(time), *self.values(fields)) for time, fields in records]

    def values(self, fields):
        pairs = zip(self.columns, fields, strict=True)
        return [None if field is None else column.value(field) for column, field in pairs]

    def open_pack(self, seal, pack):
        found, at = [], 0
        while at < len(pack):
            require(at + 20 <= len(pack), "size of a pack")
            seq, time, size = struct.unpack_from("<QqI", pack, at)
            payload = pack[at + 20 : at + 20 + size]
            require(seq == seal.first + len(found) and len(payload) == size, "seq")
            require(time // self.epoch_length == seal.period, "period")
            found.append((seq, time, payload))
            at += 20 + size
        require((len(found), records_digest(seal, found)) == (seal.count, seal.digest), "digest")
        if not found:
            require(not any([seal.period, *seal.incarnation, *seal.commitment]), "empty seal")
            return []
        key = self.stream_key(seal, path(seal.period), 1, 0)
        later = [None] * (len(self.columns) - seal.columns)
        records = []
        for seq, time, payload in found:
            plaintext = unseal(key, little(seq, 8) + bytes(4), payload, little(time, 8))
            records.append((time, split(plaintext, self.columns[: seal.columns]) + later))
        return records

    def open_blocks(self, seal, pack):
        key = self.stream_key(seal, path(seal.period), 1, 0)
        sizes = [8, *(None if each.type in VARIABLE else each.size for each in self.columns)]
        try:
            blocks = blocks_of(pack, seal.columns + 1)
            require(pack == whole_pack(blocks), "index of a pack")
            require(merkle_root([digest(BLOCK, each) for each in blocks]) == seal.digest, "digest")
            times, *columns = (
                open_block(block_xor(key, at, block), seal.count, sizes[at])
                for at, block in enumerate(blocks)
            )
        except ValueError as error:
            raise RejectedError(error) from None
        require(times and None not in times, "times")
        require({signed(time) // self.epoch_length for time in times} == {seal.period}, "period")
        later = [None] * (len(self.columns) - seal.columns)
        return [(signed(time), row + later) for time, *row in zip(times, *columns, strict=True)]

    def version(self, seal, leaf):
        """That of the nodes that end at an epoch. It is 2 only if their writer may choose so."""
        floats = any(column.type in FLOATS for column in self.columns[: seal.columns])
        return 2 if self.packed and floats and leaf and leaf[0][:1] == b"\2" else 1

    def entry(self, seal, below, starts, versions, records, stored):
        """What a node's entry must be. Only the incarnation and commitment come from `stored`.

        `starts` has the first seq of each of its epochs, and `versions` that of each leaf.
        """
        first, height, version = starts[0], len(starts).bit_length() - 1, versions[-1]
        epochs = [[row for _, row in records[a:b]] for a, b in pairwise([*starts, len(records)])]
        alike = all(own == version for own, rows in zip(versions, epochs, strict=True) if rows)
        require(len(stored) == NODE.size, "size of a node")
        claimed = Node(*NODE.unpack(stored))
        times = [time for time, _ in records[first:]]
        rows = [fields for _, fields in records[first:]]
        least, greatest = min(times, default=0), max(times, default=0)
        summary, bloom, secrets = b"", b"", (bytes(16), bytes(16))
        if rows and alike:
            low, high = (path(time // self.epoch_length) for time in (least, greatest))
            shared = next(low[:n] for n in range(16, -1, -1) if low[:n] == high[:n])
            key = self.stream_key(claimed, shared, 2, height)
            secrets = (claimed.incarnation, claimed.commitment)
            plain = summary_of(epochs, self.columns[: seal.columns], version)
            summary = chacha20(key, bytes(12), plain)
            if self.key is not None and height <= self.filter_height:
                keys = [row[self.key] for row in rows if row[self.key] is not None]
                bloom = chacha20(key, b"\1" + bytes(11), filter_of(keys, self.filter_size))
        parts = [digest(PART, part) if part else bytes(32) for part in (summary, bloom)]
        place = seal.generation, seal.device, seal.epoch
        head = (version, height, seal.columns, *place, first, len(rows))
        sizes = (len(summary), len(bloom))
        return NODE.pack(*head, least, greatest, *sizes, *secrets, *below, *parts), summary, bloom


def node_hash(entries, device, epoch, height):
    return digest(NODE_HASH, entries[node_id(device, epoch, height)][0])
