//! Splits that the built-in readers take from files.

use std::sync::Arc;

use orchestrator_config::experiment::Experiment;
use orchestrator_config::options::parts::SplitSource;
use orchestrator_data::{Augment, Fitted, ReadAhead, Request, Split};
use orchestrator_protocol::message::Job;
use orchestrator_protocol::status::Activity;
use orchestrator_store::array::Column;
use orchestrator_store::checkpoint::Origin;
use orchestrator_vocabulary::{Phase, SampleId};

use super::targets;
use crate::parts::{Batch, BatchSource, Data, Draw, Field, Reporter, Result, Upcoming};

/// In batches.
const READ_AHEAD: u64 = 2;

/// A resumed run learns from its data afresh, which shows whether it is the same data; other jobs
/// take what `origin` has learnt.
pub fn open(
    experiment: &Experiment,
    job: &Job,
    wanted: &[String],
    origin: Option<&Origin>,
    reporter: &dyn Reporter,
) -> Result<Data> {
    let is_evaluation = matches!(job, Job::Evaluate { .. } | Job::Predict { .. });
    let files = experiment.data.iter().filter_map(|(name, source)| match source {
        SplitSource::Files(options) => Some((name.clone(), (**options).clone())),
        _ => None,
    });
    let stored: Option<Fitted> = match (origin, job) {
        (Some(origin), _) => serde_json::from_value(origin.fitted.clone())?,
        (None, Job::Check { as_first_release: true }) => Some(Fitted::default()),
        (None, _) => None,
    };
    let request = Request {
        splits: &files.collect(),
        wanted,
        implied_task: targets::implied_task(experiment),
        ignored: &targets::ignored(experiment),
        fitted: stored.as_ref().filter(|_| is_evaluation),
        resumed: stored.as_ref().filter(|_| !is_evaluation),
        targets_optional: matches!(job, Job::Predict { .. }),
        progress: &|| reporter.status().heartbeat(),
    };
    let opened =
        reporter.status().during(Activity::Loading, || orchestrator_data::Data::open(&request))?;
    opened.warnings.into_iter().for_each(|text| reporter.warn_for_all(text));
    let source = |(name, split): (String, Arc<Split>)| {
        let ahead = split.is_costly().then(|| ReadAhead::new(split.clone(), READ_AHEAD as usize));
        (name, Box::new(FileSplit { split, ahead }) as Box<dyn BatchSource>)
    };
    Ok(Data {
        ignored_labels: opened.splits.values().flat_map(|split| split.ignored_labels()).collect(),
        ignored_classes: opened.ignored_classes,
        splits: opened.splits.into_iter().map(source).collect(),
        description: opened.description,
        fitted: Some(opened.fitted),
        held_out: opened.held_out,
        notes: opened.notes,
    })
}

struct FileSplit {
    split: Arc<Split>,
    /// For samples that are costly to decode.
    ahead: Option<ReadAhead>,
}

impl BatchSource for FileSplit {
    fn samples(&self) -> u64 {
        self.split.len()
    }

    fn fingerprint(&self) -> u64 {
        self.split.fingerprint()
    }

    fn id(&self, index: u64) -> SampleId {
        self.split.id(index)
    }

    fn read(&self, indices: &[u64], ids: Vec<SampleId>, draw: Draw) -> Result<Batch> {
        batch_of(ids, self.split.fetch(indices, augment(draw))?)
    }

    fn read_in_turn(
        &mut self,
        indices: &[u64],
        ids: Vec<SampleId>,
        draw: Draw,
        upcoming: Upcoming,
    ) -> Result<Batch> {
        let Some(ahead) = &mut self.ahead else { return self.read(indices, ids, draw) };
        let (columns, upcoming) = (ahead.take(indices, augment(draw))?, upcoming(READ_AHEAD));
        if !upcoming.is_empty() {
            ahead.prepare(upcoming, augment(draw));
        }
        batch_of(ids, columns)
    }

    fn class_of(&self, index: u64, _: Draw) -> Result<Option<i64>> {
        Ok(self.split.class_of(index))
    }

    fn highest_class(&self, ignored: Option<i64>) -> Option<i64> {
        self.split.highest_class(ignored)
    }
}

fn augment(Draw { phase, epoch, seed }: Draw) -> Option<Augment> {
    (phase == Phase::Train).then_some(Augment { seed, epoch })
}

fn batch_of(ids: Vec<SampleId>, columns: Vec<(String, Column)>) -> Result<Batch> {
    let fields = columns.into_iter().map(|(name, column)| Ok((name, Field::from_column(column)?)));
    Ok(Batch { ids, fields: fields.collect::<Result<_>>()?, ..Batch::default() })
}
