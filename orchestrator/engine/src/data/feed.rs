//! Every split that a job needs, behind one way of fetching a batch.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use orchestrator_config::options::parts::SplitSource;
use orchestrator_data::{Augment, Data, Fitted, ReadAhead, Request};
use orchestrator_protocol::message::Job;
use orchestrator_protocol::status::Activity;
use orchestrator_store::array::Column;
use orchestrator_store::checkpoint::Origin;
use orchestrator_vocabulary::{DataDescription, Phase, RunContext, SampleId, TARGET};
use tch::Kind;

use super::dataset::{self, PluginSplit};
use super::{Batch, Field, targets};
use crate::gpus;
use crate::process::Worker;
use crate::stop::Result;

/// What a sample may depend on beside its index.
#[derive(Clone, Copy)]
pub struct Draw {
    pub phase: Phase,
    pub epoch: u64,
    pub seed: u64,
}

impl Draw {
    fn augment(self) -> Option<Augment> {
        (self.phase == Phase::Train).then_some(Augment { seed: self.seed, epoch: self.epoch })
    }
}

enum Split {
    Files(Arc<orchestrator_data::Split>, Option<ReadAhead>),
    Plugin(PluginSplit),
}

pub struct Feed {
    worker: &'static Worker,
    splits: BTreeMap<String, Split>,
    pub description: DataDescription,
    pub fitted: Option<Fitted>,
    pub held_out: BTreeMap<String, Vec<SampleId>>,
    pub ignored_classes: BTreeMap<i64, i64>,
    pub notes: Vec<String>,
}

impl Feed {
    /// How many batches ahead costly samples are decoded, each on a thread.
    pub const AHEAD: u64 = 2;

    /// `origin` is that of the checkpoint that the job starts from. A resumed run learns from its
    /// data afresh, which shows whether it is the same data; other jobs take what was learnt.
    pub fn open(
        worker: &'static Worker,
        wanted: &[String],
        origin: Option<&Origin>,
        run_context: &RunContext,
    ) -> Result<Self> {
        let job = &worker.assignment.job;
        let is_evaluation = matches!(job, Job::Evaluate { .. } | Job::Predict { .. });
        let files = worker.experiment.data.iter().filter_map(|(name, source)| match source {
            SplitSource::Files(options) => Some((name.clone(), (**options).clone())),
            _ => None,
        });
        let files: BTreeMap<_, _> = files.collect();
        if files.is_empty() {
            return Self::of_plugins(worker, wanted, origin.filter(|_| is_evaluation), run_context);
        }
        let stored: Option<Fitted> = match (origin, job) {
            (Some(origin), _) => serde_json::from_value(origin.fitted.clone())?,
            (None, Job::Check { as_first_release: true }) => Some(Fitted::default()),
            (None, _) => None,
        };
        let request = Request {
            splits: &files,
            wanted,
            implied_task: targets::implied_task(&worker.experiment),
            ignored: &targets::ignored(&worker.experiment),
            fitted: stored.as_ref().filter(|_| is_evaluation),
            resumed: stored.as_ref().filter(|_| !is_evaluation),
            targets_optional: matches!(job, Job::Predict { .. }),
            progress: &|| worker.slot().heartbeat(),
        };
        let Data { splits, description, fitted, ignored_classes, held_out, notes, warnings } =
            worker.slot().during(Activity::Loading, || Data::open(&request))?;
        if worker.rank == 0 {
            warnings.into_iter().for_each(|text| worker.warn(text));
        }
        let splits = splits.into_iter().map(|(name, split)| {
            let ahead =
                split.is_costly().then(|| ReadAhead::new(split.clone(), Self::AHEAD as usize));
            (name, Split::Files(split, ahead))
        });
        Ok(Self {
            worker,
            splits: splits.collect(),
            description,
            fitted: Some(fitted),
            ignored_classes,
            held_out,
            notes,
        })
    }

    fn of_plugins(
        worker: &'static Worker,
        wanted: &[String],
        learnt: Option<&Origin>,
        run_context: &RunContext,
    ) -> Result<Self> {
        let splits = dataset::open(worker, wanted, run_context)?;
        let description = match (learnt, splits.get("train").or(splits.values().next())) {
            (None, Some(first)) => first.describe(run_context.seed)?,
            _ => learnt.map(|origin| origin.data.clone()).unwrap_or_default(),
        };
        let shares = splits.iter().filter(|(name, _)| {
            matches!(worker.experiment.data[*name], SplitSource::ShareOfPlugin(_))
        });
        let rows = |split: &PluginSplit| {
            (0..split.len).map(|index| SampleId::Row(split.row(index))).collect()
        };
        let held_out = shares.map(|(name, split)| (name.clone(), rows(split))).collect();
        let splits = splits.into_iter().map(|(name, split)| (name, Split::Plugin(split))).collect();
        Ok(Self {
            worker,
            splits,
            description,
            fitted: None,
            ignored_classes: BTreeMap::new(),
            held_out,
            notes: Vec::new(),
        })
    }

    pub fn lengths(&self) -> BTreeMap<String, u64> {
        self.splits.keys().map(|name| (name.clone(), self.len(name))).collect()
    }

    /// 0 for a split that isn't there.
    pub fn len(&self, split: &str) -> u64 {
        match self.splits.get(split) {
            Some(Split::Files(split, _)) => split.len(),
            Some(Split::Plugin(split)) => split.len,
            None => 0,
        }
    }

    /// `None` where only reading every sample would tell.
    pub fn highest_class(&self, split: &str, ignored: Option<i64>) -> Option<i64> {
        match self.splits.get(split)? {
            Split::Files(split, _) => {
                self.worker.slot().during(Activity::Loading, || split.highest_class(ignored))
            }
            Split::Plugin(_) => None,
        }
    }

    /// The labels among the targets that are no class.
    pub fn ignored_labels(&self) -> BTreeSet<i64> {
        let of = |split: &Split| match split {
            Split::Files(split, _) => split.ignored_labels().collect(),
            Split::Plugin(_) => Vec::new(),
        };
        self.splits.values().flat_map(of).collect()
    }

    pub fn fingerprints(&self) -> BTreeMap<String, String> {
        let of = |split: &Split| match split {
            Split::Files(split, _) => split.fingerprint(),
            Split::Plugin(split) => split.fingerprint(),
        };
        self.splits
            .iter()
            .map(|(name, split)| (name.clone(), format!("{:016x}", of(split))))
            .collect()
    }

    /// Posts the samples' ids before it reads them, so that a crash in a reader names them too.
    /// `upcoming` gives the indices of the batch that is [`AHEAD`](Self::AHEAD) of this one.
    pub fn fetch(
        &mut self,
        split: &str,
        indices: &[u64],
        draw: Draw,
        upcoming: impl FnOnce() -> Vec<u64>,
    ) -> Result<Batch> {
        let slot = self.worker.slot();
        let mut batch = match self.splits.get_mut(split).filter(|_| !indices.is_empty()) {
            None => {
                slot.set_ids(&[]);
                Ok(Batch::default())
            }
            Some(Split::Plugin(split)) => {
                slot.set_ids(
                    &indices
                        .iter()
                        .map(|index| SampleId::Row(split.row(*index)))
                        .collect::<Vec<_>>(),
                );
                // It may name its samples.
                split.fetch(indices, draw).inspect(|batch| slot.set_ids(&batch.ids))
            }
            Some(Split::Files(split, ahead)) => {
                let ids: Vec<_> = indices.iter().map(|index| split.id(*index)).collect();
                slot.set_ids(&ids);
                let columns = match ahead {
                    None => split.fetch(indices, draw.augment())?,
                    Some(ahead) => {
                        let columns = ahead.take(indices, draw.augment())?;
                        Some(upcoming())
                            .filter(|next| !next.is_empty())
                            .into_iter()
                            .for_each(|next| ahead.prepare(next, draw.augment()));
                        columns
                    }
                };
                batch_of(ids, columns)
            }
        }?;
        gpus::first(self.worker).into_iter().try_for_each(|gpu| batch.upload(gpu))?;
        Ok(batch)
    }

    /// Outside the flow of batches: nothing is posted, and nothing read ahead is disturbed.
    pub fn read(&self, split: &str, indices: &[u64], draw: Draw) -> Result<Batch> {
        match self.splits.get(split) {
            None => Ok(Batch::default()),
            Some(Split::Plugin(split)) => split.fetch(indices, draw),
            Some(Split::Files(split, _)) => {
                let ids = indices.iter().map(|index| split.id(*index)).collect();
                batch_of(ids, split.fetch(indices, draw.augment())?)
            }
        }
    }

    /// `None` unless the sample's target is one class. A plugin can tell only by reading the
    /// sample.
    pub fn class_of(&self, split: &str, index: u64, draw: Draw) -> Result<Option<i64>> {
        self.worker.slot().heartbeat();
        if let Some(Split::Files(split, _)) = self.splits.get(split) {
            return Ok(split.class_of(index));
        }
        let batch = self.read(split, &[index], draw)?;
        let target = batch.fields.get(TARGET).and_then(Field::tensor);
        let class = target.filter(|target| target.dim() == 1 && !target.is_floating_point());
        Ok(class.map(|class| class.to_kind(Kind::Int64).int64_value(&[0])))
    }

    pub fn destroy_plugins(&self) -> Result<()> {
        self.splits.values().try_for_each(|split| match split {
            Split::Plugin(split) => split.destroy(),
            Split::Files(..) => Ok(()),
        })
    }
}

fn batch_of(ids: Vec<SampleId>, columns: Vec<(String, Column)>) -> Result<Batch> {
    let fields = columns.into_iter().map(|(name, column)| Ok((name, Field::from_column(column)?)));
    Ok(Batch::new(ids, fields.collect::<Result<_>>()?))
}
