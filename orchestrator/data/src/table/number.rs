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
    pub column: String,
    pub text: String,
    pub is_sure: bool,
}

#[derive(Clone, Default)]
pub(super) struct Marks {
    pub point: Option<Sighting>,
    pub comma: Option<Sighting>,
}

impl Marks {
    pub fn see(&mut self, Mark { mark, is_sure }: Mark, row: usize, column: &str, text: &str) {
        let first = if mark == '.' { &mut self.point } else { &mut self.comma };
        first
            .get_or_insert_with(|| Sighting {
                row,
                column: column.into(),
                text: text.into(),
                is_sure,
            })
            .is_sure |= is_sure;
    }

    pub fn append(&mut self, later: Self, rows_before: usize) {
        for (mark, sighting) in [('.', later.point), (',', later.comma)] {
            if let Some(Sighting { row, column, text, is_sure }) = sighting {
                self.see(Mark { mark, is_sure }, rows_before + row, &column, &text);
            }
        }
    }

    /// The mark that has been seen so often that [`doubt`](Self::doubt) needs no more of it.
    pub fn settled(&self, delimiter: Option<u8>) -> Option<u8> {
        let expects_commas = delimiter == Some(b';');
        match (&self.point, &self.comma) {
            (Some(point), _) if point.is_sure || !expects_commas => Some(b'.'),
            (_, Some(comma)) if comma.is_sure || expects_commas => Some(b','),
            _ => None,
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
