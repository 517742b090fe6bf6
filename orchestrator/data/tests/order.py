"""Print the sample orders that data/order.rs pins, computed apart from the Rust. Needs xxhash."""

from xxhash import xxh3_64_intdigest as xxh3

WORD = 2**64 - 1


def derive(seed, purpose, number):
    return xxh3(number.to_bytes(8, "little"), seed=xxh3(purpose.encode(), seed=seed))


def mix(bits):
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & WORD
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & WORD
    return bits ^ bits >> 31


def sample(length, seed, epoch, value):
    size = 2 ** max(4, ((length - 1).bit_length() + 1) // 2)
    while True:
        left, right = divmod(value, size)
        for number in range(8):
            key = derive(derive(seed, "order", epoch), "round", number)
            left, right = right, left ^ mix(right ^ key) % size
        value = left * size + right
        if value < length:
            return value


print([sample(10, 0, 1, position) for position in range(10)])
print([sample(60_000, 42, 3, position) for position in range(4)])
