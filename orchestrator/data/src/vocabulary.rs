//! The classes of a target, or the categories of a column, as training fixed them.

use std::collections::{BTreeSet, HashMap, HashSet};

use itertools::Itertools;

use serde::{Deserialize, Serialize};

use crate::error::{DataError, Result, quoted, quoted_list};
use crate::source::{Label, Labels, Origin, Rows, plain_number};
use crate::table::fold;

/// What a missing label is numbered as.
pub(crate) const NO_NUMBER: i64 = i64::MIN;

pub(crate) const CLASS_ADVICE: &str = "every class must be in train, or else listed in `classes`";
pub(crate) const CATEGORY_ADVICE: &str = r#"unknown_category = "missing" lets it count as missing"#;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Vocabulary {
    pub names: Vec<String>,
    /// Whether all are numbers, so that `1.0` is `1`.
    pub numeric: bool,
    /// The labels that an `ignore_index` names. One that is no class keeps its own value.
    #[serde(default)]
    pub ignored: BTreeSet<i64>,
    /// Whether the label k, where no class has that name, stands for class k.
    #[serde(default)]
    pub are_counted: bool,
}

impl Vocabulary {
    /// From the labels that `rows` hold, of which there may be `most`.
    pub fn fit(labels: &Labels, rows: &Rows, origin: &Origin, most: usize) -> Result<Self> {
        let used = labels.first_rows(rows).into_iter().zip(&labels.distinct);
        let mut used: Vec<_> = used
            .filter_map(|(row, label)| Some((row?, label)))
            .filter(|(_, label)| !label.is_missing() && labels.ignored(label).is_none())
            .collect();
        let numeric = used.iter().all(|(_, label)| label.number.is_some());
        if numeric {
            used.sort_by_key(|(row, _)| *row);
            check_spellings(&used, &labels.column, origin)?;
        }
        let value = |label: &Label| label.number.as_ref().filter(|_| numeric).map_or(0.0, |n| n.0);
        used.sort_by(|(_, a), (_, b)| {
            value(a).total_cmp(&value(b)).then_with(|| a.name(numeric).cmp(b.name(numeric)))
        });
        let names =
            used.iter().map(|(_, label)| label.name(numeric).to_owned()).dedup().collect_vec();
        if names.is_empty() || names.len() > most {
            let (column, count) = (quoted(&labels.column), names.len());
            let message = format!("{column} has {count} different values; it may have 1 to {most}");
            return Err(DataError::in_file(&origin.path, message));
        }
        Ok(Self { names, numeric, ..Self::default() })
    }

    /// From `classes`, in its order.
    pub fn given(names: &[impl ToString]) -> Result<Self> {
        let labels = names.iter().map(|name| {
            let text = name.to_string();
            Label::new(text.trim(), text.trim().parse().ok())
        });
        let labels: Vec<_> = labels.collect();
        let numeric = labels.iter().all(|label| label.number.is_some());
        let names: Vec<_> = labels.iter().map(|label| label.name(numeric).to_owned()).collect();
        let mut seen = HashSet::new();
        match names.iter().find(|name| name.is_empty() || !seen.insert(*name)) {
            None => Ok(Self { names, numeric, ..Self::default() }),
            Some(name) if name.is_empty() => Err(DataError::at_key("classes", "has an empty name")),
            Some(name) => {
                Err(DataError::at_key("classes", format!("names {} twice", quoted(name))))
            }
        }
    }

    /// As [`given`](Self::given), for labels that may be the classes' numbers.
    pub fn counted(names: &[impl ToString]) -> Result<Self> {
        Self::given(names).map(|given| Self { are_counted: !given.numeric, ..given })
    }

    /// The class that the label `value` stands for.
    pub fn place_of(&self, value: i64) -> Option<i64> {
        let named = self.names.iter().position(|name| name.parse() == Ok(value as f64));
        named.map(|place| place as i64).or(self.as_number(value))
    }

    fn as_number(&self, value: i64) -> Option<i64> {
        (self.are_counted && self.has_number(value)).then_some(value)
    }

    pub fn has_number(&self, number: i64) -> bool {
        (0..self.names.len() as i64).contains(&number)
    }

    /// The number of each of `labels.distinct`; [`NO_NUMBER`] for one that training lacks.
    pub fn lookup(&self, labels: &Labels) -> Vec<i64> {
        let known: HashMap<_, _> = self.names.iter().map(String::as_str).zip(0..).collect();
        let number = |label: &Label| {
            let ignored = self.ignored.iter().copied().find(|value| label.is(*value));
            let named = known.get(label.name(self.numeric)).copied();
            let counted = || self.as_number(label.name(true).parse().ok()?);
            labels.ignored(label).or(named).or_else(counted).or(ignored)
        };
        labels.distinct.iter().map(|label| number(label).unwrap_or(NO_NUMBER)).collect()
    }

    /// As [`lookup`](Self::lookup), but a label in `rows` that training lacks is refused, with that
    /// `advice`.
    pub fn number(
        &self,
        labels: &Labels,
        rows: &Rows,
        origin: &Origin,
        advice: &str,
    ) -> Result<Vec<i64>> {
        let numbers = self.lookup(labels);
        let is_unseen =
            |code: usize| numbers[code] == NO_NUMBER && !labels.distinct[code].is_missing();
        if (0..numbers.len()).any(is_unseen) {
            let firsts = labels.first_rows(rows).into_iter().enumerate();
            let unseen =
                firsts.filter_map(|(code, row)| Some((row.filter(|_| is_unseen(code))?, code)));
            if let Some((row, code)) = unseen.min() {
                let label = &labels.distinct[code];
                let value = plain_number(label.name(true));
                let twin =
                    self.names.iter().find(|name| value.is_some() && plain_number(name) == value);
                let known = twin.map_or_else(
                    || format!("{}; {advice}", quoted_list(&self.names)),
                    |twin| format!("{}; spell them alike if they are the same", quoted(twin)),
                );
                let label = quoted(&label.text);
                let message =
                    format!("{label} never occurs in the training data, which has {known}");
                return Err(origin.fault(row, &labels.column, message));
            }
        }
        Ok(numbers)
    }

    /// Says what looks like a slip of the pen. These may be meant, so they aren't refused.
    pub fn oddity(&self) -> Option<String> {
        if self.numeric {
            return None;
        }
        let mut seen = HashMap::new();
        let plain = |name: &str| fold(name.trim_end_matches('.'));
        let twins =
            self.names.iter().find_map(|name| Some((seen.insert(plain(name), name)?, name)));
        if let Some((one, other)) = twins {
            return Some(format!(
                "{} and {} count as different values",
                quoted(one),
                quoted(other)
            ));
        }
        let text: Vec<_> = self.names.iter().filter(|name| name.parse::<f64>().is_err()).collect();
        (!text.is_empty() && text.len() * 2 < self.names.len()).then(|| {
            format!("the values are numbers except {}, so all sort as text", quoted_list(&text))
        })
    }
}

/// Refuses two names of one number, which could be one label or two. Each comes with its first row.
fn check_spellings(used: &[(usize, &Label)], column: &str, origin: &Origin) -> Result<()> {
    let mut seen = HashMap::new();
    for &(row, label) in used {
        let name = label.name(true);
        let (first_row, first) = *seen.entry(plain_number(name)).or_insert((row, label));
        if first.name(true) != name {
            let message = format!(
                "{} and {} in {} are one number spelt in two ways; spell them alike if they are \
                 the same, or else put a letter in their names",
                quoted(&label.text),
                quoted(&first.text),
                origin.row(first_row)
            );
            return Err(origin.fault(row, column, message));
        }
    }
    Ok(())
}
