//! Which histograms, images and texts are wanted when. Rank 0 sends those straight to the
//! supervisor: they are no part of the run's state, so no other rank need know.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use orchestrator_abi::{Value, topic};
use orchestrator_loader::{HostCallbacks, Moment};
use orchestrator_protocol::message::{FromChild, Notice};
use orchestrator_vocabulary::media::MediaRecord;
use orchestrator_vocabulary::plot::Plots;
use orchestrator_vocabulary::{EventKind, Phase};

use super::media;
use crate::process::Worker;

/// A phase, an epoch and a step.
type Place = (Phase, u64, u64);

pub struct Recorder {
    worker: &'static Worker,
    plots: Plots,
    /// Where each name was last taken.
    taken: RefCell<BTreeMap<String, Place>>,
}

impl Recorder {
    pub fn new(worker: &'static Worker) -> Self {
        let plots = Plots::new(&worker.experiment.plots, worker.experiment.training.log_every);
        Self { worker, plots, taken: RefCell::default() }
    }

    pub fn at(&self, moment: &Moment) -> MediaView<'_> {
        use EventKind::*;
        let phase = moment.phase.unwrap_or(Phase::Train);
        let is_of_a_step =
            matches!(moment.event, None | Some(BatchStart | BatchEnd | GradientsReady | StepEnd));
        MediaView {
            recorder: self,
            place: (phase, moment.epoch, moment.step),
            is_paced: phase == Phase::Train && is_of_a_step,
            is_trial: moment.event.is_none() && moment.batch == 0,
        }
    }
}

pub struct MediaView<'a> {
    recorder: &'a Recorder,
    place: Place,
    /// Whether `every` applies.
    is_paced: bool,
    /// The trial makes everything and keeps nothing, so that a fault shows before training starts.
    is_trial: bool,
}

impl MediaView<'_> {
    fn wants(&self, name: &str) -> bool {
        let Recorder { worker, plots, taken } = self.recorder;
        let is_due = || !self.is_paced || plots.is_due(name, self.place.2);
        worker.rank == 0
            && (self.is_trial || is_due() && taken.borrow().get(name) != Some(&self.place))
    }
}

impl HostCallbacks for MediaView<'_> {
    fn get(&mut self, topic: u32, name: &str, _index: u64) -> Option<Value<'_>> {
        (topic == topic::PLOTTED && self.wants(name)).then(Value::default)
    }

    fn put(&mut self, topic: u32, name: &str, value: Value) -> Result<(), String> {
        if !matches!(topic, topic::HISTOGRAM | topic::IMAGE | topic::TEXT) || !self.wants(name) {
            return Ok(());
        }
        let Recorder { worker, plots, taken } = self.recorder;
        let made = match topic {
            _ if name.is_empty() => Err("it has no name".into()),
            topic::HISTOGRAM => media::histogram(&value, plots.of(name).bins()),
            topic::IMAGE => media::image(&value).map(Some),
            _ => Ok(Some(media::text(value.text))),
        };
        let made = made.map_err(|error| format!("`{name}` can't be recorded: {error}"))?;
        let Some(media) = made.filter(|_| !self.is_trial) else { return Ok(()) };
        taken.borrow_mut().insert(name.to_owned(), self.place);
        let (phase, epoch, step) = self.place;
        worker.send(&FromChild::Notice(Arc::new(Notice {
            phase: Some(phase),
            count: step,
            media: Some(MediaRecord::new(phase, epoch, step, name, media)),
            ..Notice::bare(EventKind::MediaRecorded, epoch, step)
        })));
        Ok(())
    }
}
