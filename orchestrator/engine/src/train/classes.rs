//! Comparing the model's outputs with the data's classes, before any training.

use std::collections::BTreeSet;

use orchestrator_config::options::parts::Binding;
use orchestrator_vocabulary::metric::MetricKind;
use orchestrator_vocabulary::{Phase, TARGET, Task, listing};

use super::Engine;
use super::trial::Attempt;
use crate::data::Field;
use crate::stop::{Result, Stop};

impl Engine {
    /// Refuses a model that lacks an output for some sample's class, and warns of other misfits.
    pub(super) fn check_classes(&self, attempts: &[Attempt]) -> Result<()> {
        let (classes, mut warnings) = (&self.feed.description.classes, BTreeSet::new());
        for attempt in attempts {
            for (binding, ignored) in self.class_readers(attempt) {
                let Some(width) = self.width(binding, attempt) else { continue };
                let is_binary = width == 1 && classes.len() == 2;
                let last_is_ignored = width + 1 == classes.len() && ignored == Some(width as i64);
                if classes.is_empty() || width == classes.len() || is_binary || last_is_ignored {
                    continue;
                }
                let misfit = format!(
                    "the model has {width} output(s), and the data has {} classes: {}",
                    classes.len(),
                    listing(classes)
                );
                let highest = || self.feed.highest_class(&attempt.split, ignored);
                if width < classes.len()
                    && highest().is_some_and(|class| class as usize >= width.max(2))
                {
                    let message = format!(
                        "{misfit}; give it one for each class, or name a label that is no class as the \
                         `ignore_index` of each loss and metric"
                    );
                    return Err(Stop::invalid("model", message));
                }
                let effect = match width < classes.len() {
                    true => "The last classes can't be predicted",
                    false => "They are taken for its first outputs, in this order",
                };
                warnings.insert(format!(
                    "{misfit}. {effect}; a new run can list the classes in the outputs' order, as \
                     `data.classes`"
                ));
            }
            warnings.extend(self.macro_averages_of_two(attempt));
        }
        warnings
            .into_iter()
            .filter(|_| self.worker.rank == 0)
            .for_each(|text| self.worker.warn(text));
        Ok(())
    }

    /// The bindings of the losses and metrics that take the output for one score a class, each
    /// with its `ignore_index`.
    fn class_readers(&self, attempt: &Attempt) -> impl Iterator<Item = (&Binding, Option<i64>)> {
        let losses = self.measurer.losses.values().filter(|loss| {
            let in_stage = attempt.phase != Phase::Train
                || loss.stage.is_none()
                || loss.stage.as_deref() == attempt.stage;
            let kind = loss.kind.as_ref().filter(|kind| in_stage && !kind.compares_embeddings());
            kind.and_then(|kind| kind.implied_task()) == Some(Task::Classification)
        });
        let metrics = self.measurer.metrics.values().filter(|metric| {
            let in_phase =
                metric.phases.as_ref().is_none_or(|phases| phases.contains(&attempt.phase));
            in_phase && !metric.kind.is_regression()
        });
        let losses =
            losses.filter_map(|loss| Some((&loss.binding, loss.kind.as_ref()?.ignore_index())));
        losses.chain(metrics.map(|metric| (&metric.binding, metric.kind.ignore_index())))
    }

    /// `None` unless the target is one class number for each row of the output; any other misfit is
    /// for the loss or metric to name.
    fn width(&self, binding: &Binding, attempt: &Attempt) -> Option<usize> {
        let output = self.measurer.bound_output(binding, &attempt.outputs.fields);
        let output = output.filter(|_| binding.target == TARGET)?;
        let width = match output.size()[..] {
            [_] => 1,
            ref shape => shape[binding.class_dim.rem_euclid(shape.len() as i64) as usize] as usize,
        };
        let target = attempt.batch.fields.get(TARGET).and_then(Field::tensor);
        target.is_none_or(|target| target.numel() * width == output.numel()).then_some(width)
    }

    /// scikit-learn scores the positive class there, and people expect that.
    fn macro_averages_of_two(&self, attempt: &Attempt) -> impl Iterator<Item = String> {
        self.experiment.metrics.iter().filter_map(|(name, metric)| {
            let (MetricKind::Precision(options) | MetricKind::Recall(options) | MetricKind::F1(options)) = &metric.kind else {
                return None;
            };
            let is_unsaid = options.task.is_none() && options.average.is_none();
            (is_unsaid && self.width(&metric.binding, attempt) == Some(2)).then(|| {
                format!(
                    "metrics.{name} is the macro average over both classes; set `task = \"binary\"` \
                     for the second class alone, or `average = \"macro\"` to keep it"
                )
            })
        })
    }
}
