//! Splits that the built-in readers take from files.

use std::rc::Rc;
use std::sync::Arc;

use orchestrator_config::seed;
use orchestrator_data::order::Blocks;
use orchestrator_data::{Augment, Cache, Fitted, ReadAhead, Request, Split};
use orchestrator_protocol::message::{Job, Readers};
use orchestrator_protocol::status::Activity;
use orchestrator_store::checkpoint::Origin;
use orchestrator_torch_ext::with_bytes_mut;
use orchestrator_vocabulary::{DataDescription, INPUT, Phase, SampleId};
use tch::{Device, Kind, Tensor};

use super::{Native, targets};
use crate::parts::{Batch, BatchSource, Data, Draw, Field, Fields, Result, Upcoming};

/// Makes another batch of one from files. The number seeds whatever it draws.
pub type Collate = Rc<dyn Fn(Batch, u64) -> Result<Batch>>;

/// A resumed run learns from its data afresh, which shows whether it is the same data; other jobs
/// take what `origin` has learnt. `dataset` describes train, if that isn't files.
pub fn open(
    native: &Native,
    wanted: &[String],
    (origin, dataset): (Option<&Origin>, Option<&DataDescription>),
    collate_of: &dyn Fn(&str) -> Result<Option<Collate>>,
) -> Result<Data> {
    let Native { experiment, assignment, reporter } = native;
    let job = &assignment.job;
    let is_evaluation = matches!(job, Job::Evaluate { .. } | Job::Predict { .. });
    let files =
        experiment.data.iter().filter_map(|(name, it)| Some((name.clone(), it.files()?.clone())));
    let stored: Option<Fitted> = match (origin, job) {
        (Some(origin), _) => serde_json::from_value(origin.fitted.clone())?,
        (None, Job::Check { readers: Readers::FirstRelease }) => Some(Fitted::default()),
        (None, Job::Check { readers: Readers::HashingPixels }) => Some(Fitted::hashing_pixels()),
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
        dataset,
        cache: &Cache::from_environment()?,
        progress: &|| reporter.status().heartbeat(),
    };
    let opened = reporter.status().during(Activity::Loading, || {
        let opened = orchestrator_data::Data::open(&request)?;
        // Hashing a large table takes long too.
        opened.splits.values().for_each(|split| _ = split.fingerprint());
        Result::<_>::Ok(opened)
    })?;
    opened.warnings.into_iter().for_each(|text| reporter.warn_for_all(text));
    let mut data = Data {
        ignored_labels: opened.splits.values().flat_map(|split| split.ignored_labels()).collect(),
        ignored_classes: opened.ignored_classes,
        description: opened.description,
        knows_targets: experiment.collates.is_empty(),
        texts: opened.fitted.texts().iter().cloned().collect(),
        fitted: dataset.is_none().then_some(opened.fitted),
        held_out: opened.held_out,
        notes: opened.notes,
        ..Data::default()
    };
    for (name, split) in opened.splits {
        let (threads, shared) =
            (if split.is_costly() { native.loaders() } else { 0 }, split.clone());
        let ahead = ReadAhead::new(threads, move |request| fetch(&shared, request));
        let source = FileSplit { split, ahead, collate: collate_of(&name)? };
        data.splits.insert(name, Box::new(source));
    }
    Ok(data)
}

type Wanted = (Vec<u64>, Option<Augment>);
/// The fields, and each sample that was left out: its place, and why.
type Fetched = Result<(Fields, Vec<(usize, String)>)>;

fn fetch(split: &Split, (indices, augment): &Wanted) -> Fetched {
    let mut fields = Fields::new();
    let fetched = match split.image_shape() {
        None => split.fetch(indices, *augment)?,
        Some(shape) => {
            let shape =
                Vec::from_iter([indices.len()].into_iter().chain(shape).map(|it| it as i64));
            let images = Tensor::f_empty(shape, (Kind::Float, Device::Cpu))?;
            let fill = |room: &mut [u8]| {
                orchestrator_os::prefer_huge_pages(room);
                split.fetch_images(indices, *augment, room)
            };
            // SAFETY: the tensor is new, and nothing else has it.
            #[allow(unsafe_code)]
            let fetched = unsafe { with_bytes_mut(&images, fill) }??;
            let read = (indices.len() - fetched.skipped.len()) as i64;
            fields.insert(INPUT.into(), Field::Tensor(images.f_narrow(0, 0, read)?));
            fetched
        }
    };
    for (name, column) in fetched.fields {
        fields.insert(name, Field::from_column(column)?);
    }
    Ok((fields, fetched.skipped))
}

struct FileSplit {
    split: Arc<Split>,
    ahead: ReadAhead<Wanted, Fetched>,
    collate: Option<Collate>,
}

impl FileSplit {
    fn batch(
        &self,
        fetched: Fetched,
        indices: &[u64],
        mut ids: Vec<SampleId>,
        draw: Draw,
    ) -> Result<Batch> {
        let (mut fields, skipped) = fetched?;
        skipped.iter().rev().for_each(|(place, _)| drop(ids.remove(*place)));
        fields.retain(|_, _| !ids.is_empty());
        let skipped = self.split.may_skip().then(|| skipped.into_iter().map(|it| it.1).collect());
        let batch = Batch { ids, fields, skipped, ..Batch::default() };
        let Some(collate) = self.collate.as_ref().filter(|_| !batch.ids.is_empty()) else {
            return Ok(batch);
        };
        let epoch = augment(draw).map_or(0, |it| it.epoch);
        collate(batch, seed::derive(draw.seed, "collate", &[epoch, indices[0]]))
    }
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
        self.batch(fetch(&self.split, &(indices.to_vec(), augment(draw))), indices, ids, draw)
    }

    fn read_in_turn(
        &mut self,
        indices: &[u64],
        ids: Vec<SampleId>,
        draw: Draw,
        upcoming: Upcoming,
    ) -> Result<Batch> {
        let wanted = |indices: Vec<u64>| (!indices.is_empty()).then_some((indices, augment(draw)));
        let fetched = self.ahead.take((indices.to_vec(), augment(draw)), |at| wanted(upcoming(at)));
        self.batch(fetched, indices, ids, draw)
    }

    fn blocks(&self) -> Option<Blocks> {
        self.split.blocks()
    }

    fn may_skip(&self) -> bool {
        self.split.may_skip()
    }

    fn class_of(&self, index: u64, _: Draw) -> Result<Option<i64>> {
        Ok(self.split.class_of(index))
    }

    fn highest_class(&self, ignored: Option<i64>) -> Option<i64> {
        self.split.highest_class(ignored).filter(|_| self.collate.is_none())
    }
}

fn augment(Draw { phase, epoch, seed }: Draw) -> Option<Augment> {
    (phase == Phase::Train).then_some(Augment { seed, epoch })
}
