//! Numbers as people write them.

const SPACES_IN_NUMBERS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// What a number's spelling says about the file's decimal mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Mark {
    pub mark: char,
    /// False for `1,234`, whose mark could as well group thousands.
    pub is_sure: bool,
}

pub(crate) fn is_number(text: &str) -> bool {
    parse(text.trim(), None).is_some_and(|(value, _)| value.is_finite())
}

/// A short number, such as `-1.25`, at the start of `bytes`, and its length. The eight bytes after the
/// sign are handled at once, as one word, so a longer number is cut: the caller checks what follows.
/// The digits and the power of ten are both exact, so one division rounds as a full parser does.
#[inline]
pub(crate) fn leading_number(bytes: &[u8], allows_point: bool) -> Option<(f64, usize)> {
    const POWERS: [f64; 8] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7];
    const EACH: u64 = 0x0101_0101_0101_0101;
    let sign = usize::from(*bytes.first()? == b'-');
    let word = u64::from_le_bytes(*bytes[sign..].first_chunk()?) ^ (EACH * u64::from(b'0'));
    // The high bit of each byte that isn't a digit.
    let others = (((word & (EACH * 0x7F)) + EACH * 0x76) | word) & (EACH << 7);
    let before = others.trailing_zeros() as usize / 8;
    if before == 0 {
        return None;
    }
    let has_point = allows_point && before < 8 && (word >> (8 * before)) as u8 == b'.' ^ b'0';
    let length =
        if has_point { (others & (others - 1)).trailing_zeros() as usize / 8 } else { before };
    let (count, below) = (length - usize::from(has_point), u64::MAX >> (64 - 8 * before));
    let digits = (word & below | (word >> 8) & !below) << (8 * (8 - count));
    let pairs = (digits * 10 + (digits >> 8)) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_FFFF_0000_FFFF;
    let whole = (fours as u32) * 10_000 + (fours >> 32) as u32;
    let size = f64::from(whole) / POWERS[count - before];
    Some((f64::from_bits(size.to_bits() | (sign as u64) << 63), sign + length))
}

/// Without `decimal`, a lone point or comma is taken for the decimal mark, and the caller must
/// check that the file's numbers agree on one.
pub(super) fn parse(text: &str, decimal: Option<char>) -> Option<(f64, Option<Mark>)> {
    let (sign, text) = match text.strip_prefix(['-', '−']) {
        Some(rest) => (-1.0, rest),
        None => (1.0, text.strip_prefix('+').unwrap_or(text)),
    };
    let last = text.rfind(['.', ',']).map(|at| char::from(text.as_bytes()[at]));
    let other = |mark| if mark == '.' { ',' } else { '.' };
    let found = last.map(|last| if text.matches(last).count() > 1 { other(last) } else { last });
    let mark = decimal.or(found).unwrap_or('.');
    let (whole, fraction) =
        text.split_once(mark).map_or((text, None), |(whole, rest)| (whole, Some(rest)));
    let groups = |c: char| c == other(mark) || SPACES_IN_NUMBERS.contains(&c);
    if text.starts_with(['+', '-']) || (whole.contains(groups) && !is_grouped(whole.split(groups)))
    {
        return None;
    }
    let value: f64 = match (whole.contains(groups), fraction) {
        (false, None) => whole.parse(),
        (false, Some(_)) if mark == '.' => text.parse(),
        (_, fraction) => [&whole.replace(groups, ""), ".", fraction.unwrap_or("")].concat().parse(),
    }
    .ok()?;
    let is_sure = !fraction.is_some_and(|fraction| is_grouped([whole, fraction].into_iter()));
    Some((sign * value, found.map(|mark| Mark { mark, is_sure })))
}

/// Whether these are the parts of a number such as 12,345,678.
fn is_grouped<'a>(mut groups: impl Iterator<Item = &'a str>) -> bool {
    let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    let leads =
        |group: &str| (1..=3).contains(&group.len()) && !group.starts_with('0') && is_digits(group);
    groups.next().is_some_and(leads) && groups.all(|group| group.len() == 3 && is_digits(group))
}

/// The first number with one mark, and whether any shows that mark to be the decimal one.
#[derive(Clone)]
pub(super) struct Sighting {
    pub row: usize,
    pub column: usize,
    pub text: String,
    pub is_sure: bool,
}

#[derive(Clone, Default)]
pub(super) struct Marks {
    pub point: Option<Sighting>,
    pub comma: Option<Sighting>,
}

impl Marks {
    pub fn see(&mut self, Mark { mark, is_sure }: Mark, row: usize, column: usize, text: &str) {
        let first = if mark == '.' { &mut self.point } else { &mut self.comma };
        first
            .get_or_insert_with(|| Sighting { row, column, text: text.into(), is_sure })
            .is_sure |= is_sure;
    }

    pub fn append(&mut self, later: Self, rows_before: usize) {
        for (mark, sighting) in [('.', later.point), (',', later.comma)] {
            if let Some(Sighting { row, column, text, is_sure }) = sighting {
                self.see(Mark { mark, is_sure }, rows_before + row, column, &text);
            }
        }
    }

    /// A number that can't be read without being told the mark, and why. Semicolons between
    /// cells go with decimal commas, and any other delimiter with points.
    pub fn doubt(&self, delimiter: Option<u8>) -> Option<(&Sighting, &'static str)> {
        const EITHER: &str = "could have decimals or be grouped in thousands";
        let expects_commas = delimiter == Some(b';');
        match (&self.point, &self.comma) {
            (Some(_), Some(comma)) if !expects_commas => {
                Some((comma, "has a comma, but other numbers have a point"))
            }
            (Some(point), Some(_)) => Some((point, "has a point, but other numbers have a comma")),
            (Some(point), None) if expects_commas && !point.is_sure => Some((point, EITHER)),
            (None, Some(comma)) if !expects_commas && !comma.is_sure => Some((comma, EITHER)),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The value of a cell, if all of it is read.
    fn short(text: &str) -> Option<f64> {
        let (value, length) = leading_number(format!("{text};12345678").as_bytes(), true)?;
        (length == text.len()).then_some(value)
    }

    #[test]
    fn the_quick_way_gives_the_standard_parsers_bits_or_nothing() {
        let spellings = (0..20_000_u64).map(|n| {
            let digits =
                (n.wrapping_mul(0x9E37_79B9_7F4A_7C15) % 10_u64.pow(1 + n as u32 % 7)).to_string();
            let (whole, fraction) = digits.split_at(1 + n as usize / 14 % digits.len());
            format!("{}{whole}.{fraction}", ["", "-"][n as usize / 7 % 2])
        });
        for text in spellings.chain(["-0", "99999999", "0.1", "7", "255"].map(String::from)) {
            assert_eq!(
                short(&text).map(f64::to_bits),
                text.parse().ok().map(f64::to_bits),
                "{text}"
            );
        }
        for text in
            ["", "-", ".", "1.2.3", "1e5", "1,5", " 1", "--1", "123456789", "1:2", "1/2", "1é2"]
        {
            assert_eq!(short(text), None, "{text}");
        }
    }
}
