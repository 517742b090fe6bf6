//! Which histograms, images and texts are wanted when. Rank 0 sends those straight to the
//! supervisor: they are no part of the run's state, so no other rank need know.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use orchestrator_config::experiment::Experiment;
use orchestrator_loader::Moment;
use orchestrator_protocol::message::{FromChild, Notice};
use orchestrator_vocabulary::media::{Media, MediaRecord};
use orchestrator_vocabulary::plot::Plots;
use orchestrator_vocabulary::{EventKind, Phase};
use tch::Tensor;

use super::media;
use super::reporter::Reporter;

/// A phase, an epoch and a step.
type Place = (Phase, u64, u64);

pub struct Recorder<'a> {
    reporter: &'a dyn Reporter,
    plots: Plots,
    /// Where each name was last taken.
    taken: RefCell<BTreeMap<String, Place>>,
}

impl<'a> Recorder<'a> {
    pub fn new(experiment: &Experiment, reporter: &'a dyn Reporter) -> Self {
        let plots = Plots::new(&experiment.plots, experiment.training.log_every);
        Self { reporter, plots, taken: RefCell::default() }
    }

    pub fn at(&self, moment: &Moment) -> MediaSink<'_> {
        use EventKind::*;
        let phase = moment.phase.unwrap_or(Phase::Train);
        let is_of_a_step =
            matches!(moment.event, None | Some(BatchStart | BatchEnd | GradientsReady | StepEnd));
        MediaSink {
            recorder: self,
            place: (phase, moment.epoch, moment.step),
            is_paced: phase == Phase::Train && is_of_a_step,
            is_dry_run: moment.event.is_none() && moment.batch == 0,
        }
    }
}

pub struct MediaSink<'a> {
    recorder: &'a Recorder<'a>,
    place: Place,
    /// Whether `every` applies.
    is_paced: bool,
    /// It makes everything and keeps nothing, so that a fault shows before training starts.
    is_dry_run: bool,
}

impl MediaSink<'_> {
    pub fn wants(&self, name: &str) -> bool {
        let Recorder { reporter, plots, taken } = self.recorder;
        let is_due = || !self.is_paced || plots.is_due(name, self.place.2);
        reporter.rank() == 0
            && (self.is_dry_run || is_due() && taken.borrow().get(name) != Some(&self.place))
    }

    pub fn histogram(&self, name: &str, values: &Tensor) -> Result<(), String> {
        self.record(name, || media::histogram(values, self.recorder.plots.of(name).bins()))
    }

    /// Channels come before height and width.
    pub fn image(&self, name: &str, images: &Tensor) -> Result<(), String> {
        self.record(name, || media::image(images).map(Some))
    }

    pub fn text(&self, name: &str, text: &str) -> Result<(), String> {
        self.record(name, || Ok(Some(media::text(text))))
    }

    fn record(
        &self,
        name: &str,
        make: impl FnOnce() -> media::Result<Option<Media>>,
    ) -> Result<(), String> {
        if !self.wants(name) {
            return Ok(());
        }
        let made = if name.is_empty() { Err("it has no name".into()) } else { make() };
        let made = made.map_err(|error| format!("`{name}` can't be recorded: {error}"))?;
        let Some(media) = made.filter(|_| !self.is_dry_run) else { return Ok(()) };
        self.recorder.taken.borrow_mut().insert(name.to_owned(), self.place);
        let (phase, epoch, step) = self.place;
        self.recorder.reporter.send(FromChild::Notice(Arc::new(Notice {
            phase: Some(phase),
            count: step,
            media: Some(MediaRecord::new(phase, epoch, step, name, media)),
            ..Notice::bare(EventKind::MediaRecorded, epoch, step)
        })));
        Ok(())
    }
}
