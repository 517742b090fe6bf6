//! What each column of a table is for.

use std::collections::HashSet;

use itertools::{Itertools, chain};
use orchestrator_vocabulary::Task;

use super::names::list_of;
use super::{Header, fold};
use crate::error::{Result, quoted, quoted_list};
use crate::limits;
use crate::reading::Reading;

/// Columns by their place in the header.
#[derive(Default)]
pub(crate) struct Plan {
    pub numbers: Vec<usize>,
    pub categorical: Vec<usize>,
    pub targets: Vec<usize>,
    pub id: Option<usize>,
    pub group: Option<usize>,
    pub image: Option<usize>,
    /// Whether the features are all other columns, so that none may be overlooked.
    pub takes_all: bool,
    /// Columns without a name, which must then be empty.
    pub nameless: Vec<usize>,
}

struct Finder<'a> {
    header: &'a Header,
    reading: &'a Reading<'a>,
}

impl Finder<'_> {
    fn is_group(&self, name: &str) -> bool {
        self.reading.options.group.as_ref().is_some_and(|group| fold(group) == fold(name))
    }

    fn all<S: AsRef<str>>(&self, key: &str, names: &[S]) -> Result<Vec<usize>> {
        let mut columns = Vec::new();
        for name in names {
            let found = self.header.find(name.as_ref());
            columns.extend(found.map_err(|message| self.reading.fault(message).with_key(key))?);
        }
        Ok(columns)
    }

    fn one(&self, key: &str, name: Option<&str>) -> Result<Option<usize>> {
        match self.all(key, name.as_slice())?[..] {
            [] => Ok(None),
            [column] => Ok(Some(column)),
            _ => Err(self
                .reading
                .fault(format!("`{key}` names a list, not one column"))
                .with_key(key)),
        }
    }
}

impl Plan {
    pub fn new(header: &Header, reading: &Reading) -> Result<Self> {
        let plan = Self::with_columns(header, reading.trained_numbers(), reading)?;
        if reading.task == Some(Task::Classification) && plan.targets.len() > 1 {
            let message = r#"classification takes one target column; for several, set task = "multilabel" or "regression""#;
            return Err(reading.fault(message).with_key("target"));
        }
        Ok(plan)
    }

    /// For whole arrays, where training may have seen `x` as the columns `x[0]`, `x[1]` and so on.
    pub fn of_arrays(header: &Header, reading: &Reading) -> Result<Self> {
        let columns = reading.trained_numbers().iter();
        let arrays = columns.map(|name| list_of(name).unwrap_or(name).to_owned()).dedup();
        Self::with_columns(header, &arrays.collect_vec(), reading)
    }

    fn with_columns(header: &Header, trained: &[String], reading: &Reading) -> Result<Self> {
        if header.names.len() > limits::COLUMNS {
            let message =
                format!("has {} columns; the limit is {}", header.names.len(), limits::COLUMNS);
            return Err(reading.fault(message));
        }
        let (options, find) = (reading.options, Finder { header, reading });
        let is_expected = |name: &&str| !reading.targets_optional || header.has(name);
        let has_targets = reading.targets().iter().any(|name| is_expected(&&name[..]));
        let id = options.id.as_deref().filter(is_expected);
        if id.is_none() && options.id.is_some() {
            reading.note("has no `id` column, so samples are known by their row number from 0");
        }
        let mut plan = Self {
            targets: if has_targets { find.all("target", reading.targets())? } else { Vec::new() },
            id: find.one("id", id)?,
            group: find.one("group", reading.group)?,
            image: find.one("image", options.image.as_deref())?,
            ..Self::default()
        };
        if plan.image.is_none() {
            plan.choose_features(trained, &find)?;
        }
        let is_implicit = options.features.is_none() && !plan.takes_all;
        let used: HashSet<_> = plan.used().collect();
        let unused = (0..header.names.len()).filter(|column| !used.contains(column));
        let (indices, unused): (Vec<_>, Vec<_>) =
            unused.partition(|&column| header.is_index(column));
        if !indices.is_empty() && options.features.is_none() {
            reading.note("its unnamed index column is not a feature");
        }
        let unused = unused.iter().map(|&column| &header.names[column]);
        let unused = unused.filter(|name| !name.is_empty() && !find.is_group(name)).collect_vec();
        if is_implicit && !unused.is_empty() {
            reading.note(format!("the model doesn't see {}", quoted_list(&unused)));
        }
        Ok(plan)
    }

    fn choose_features(&mut self, trained: &[String], find: &Finder) -> Result<()> {
        let Finder { header, reading } = *find;
        let options = reading.options;
        let categories = reading.trained.as_ref().map_or(&[][..], |trained| &trained.categorical);
        if !trained.is_empty() || !categories.is_empty() {
            self.numbers = find.all("path", trained)?;
            self.categorical = find.all("path", categories)?;
            return Ok(());
        }
        if let Some(names) = &options.categorical {
            self.categorical = find.all("categorical", names.as_slice())?;
        }
        let taken: HashSet<_> = self.used().collect();
        if let Some(names) = &options.features {
            self.numbers = find.all("features", names.as_slice())?;
            self.numbers.retain(|column| !self.categorical.contains(column));
        } else {
            let free = (0..header.names.len()).filter(|column| !taken.contains(column));
            let free = free.filter(|&at| !header.is_index(at) && !find.is_group(&header.names[at]));
            (self.nameless, self.numbers) =
                free.partition(|&column| header.names[column].is_empty());
            self.takes_all = true;
            // Other splits find these by name, so each name must lead to one column.
            find.all("path", &self.numbers.iter().map(|&at| &header.names[at]).collect_vec())?;
        }
        let mut features = chain!(&self.numbers, &self.categorical);
        if let Some(&leak) = features.find(|column| self.targets.contains(column)) {
            let message = format!("{} is a target, so not a feature", quoted(&header.names[leak]));
            return Err(reading.fault(message).with_key("features"));
        }
        if self.numbers.is_empty() && self.categorical.is_empty() {
            return Err(
                reading.fault(format!("has no features, only {}", quoted_list(&header.names)))
            );
        }
        Ok(())
    }

    /// Each column that is read, once.
    pub fn used(&self) -> impl Iterator<Item = usize> + use<> {
        let lists = chain!(&self.numbers, &self.categorical, &self.targets).copied();
        chain!(lists, self.id, self.group, self.image).sorted().dedup()
    }
}
