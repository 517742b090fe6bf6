//! Plainly written numbers, read eight digits at a time as a row is split.
//!
//! A table keeps a number as the `f32` nearest to the `f64` nearest to its text, and these give
//! that `f32`. What they don't read, a text's last few numbers too, is left to the standard parser.
//!
//! With `fast-float2` in their place, a table takes 1.2 to 1.9 times as long to load.

use super::Cell;

/// No word of digits is started past this place.
const MOST_DIGITS: usize = 32;
const MOST_EXPONENT: usize = 48;
/// More than the error of a power (27 roundings) and of the digits and the product (under 16).
const DOUBT: u64 = 64;

/// From 10^-`MOST_EXPONENT` to 10^`MOST_EXPONENT`.
const POWERS: [f64; 2 * MOST_EXPONENT + 1] = {
    let (mut powers, mut exponent) = ([1.0; _], 1);
    while exponent <= MOST_EXPONENT {
        let power = powers[MOST_EXPONENT + exponent - 1] * 10.0;
        (powers[MOST_EXPONENT - exponent], powers[MOST_EXPONENT + exponent]) = (1.0 / power, power);
        exponent += 1;
    }
    powers
};

/// What is looked at: a sign, the digits, a mark, an exponent, and a word that is read past them.
type Window = [u8; 64];

/// Reads numbers such as `-1.25` from the start of `bytes` into `out` while they are short and each
/// is followed by `delimiter`. Gives how many it read, and their length.
///
/// Seven digits and their power of ten are exact in `f32`, so one division rounds as it should.
#[inline(never)]
pub(crate) fn short_numbers(
    bytes: &[u8],
    delimiter: u8,
    decimal_mark: u8,
    out: &mut [Cell],
) -> (usize, usize) {
    const DIVISORS: [f32; 8] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7];
    let mut rest = bytes;
    for (count, cell) in out.iter_mut().enumerate() {
        let read = rest.first_chunk().and_then(|window: &Window| {
            let sign = usize::from(window[0] == b'-');
            let (word, others) = word_at(window, sign);
            let before = Some(digits_before(others)).filter(|before| (1..8).contains(before))?;
            let (digits, length, decimals) = if window[sign + before] == decimal_mark {
                let (length, whole) = (digits_before(others & (others - 1)), !(!0 << (8 * before)));
                let digits = (word & whole) | ((word >> 8) & !whole);
                (value_of(digits, length - 1), length, length - 1 - before)
            } else {
                (value_of(word, before), before, 0)
            };
            let size = digits as f32 / DIVISORS[decimals % 8];
            let value = f32::from_bits(size.to_bits() | (sign as u32) << 31);
            (window[sign + length] == delimiter).then_some((value, sign + length + 1))
        });
        let Some((value, length)) = read else { return (count, bytes.len() - rest.len()) };
        (*cell, rest) = (Cell::Float(value.into()), &rest[length..]);
    }
    (out.len(), bytes.len() - rest.len())
}

/// Any number such as `-1.25` or `3e-05` at the start of `bytes`, and its length. The caller checks
/// what follows it.
///
/// A few inexact operations come within some units in the last place of the nearest `f64`, and so
/// round to the same `f32` unless they end next to a tie. Those few numbers are not read.
#[inline]
pub(crate) fn leading_number(bytes: &[u8], decimal_mark: u8) -> Option<(f64, usize)> {
    let bytes: &Window = bytes.first_chunk()?;
    let sign = usize::from(bytes[0] == b'-');
    let (mut size, mut end) = append_digits(0.0, bytes, sign).filter(|(_, end)| *end > sign)?;
    let mut exponent = 0;
    if bytes[end] == decimal_mark {
        let start = end + 1;
        (size, end) = append_digits(size, bytes, start)?;
        exponent = start as isize - end as isize;
    }
    if matches!(bytes[end], b'e' | b'E') {
        let (word, others) = word_at(bytes, end + 2);
        let count = digits_before(others);
        match (bytes[end + 1], count) {
            (b'+', 1..=3) => exponent += value_of(word, count) as isize,
            (b'-', 1..=3) => exponent -= value_of(word, count) as isize,
            _ => return None,
        }
        end += 2 + count;
    }
    size *= POWERS.get(MOST_EXPONENT.wrapping_add_signed(exponent))?;
    rounds_surely(size).then_some((f64::from_bits(size.to_bits() | (sign as u64) << 63), end))
}

/// `value` with the digits at `at` appended, and where they end.
#[inline(always)]
fn append_digits(mut value: f64, bytes: &Window, mut at: usize) -> Option<(f64, usize)> {
    while at <= MOST_DIGITS {
        let (word, others) = word_at(bytes, at);
        if others != 0 {
            let count = digits_before(others);
            let last = f64::from(value_of(word, count));
            return Some((value * POWERS[MOST_EXPONENT + count] + last, at + count));
        }
        (value, at) = (value * 1e8 + f64::from(value_of(word, 8)), at + 8);
    }
    None
}

/// Eight bytes with each digit turned into its value, and the high bit of each that isn't a digit.
#[inline(always)]
fn word_at(bytes: &Window, at: usize) -> (u64, u64) {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let word = bytes[at..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
    let word = word ^ (EACH * u64::from(b'0'));
    (word, (((word & (EACH * 0x7F)) + EACH * 0x76) | word) & (EACH << 7))
}

#[inline(always)]
fn digits_before(others: u64) -> usize {
    others.trailing_zeros() as usize / 8
}

/// The number that a word's first `count` digits make.
#[inline(always)]
fn value_of(word: u64, count: usize) -> i32 {
    let digits = word.unbounded_shl(64 - 8 * count as u32);
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_FFFF_0000_FFFF;
    (fours.wrapping_mul(10_000 << 32 | 1) >> 32) as i32
}

/// Whether every `f64` near this one, which isn't negative, rounds to the same `f32`.
#[inline(always)]
fn rounds_surely(size: f64) -> bool {
    const DROPPED: u32 = f64::MANTISSA_DIGITS - f32::MANTISSA_DIGITS;
    let below_tie = (1 << (DROPPED - 1)) - DOUBT;
    let is_near_tie = size.to_bits().wrapping_sub(below_tie) % (1 << DROPPED) <= 2 * DOUBT;
    // Denormals drop more bits. Zero wraps around, and passes.
    !is_near_tie && size.to_bits().wrapping_sub(1) >= f64::from(f32::MIN_POSITIVE).to_bits()
}
