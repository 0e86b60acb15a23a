"""Seeded damage to JPEG files."""

import re


def mutate(original, rng):
    data = bytearray(original)
    frame = max(original.find(b"\xff\xc0"), original.find(b"\xff\xc2"))
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data))
        match rng.randrange(6):
            case 0:  # The size, the components and their sampling decide every buffer.
                at = frame + rng.choice([4, 6, 8, 9, 11, 14, 17])
                data[at : at + 1] = [rng.choice([0, 1, 2, 3, 0x11, 0x12, 0x21, 0x22, 0x41, 0xFF])]
            case 1:
                data[at] ^= 1 << rng.randrange(8)
            case 2:
                data[at : at + rng.randrange(40)] = rng.randbytes(rng.randrange(1, 40))
            case 3:
                data[at:at] = [0xFF, rng.randrange(0xC0, 0xE0)]
            case 4:
                data[at:] = b"\xff\xd9"
            case 5:
                return mutate_table(original, rng)
    return bytes(data)


def mutate_table(original, rng):
    """Change a Huffman table, mostly into one that libjpeg still accepts."""
    data = bytearray(original)
    counts = rng.choice([found.start() for found in re.finditer(b"\xff\xc4", original)]) + 5
    symbols = range(counts + 16, counts + 16 + sum(data[counts : counts + 16]))
    for _ in range(rng.choice([1, 1, 2, 20])):
        one, other = rng.choice(symbols), rng.choice(symbols)
        match rng.randrange(3):
            case 0:
                data[one], data[other] = data[other], data[one]
            case 1:
                data[one] = rng.choice([0, 1, 0x0B, 0x0C, 0x10, 0xF0, 0xFB, rng.randrange(256)])
            case 2:  # A longer code leaves bit patterns that mean nothing.
                length = rng.choice([n for n in range(16) if data[counts + n]])
                data[counts + length] -= 1
                data[counts + rng.randrange(length, 16)] += 1
    return bytes(data)
