//! From `[data]` to splits that are ready to fetch from.

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::sync::{Arc, Mutex};

use orchestrator_config::options::data::{Missing, SplitOptions, UnknownCategory};
use orchestrator_vocabulary::{DataDescription, SampleId, Task, unknown_name};

use crate::error::{DataError, Result, quoted, quoted_list};
use crate::hold_out::{self, Share, Unit};
use crate::reading::{REVISION, Reading};
use crate::source::{Rows, Source, Targets, plain_number};
use crate::vocabulary::{CLASS_ADVICE, Vocabulary};
use crate::{Cache, Fitted, Ignored, Split, TRAIN, classes, formats, missing, overlap, settings};

pub struct Request<'a> {
    pub splits: &'a BTreeMap<String, SplitOptions>,
    pub wanted: &'a [String],
    /// What the losses that read `target` imply. With one, train must have targets.
    pub implied_task: Option<Task>,
    pub ignored: &'a Ignored,
    /// From a checkpoint. Train is then read only if it, or a fraction of it, is wanted.
    pub fitted: Option<&'a Fitted>,
    /// From the checkpoint of a run that goes on. All is learnt again, by the same rules.
    pub resumed: Option<&'a Fitted>,
    /// Lets a split other than train lack some or all targets; its batches then have no `target`.
    pub targets_optional: bool,
    /// What train declares, where it is a dataset and not among `splits`.
    pub dataset: Option<&'a DataDescription>,
    pub cache: &'a Cache,
    /// Called now and then during long reads, from any thread.
    pub progress: &'a (dyn Fn() + Sync),
}

pub struct Data {
    /// The wanted ones.
    pub splits: BTreeMap<String, Arc<Split>>,
    pub description: DataDescription,
    pub fitted: Fitted,
    /// The class number that stands for each `ignore_index`, where that is a label with an output.
    pub ignored_classes: BTreeMap<i64, i64>,
    /// The samples of each `fraction`, if train was read.
    pub held_out: BTreeMap<String, Vec<SampleId>>,
    /// What the user should know: rows dropped, a title skipped and so on.
    pub notes: Vec<String>,
    /// What may make a score wrong, and what predictions will lack.
    pub warnings: Vec<String>,
}

impl Data {
    pub fn open(request: &Request) -> Result<Data, DataError> {
        let mut opening = Opening { request, notes: Mutex::default(), warnings: Mutex::default() };
        opening.check_settings()?;
        if let Some(dataset) = request.dataset {
            return opening.beside_dataset(dataset);
        }
        let is_from_train =
            |name: &&String| *name == TRAIN || request.splits[*name].portion().is_some();
        let (from_train, others): (Vec<_>, Vec<_>) = request.wanted.iter().partition(is_from_train);
        let (mut splits, mut held_out) = (BTreeMap::new(), BTreeMap::new());
        let mut add = |name: &str, source, rows, options, fitted: &Arc<Fitted>| {
            let split = Split::new(name, source, rows, options, Arc::clone(fitted));
            splits.insert(name.to_owned(), Arc::new(split.map_err(|error| error.in_split(name))?));
            Ok::<_, DataError>(())
        };

        let fitted = match request.fitted.filter(|_| from_train.is_empty()) {
            Some(fitted) => Arc::new(fitted.clone()),
            None => {
                let (source, parts, fitted) =
                    opening.train().map_err(|error| error.in_split(TRAIN))?;
                for (name, rows) in parts {
                    if name != TRAIN {
                        held_out.insert(
                            name.to_owned(),
                            rows.iter().map(|row| source.id(row)).collect(),
                        );
                    }
                    if from_train.iter().any(|wanted| *wanted == name) {
                        let SplitOptions { missing, on_bad_sample, .. } = request.splits[TRAIN];
                        let options =
                            SplitOptions { missing, on_bad_sample, ..request.splits[name].clone() };
                        add(name, Arc::clone(&source), rows, options, &fitted)?;
                    }
                }
                fitted
            }
        };
        for (name, options) in request.splits {
            settings::check_fixed(options, name == TRAIN, &fitted.settings)
                .map_err(|e| e.in_split(name))?;
        }
        for name in others {
            let (source, rows) =
                opening.other(name, &fitted).map_err(|error| error.in_split(name))?;
            add(name, Arc::new(source), rows, request.splits[name].clone(), &fitted)?;
        }
        Ok(Data { held_out, ..opening.finish(splits, &fitted) })
    }
}

struct Opening<'a> {
    request: &'a Request<'a>,
    notes: Mutex<Vec<String>>,
    warnings: Mutex<Vec<String>>,
}

/// The rows of train and of each fraction.
type Parts<'a> = Vec<(&'a str, Rows)>;

impl<'a> Opening<'a> {
    fn fractions(&self) -> impl Iterator<Item = (&'a String, &'a SplitOptions)> + use<'a> {
        self.request.splits.iter().filter(|(_, options)| options.portion().is_some())
    }

    fn finish(self, splits: BTreeMap<String, Arc<Split>>, fitted: &Fitted) -> Data {
        let mut warnings = classes::doubts(self.request.ignored, &fitted.classes);
        warnings.extend(splits.keys().filter_map(|name| self.overlap(name, &splits)));
        warnings.extend(self.warnings.into_inner().unwrap_or_default());
        Data {
            splits,
            description: fitted.description(),
            fitted: fitted.clone(),
            ignored_classes: classes::ignored_classes(&fitted.classes),
            held_out: BTreeMap::new(),
            notes: self.notes.into_inner().unwrap_or_default(),
            warnings,
        }
    }

    /// With no training files to follow, each split is read as its own keys say.
    fn beside_dataset(self, dataset: &DataDescription) -> Result<Data> {
        let (mut splits, mut last) = (BTreeMap::new(), Arc::default());
        for name in self.request.wanted {
            let options = &self.request.splits[name];
            let open = || {
                let mut reading = self.reading(options, None)?;
                reading.task = options.task.or(dataset.task).or(reading.task);
                reading.targets_optional = self.request.targets_optional;
                let source = formats::read(&reading)?;
                let rows = Rows::First(source.len).limited(options.limit);
                let classes = classes::follow_dataset(
                    &source,
                    &dataset.classes,
                    self.request.ignored,
                    &reading,
                )?;
                let fitted =
                    Arc::new(Fitted::learn(&source, &rows, &rows, classes, &[], &reading)?);
                let (source, rows) = self.usable(source, &fitted, &reading)?;
                Split::new(name, Arc::new(source), rows, options.clone(), fitted)
            };
            let split = open().map_err(|error| error.in_split(name))?;
            last = Arc::clone(&split.fitted);
            splits.insert(name.clone(), Arc::new(split));
        }
        Ok(self.finish(splits, &last))
    }

    fn check_settings(&mut self) -> Result<()> {
        let Request { splits, wanted, fitted, .. } = self.request;
        if let Some(name) = wanted.iter().find(|name| !splits.contains_key(*name)) {
            return Err(DataError::new(unknown_name(
                "split",
                name,
                &splits.keys().collect::<Vec<_>>(),
            )));
        }
        for (name, options) in *splits {
            options.validate().map_err(|invalid| {
                let key = Some(invalid.key.clone()).filter(|key| !key.is_empty());
                DataError { key, ..DataError::new(invalid.to_string()).in_split(name) }
            })?;
        }
        let Some(train) = splits.get(TRAIN) else { return Ok(()) };
        if train.portion().is_some() {
            let message = "train can't be a fraction of itself; `limit` keeps its first samples";
            return Err(DataError::at_key("fraction", message).in_split(TRAIN));
        }
        if let Some(fitted) = fitted {
            settings::check_fixed(train, true, &fitted.settings).map_err(|e| e.in_split(TRAIN))?;
        }
        for (name, options) in self.fractions() {
            let unused = settings::unused_by_fraction(options, train);
            if unused.iter().any(|key| key == "path") {
                let message = "a split has a `path` or is a `fraction` of train, not both";
                return Err(DataError::at_key("fraction", message).in_split(name));
            }
            if let (false, Ok(notes)) = (unused.is_empty(), self.notes.get_mut()) {
                notes.push(format!(
                    "data.{name} is read as part of train, so it follows train in {}",
                    quoted_list(&unused)
                ));
            }
        }
        Ok(())
    }

    fn reading<'r>(
        &'r self,
        options: &'r SplitOptions,
        fitted: Option<&'r Fitted>,
    ) -> Result<Reading<'r>> {
        let Request { implied_task, resumed, .. } = *self.request;
        let implied = implied_task.map(|task| resumed.and_then(|run| run.task).unwrap_or(task));
        let listed = options.classes.as_ref().and(Some(Task::Classification));
        let task = fitted.map_or(options.task.or(listed).or(implied), |fitted| fitted.task);
        if options.task.is_some() && options.task != task {
            return Err(DataError::at_key(
                "task",
                "`task` differs from the one that the model is trained for",
            ));
        }
        Ok(Reading {
            path: options.path.as_ref().ok_or(DataError::new("the split has no `path`"))?.first(),
            options,
            trained: fitted.map(Fitted::trained),
            task,
            revision: fitted.or(resumed).map_or(REVISION, |run| run.revision),
            group: None,
            targets_optional: false,
            is_predicted: self.request.targets_optional,
            cache: self.request.cache,
            first_rows: options.limit.filter(|_| options.missing != Missing::Drop),
            progress: self.request.progress,
            shared: settings::shared_with_other_formats(options, self.request.splits.values()),
            notes: &self.notes,
            warnings: &self.warnings,
        })
    }

    fn train(&self) -> Result<(Arc<Source>, Parts<'a>, Arc<Fitted>)> {
        let Request { splits, fitted, ignored, resumed, .. } = *self.request;
        let options =
            splits.get(TRAIN).ok_or_else(|| DataError::new("`[data]` needs a `train` split"))?;
        let mut reading = Reading { group: self.group(options)?, ..self.reading(options, fitted)? };
        reading.first_rows.take_if(|_| self.fractions().next().is_some());
        let source = formats::read(&reading)?;
        let usable = missing::usable_rows(&source, &reading)?;
        let has_learnt = |run: &&Fitted| **run != Fitted::hashing_pixels();
        let settled = resumed.filter(has_learnt).map(|run| &run.classes.ignored);
        let classes = match fitted {
            Some(fitted) => fitted.classes.clone(),
            None => classes::learn(&source, &usable, (ignored, settled), &reading)?,
        };
        if let Some(oddity) = classes.oddity() {
            reading.note(format!("among the classes, {oddity}"));
        }
        if let [only] = &classes.names[..] {
            reading.note(format!("has only one class, {}", quoted(only)));
        }
        let parts = self.divide(&source, &usable, &classes)?;
        let fitted = match (fitted, parts.last()) {
            (Some(fitted), _) => {
                fitted.decoding.check(&source, &usable, &reading)?;
                fitted.clone()
            }
            (None, train) => {
                let policies = Vec::from_iter(splits.values().map(|options| options.missing));
                let train = train.map_or(&usable, |part| &part.1);
                Fitted::learn(&source, &usable, train, classes, &policies, &reading)?
            }
        };
        Ok((Arc::new(source), parts, Arc::new(fitted)))
    }

    fn other(&self, name: &str, fitted: &Fitted) -> Result<(Source, Rows)> {
        let options = &self.request.splits[name];
        let targets_optional = self.request.targets_optional;
        let reading = Reading { targets_optional, ..self.reading(options, Some(fitted))? };
        let (source, rows) = self.usable(formats::read(&reading)?, fitted, &reading)?;
        fitted.decoding.check(&source, &rows, &reading)?;
        Ok((source, rows))
    }

    /// The rows of a split other than train.
    fn usable(
        &self,
        mut source: Source,
        fitted: &Fitted,
        reading: &Reading,
    ) -> Result<(Source, Rows)> {
        let Reading { options, targets_optional, .. } = *reading;
        // Set aside, optional targets cost no row its place.
        let optional = targets_optional.then(|| mem::replace(&mut source.targets, Targets::None));
        // An unknown category is filled in even where a missing value would be refused.
        let forgives = options.unknown_category == UnknownCategory::Missing;
        if forgives && options.missing != Missing::Error {
            missing::forget_unknown_categories(&mut source, fitted, reading);
        }
        let rows = missing::usable_rows(&source, reading)?.limited(options.limit);
        if forgives {
            missing::forget_unknown_categories(&mut source, fitted, reading);
        }
        if let Some(targets) = optional {
            let had_labels = matches!(targets, Targets::Labels(_));
            source.targets = missing::all_or_none(targets, &source, &rows, (fitted, reading))?;
            source.masks.take_if(|_| had_labels && matches!(source.targets, Targets::None));
        }
        Ok((source, rows))
    }

    fn overlap(&self, name: &str, opened: &BTreeMap<String, Arc<Split>>) -> Option<String> {
        let (options, train) = (&self.request.splits[name], self.request.splits.get(TRAIN)?);
        if name == TRAIN || options.portion().is_some() || self.request.targets_optional {
            return None;
        }
        let shared = match overlap::is_same_file(options, train) {
            true => "is read from the same file as train".into(),
            false => overlap::with_train(&opened[name], opened.get(TRAIN)?, options.id.is_some())?,
        };
        Some(format!("data.{name} {shared}; a score on samples that were trained on is too good"))
    }

    fn group(&self, train: &'a SplitOptions) -> Result<Option<&'a str>> {
        let mut group = train.group.as_deref();
        for (name, options) in self.fractions() {
            match (group, options.group.as_deref()) {
                (Some(one), Some(other)) if one != other => {
                    let message = format!("train is already grouped by {}", quoted(one));
                    return Err(DataError::at_key("group", message).in_split(name));
                }
                (_, own) => group = group.or(own),
            }
        }
        Ok(group)
    }

    /// Train comes last. A limit applies afterwards, so that it moves no sample between splits.
    fn divide(&self, source: &Source, usable: &Rows, classes: &Vocabulary) -> Result<Parts<'a>> {
        let limit_of = |name: &str| self.request.splits[name].limit;
        let shares = self.fractions().filter_map(|(name, options)| {
            Some(Share { name, portion: options.portion()?, seed: options.split_seed })
        });
        let shares: Vec<_> = shares.collect();
        if shares.is_empty() {
            return Ok(vec![(TRAIN, usable.clone().limited(limit_of(TRAIN)))]);
        }
        let strata = match &source.targets {
            Targets::Labels(labels) if labels.shape.is_empty() => {
                Some((labels, classes.number(labels, usable, &source.origin, CLASS_ADVICE)?))
            }
            _ => None,
        };
        let class_of =
            |row| strata.as_ref().map_or(0, |(labels, numbers)| numbers[labels.code(row)] as u32);
        let owners = match &source.groups {
            None => {
                let unit =
                    |index: u32| Unit { class: class_of(usable.get(index as usize)), size: 1 };
                hold_out::assign(usable.len(), &unit, &shares)?
            }
            Some(groups) => {
                // `01` and `1` may be one group, and keeping two together does no harm.
                let names = groups.distinct.iter().map(|group| group.name(true));
                let names: Vec<_> =
                    names.map(|name| plain_number(name).unwrap_or_else(|| name.into())).collect();
                let (mut units, mut unit_by_name) = (Vec::new(), HashMap::new());
                let unit_of = |row| {
                    let name = &names[groups.code(row)];
                    let unit = *unit_by_name.entry(name).or_insert_with(|| {
                        units.push(Unit { class: class_of(row), size: 0 });
                        units.len() - 1
                    });
                    units[unit].size += 1;
                    unit
                };
                let members: Vec<_> = usable.iter().map(unit_of).collect();
                let owners =
                    hold_out::assign(units.len(), &|index| units[index as usize], &shares)?;
                members.iter().map(|&unit| owners[unit]).collect()
            }
        };
        let rows_of = |owner| {
            let owned = usable.iter().zip(&owners).filter(|(_, its)| **its == owner);
            Rows::Listed(owned.map(|(row, _)| row as u32).collect())
        };
        let names = shares.iter().map(|share| share.name).chain([TRAIN]);
        Ok(names
            .zip(0..=u8::MAX)
            .map(|(name, owner)| (name, rows_of(owner).limited(limit_of(name))))
            .collect())
    }
}
