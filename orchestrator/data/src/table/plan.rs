//! What each column of a table is for.

use std::collections::HashSet;

use std::path::{Path, PathBuf};

use itertools::{Itertools, chain};
use orchestrator_vocabulary::Task;
use serde::{Deserialize, Serialize};

use super::names::list_of;
use super::{Header, KEY, fold};
use crate::error::{DataError, Result, quoted, quoted_list};
use crate::limits;
use crate::reading::Reading;

/// Columns by their place in the header.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub numbers: Vec<usize>,
    pub categorical: Vec<usize>,
    pub targets: Vec<usize>,
    pub id: Option<usize>,
    pub group: Option<usize>,
    pub image: Option<usize>,
    pub mask: Option<usize>,
    pub texts: Vec<usize>,
    /// Whether the features are all other columns, so that none may be overlooked.
    pub takes_all: bool,
    /// Columns without a name, which must then be empty.
    pub nameless: Vec<usize>,
}

/// One file's columns, and what they are for.
pub(crate) struct Layout {
    pub path: PathBuf,
    pub header: Header,
    pub plan: Plan,
}

impl Layout {
    /// Of a later part, which may have the same columns in another order.
    pub fn of_part(&self, path: &Path, header: Header) -> Result<Self> {
        let find = |column: &usize| match &self.header.names[*column] {
            name if header.has(name) => {
                Ok(header.find(name).map_err(|why| DataError::in_file(path, why))?[0])
            }
            name => Err(disagreement(name, (&self.path, "has it"), (path, "doesn't"))),
        };
        let all = |columns: &[usize]| columns.iter().map(find).collect::<Result<Vec<_>>>();
        let one = |column: Option<usize>| column.as_ref().map(find).transpose();
        let first = &self.plan;
        let mut plan = Plan {
            numbers: all(&first.numbers)?,
            categorical: all(&first.categorical)?,
            targets: all(&first.targets)?,
            texts: all(&first.texts)?,
            id: one(first.id)?,
            group: one(first.group)?,
            image: one(first.image)?,
            mask: one(first.mask)?,
            takes_all: first.takes_all,
            nameless: Vec::new(),
        };
        let others = (0..header.names.len()).filter(|at| first.takes_all && !header.is_index(*at));
        for (column, name) in others.map(|column| (column, &header.names[column])) {
            if name.is_empty() {
                plan.nameless.push(column);
            } else if !self.header.has(name) {
                return Err(disagreement(name, (&self.path, "lacks it"), (path, "has it")));
            }
        }
        Ok(Self { path: path.into(), header, plan })
    }
}

/// Each part comes with what is so there.
pub(crate) fn disagreement(column: &str, one: (&Path, &str), other: (&Path, &str)) -> DataError {
    let [one, other] = [one, other].map(|(path, fact)| format!("{} {fact}", path.display()));
    let column = quoted(column);
    DataError::at_key(
        "path",
        format!("the parts disagree on the column {column}: {one}, and {other}"),
    )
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
        let id = options.id.as_deref().filter(is_expected).or(header.is_archive.then_some(KEY));
        if id.is_none() && options.id.is_some() {
            reading.note("has no `id` column, so samples are known by their row number from 0");
        }
        let mut plan = Self {
            targets: if has_targets { find.all("target", reading.targets())? } else { Vec::new() },
            id: find.one("id", id)?,
            group: find.one("group", reading.group)?,
            image: find.one("image", options.image.as_deref())?,
            mask: find.one("mask", options.mask.as_deref().filter(is_expected))?,
            ..Self::default()
        };
        for name in reading.texts() {
            plan.texts.extend(find.one("text", Some(name))?);
        }
        if plan.mask.is_some() && plan.image.is_none() {
            return Err(reading.fault("`mask` needs an `image` to go with").with_key("mask"));
        }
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
        let has_texts = !self.texts.is_empty();
        if !trained.is_empty() || !categories.is_empty() || (has_texts && reading.trained.is_some())
        {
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
        } else if !header.is_archive {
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
        if self.numbers.is_empty() && self.categorical.is_empty() && !has_texts {
            let names = quoted_list(&header.names);
            return Err(reading.fault(match header.is_archive {
                true => format!(r#"say which of {names} is the input, as in image = "jpg""#),
                false => format!("has no features, only {names}"),
            }));
        }
        Ok(())
    }

    /// Whether the target may be a class, and so is kept as a label.
    pub fn has_classes(&self, task: Option<Task>) -> bool {
        self.targets.len() == 1 && matches!(task, None | Some(Task::Classification))
    }

    /// The columns of labels: the categorical ones, then the group, then the class.
    pub fn labels(&self, task: Option<Task>) -> impl Iterator<Item = usize> {
        let class = self.targets.first().filter(|_| self.has_classes(task));
        chain!(&self.categorical, &self.group, class).copied()
    }

    /// Each column that is read, once.
    pub fn used(&self) -> impl Iterator<Item = usize> + use<> {
        let lists = chain!(&self.numbers, &self.categorical, &self.targets, &self.texts).copied();
        chain!(lists, self.id, self.group, self.image, self.mask).sorted().dedup()
    }
}
