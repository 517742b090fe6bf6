//! Reading a part of a Snappy block, which is how most Parquet files are compressed.
//!
//! The usual compressors take 64 KiB at a time and never refer back past the start of those. Each
//! such frame can be unpacked alone, so an image can be read without the rest of its page.

pub(crate) const FRAME: usize = 1 << 16;

/// Where each frame starts in `block`, and where the last one ends. Nothing if they depend on each
/// other.
pub(crate) fn frames(block: &[u8]) -> Option<Vec<usize>> {
    // It starts with its unpacked length, seven bits to a byte.
    let mut at = block.iter().position(|byte| byte & 0x80 == 0)? + 1;
    let (mut starts, mut filled) = (vec![at], 0);
    while let Some(&tag) = block.get(at) {
        let number = |bytes: usize| {
            let digits = block.get(at + 1..at + 1 + bytes)?.iter().rev();
            Some(digits.fold(0, |number, byte| number << 8 | usize::from(*byte)))
        };
        let high = usize::from(tag >> 2);
        // A literal, or a copy of what lies `back` bytes before.
        let (stored, length, back) = match tag & 3 {
            0 if high < 60 => (high + 2, high + 1, 0),
            0 => number(high - 59).map(|length| (high - 57 + length, length + 1, 0))?,
            1 => (2, 4 + (high & 7), (high >> 3) << 8 | number(1)?),
            2 => (3, high + 1, number(2)?),
            _ => (5, high + 1, number(4)?),
        };
        if back > filled || filled + length > FRAME {
            return None;
        }
        (at, filled) = (at + stored, (filled + length) % FRAME);
        if filled == 0 || at == block.len() {
            starts.push(at);
        }
    }
    Some(starts)
}

/// Some whole frames, which hold `length` bytes.
pub(super) fn unpack(frames: &[u8], length: u32) -> Result<Vec<u8>, snap::Error> {
    let (mut block, mut rest) = (Vec::with_capacity(frames.len() + 5), length);
    while rest >= 0x80 {
        block.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    block.push(rest as u8);
    block.extend_from_slice(frames);
    snap::raw::Decoder::new().decompress_vec(&block)
}
