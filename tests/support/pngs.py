"""Writes PNGs chunk by chunk, since Pillow's encoder makes only a few of the kinds that exist."""

import struct
import zlib

import numpy as np

GREY, RGB, PALETTE, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6
CHANNELS = {GREY: 1, RGB: 3, PALETTE: 1, GREY_ALPHA: 2, RGBA: 4}
# Every colour type and depth that the standard allows.
KINDS = [
    *((GREY, depth) for depth in (1, 2, 4, 8, 16)),
    *((PALETTE, depth) for depth in (1, 2, 4, 8)),
    *((colour, depth) for colour in (RGB, GREY_ALPHA, RGBA) for depth in (8, 16)),
]
_ADAM7 = "0088 4088 0448 2044 0224 1022 0112"


def filtered_rows(seed, size, colour, depth, interlaced=False):
    """Any bytes are a row, after a filter's number. Small ones make ties and low 16-bit levels."""
    rng, rows = np.random.default_rng(seed), []
    for grid in _ADAM7.split() if interlaced else ["0011"]:
        left, top, across, down = map(int, grid)
        length = -(-len(range(left, size[0], across)) * CHANNELS[colour] * depth // 8)
        for _ in range(top, size[1] if length else 0, down):
            row = rng.integers(0, [256, 2, 256][seed % 3], length, np.uint8)
            if seed % 3 == 2 and depth == 16:
                row[::2] = 0
            rows.append(bytes([rng.integers(5)]) + row.tobytes())
    return b"".join(rows)


def chunks_of(seed=0, size=(23, 17), colour=RGB, depth=8, interlaced=False, rows=None):
    """A sound file, as pairs of a type and a body. Its data is cut into three chunks."""
    stream = zlib.compress(rows or filtered_rows(seed, size, colour, depth, interlaced))
    cut = seed % (len(stream) - 2)
    palette = np.random.default_rng(seed).bytes(3 << depth) if colour == PALETTE else None
    return [
        (b"IHDR", struct.pack(">IIBBxxB", *size, depth, colour, interlaced)),
        *([(b"PLTE", palette)] if palette else []),
        *((b"IDAT", part) for part in (stream[:cut], stream[cut:-2], stream[-2:])),
        (b"IEND", b""),
    ]


def assemble(chunks):
    framed = (
        struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        for kind, body in chunks
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def png(*, before=(), after=(), **options):
    """With more chunks before and after its data."""
    chunks = chunks_of(**options)
    return assemble([*chunks[:-4], *before, *chunks[-4:-1], *after, chunks[-1]])


METADATA = [
    (b"gAMA", bytes([0, 0, 177, 143])),
    (b"cHRM", bytes(32)),
    (b"sRGB", b"\0"),
    (b"pHYs", bytes([0, 0, 9, 9, 0, 0, 9, 9, 1])),
    (b"iCCP", b"profile\0\0" + zlib.compress(bytes(3000))),
    (b"tEXt", b"Title\0plain"),
    (b"zTXt", b"Comment\0\0" + zlib.compress(b"packed")),
    (b"iTXt", b"Author\0\1\0de\0Autor\0" + zlib.compress("größer".encode())),
    (b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0<x/>"),
    (b"eXIf", b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0"),
    (b"sBIT", b"\5\5\5"),
    (b"prVt", b"private"),
]


def sound_pngs():
    """Files that the core must decode, besides the plain ones of each kind."""
    return {
        "metadata before": png(before=METADATA),
        "metadata after": png(after=METADATA),
        "bytes after the end": png() + b"trailer",
        "a suggested palette": png(before=[(b"PLTE", bytes(9))]),
        "a transparent colour": png(before=[(b"tRNS", b"\xff" * 6)]),
        "a transparent grey": png(colour=GREY, before=[(b"tRNS", b"\xff\xff")]),
        "a transparent deep grey": png(colour=GREY, depth=16, before=[(b"tRNS", b"\1\1")]),
        "a transparent bit": png(colour=GREY, depth=1, before=[(b"tRNS", b"\0\1")]),
        "a transparent index": png(colour=PALETTE, before=[(b"tRNS", b"\xff\0")]),
        "translucent indices": png(colour=PALETTE, before=[(b"tRNS", b"\1\2\3")]),
    }


def odd_pngs():
    """Files on which Pillow raises or does something of its own, and others that are malformed."""
    plain, rows, indexed = png(), filtered_rows(0, (23, 17), RGB, 8), chunks_of(colour=PALETTE)
    header, *data, end = chunks_of(seed=50)
    bomb = zlib.compress(bytes(2 << 20))
    frame = struct.pack(">5I2H2B", 0, 23, 17, 0, 0, 1, 1, 0, 0)
    extras = {
        **{f"short {kind.decode()}": (kind, body[:-1]) for kind, body in METADATA[:4]},
        "short tRNS": (b"tRNS", b"\0\0"),
        "empty iCCP": (b"iCCP", b""),
        "huge iCCP": (b"iCCP", b"name\0\0" + bomb),
        "huge zTXt": (b"zTXt", b"key\0\0" + bomb),
        "huge iTXt": (b"iTXt", b"key\0\1\0\0\0" + bomb),
        "zTXt of another method": (b"zTXt", b"key\0\1" + zlib.compress(b"text")),
        "text named interlace": (b"tEXt", b"interlace\0yes"),
        "text named bbox": (b"zTXt", b"bbox\0\0" + zlib.compress(b"text")),
        "text named transparency": (b"iTXt", b"transparency\0\0\0\0\0text"),
        "an unknown critical chunk": (b"WHAT", b"?"),
        "a chunk with no name": (b"a b!", b""),
        "a second header": (b"IHDR", struct.pack(">IIBBxxx", 5, 5, 8, GREY)),
        "a stray frame": (b"fdAT", bytes(9)),
    }
    return {
        **{f"{name} before": png(before=[chunk]) for name, chunk in extras.items()},
        **{f"{name} after": png(after=[chunk]) for name, chunk in extras.items()},
        "animated": png(before=[(b"acTL", struct.pack(">II", 1, 0)), (b"fcTL", frame)]),
        "cut in the header": plain[:20],
        "cut in the data": plain[: len(plain) // 2],
        "cut after the data": plain[:-12],
        "a bad CRC on the header": plain[:29] + bytes(4) + plain[33:],
        "a bad CRC on the data": plain[:-16] + bytes(4) + plain[-12:],
        "a bad Adler checksum": assemble([header, (b"IDAT", zlib.compress(rows)[:-1] + b"?"), end]),
        "text amid the data": assemble([header, data[0], METADATA[5], *data[1:], end]),
        "no data": assemble([header, end]),
        "a row too few": png(rows=rows[:-70]),
        "a row too many": png(rows=rows + rows[:70]),
        "an unknown filter in the last row": png(rows=rows[:-70] + b"\5" + rows[-69:]),
        "no palette": assemble([indexed[0], *indexed[2:]]),
        "a short palette": assemble([indexed[0], (b"PLTE", bytes(range(9))), *indexed[2:]]),
        "a long palette": assemble([indexed[0], (b"PLTE", bytes(771)), *indexed[2:]]),
        "four bits of RGB": png(depth=4),
        "no width": png(size=(0, 5), rows=b"\0"),
    }


def mutated(seed):
    """A sound file with one chunk changed. Its CRCs are right, so that the change is reached."""
    rng = np.random.default_rng(seed)
    colour, depth = KINDS[seed % len(KINDS)]
    chunks = chunks_of(seed, rng.integers(1, 12, 2), colour, depth, seed % 4 == 0)
    for index in rng.choice(len(METADATA), 2):
        chunks.insert(rng.choice([-4, -1]), METADATA[index])
    place = rng.integers(len(chunks))
    (kind, body), other = chunks[place], chunks[rng.integers(len(chunks))]
    at = rng.integers(len(body) + 1)
    changes = [
        [],
        [other, (kind, body)],
        [(rng.choice([other[0], b"tRNS", b"PLTE"]), body)],
        [(kind, body[:at])],
        [(kind, body[:at] + body[at + 1 :])],
        *(
            [(kind, body[:at] + bytes([rng.integers(top)]) + body[at + 1 :])]
            for top in (3, 17, 256)
        ),
    ]
    chunks[place : place + 1] = changes[rng.integers(len(changes))]
    return assemble(chunks)
