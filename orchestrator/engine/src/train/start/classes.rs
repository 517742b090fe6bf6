//! Comparing the model's outputs with the data's classes, before any training.

use std::collections::BTreeSet;

use orchestrator_config::options::parts::Binding;
use orchestrator_protocol::status::Activity;
use orchestrator_vocabulary::metric::MetricKind::{F1, Precision, Recall};
use orchestrator_vocabulary::{Phase, TARGET, Task, listing};

use crate::measure::{Measurer, is_in_phase, is_in_stage};
use crate::parts::{Data, Field, Forward, Reporter, Result, Stop};

/// Refuses a model that lacks an output for some sample's class, and warns of other misfits.
pub fn check(
    passes: &[(String, Forward)],
    measurer: &Measurer,
    data: &Data,
    reporter: &dyn Reporter,
) -> Result<()> {
    let (classes, mut warnings) = (&data.description.classes, BTreeSet::new());
    for (split, forward) in passes {
        for (binding, ignored) in class_readers(measurer, forward) {
            let Some(width) = width(measurer, binding, forward) else { continue };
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
            let highest = || data.splits.get(split)?.highest_class(ignored);
            let needs_more = || {
                reporter.status().during(Activity::Loading, highest) >= Some(width.max(2) as i64)
            };
            let effect = match width < classes.len() {
                true if needs_more() => {
                    let message = format!(
                        "{misfit}; give it one for each class, or name a label that is no class \
                         as the `ignore_index` of each loss and metric"
                    );
                    return Err(Stop::invalid("model", message));
                }
                true => "The last classes can't be predicted",
                false => "They are taken for its first outputs, in this order",
            };
            warnings.insert(format!(
                "{misfit}. {effect}; a new run can list the classes in the outputs' order, as \
                 `data.classes`"
            ));
        }
        // scikit-learn scores the positive class there, and people expect that.
        for (name, metric) in &measurer.metrics {
            if let Precision(options) | Recall(options) | F1(options) = &metric.kind
                && options.task.is_none()
                && options.average.is_none()
                && width(measurer, &metric.binding, forward) == Some(2)
            {
                warnings.insert(format!(
                    "metrics.{name} is the macro average over both classes; set `task = \
                     \"binary\"` for the second class alone, or `average = \"macro\"` to keep it"
                ));
            }
        }
    }
    warnings.into_iter().for_each(|text| reporter.warn_for_all(text));
    Ok(())
}

/// The bindings of the losses and metrics that take the output for one score a class, each with its
/// `ignore_index`.
fn class_readers<'a>(measurer: &'a Measurer, forward: &Forward) -> Vec<(&'a Binding, Option<i64>)> {
    let (phase, stage) = (forward.phase(), forward.moment.stage);
    let losses = measurer.losses.values().filter_map(|loss| {
        let kind =
            loss.kind.as_ref().filter(|_| phase != Phase::Train || is_in_stage(loss, stage))?;
        let reads_classes =
            !kind.compares_embeddings() && kind.implied_task() == Some(Task::Classification);
        reads_classes.then(|| (&loss.binding, kind.ignore_index()))
    });
    let metrics = measurer.metrics.values();
    let metrics =
        metrics.filter(|metric| is_in_phase(metric, phase) && !metric.kind.is_regression());
    losses.chain(metrics.map(|metric| (&metric.binding, metric.kind.ignore_index()))).collect()
}

/// `None` unless the target is one class number for each row of the output; any other misfit is for
/// the loss or metric to name.
pub(super) fn width(measurer: &Measurer, binding: &Binding, forward: &Forward) -> Option<usize> {
    let output = measurer.bound_output(binding, &forward.outputs.fields);
    let output = output.filter(|_| binding.target == TARGET)?;
    let width = match output.size()[..] {
        [_] => 1,
        ref shape => shape[binding.class_dim.rem_euclid(shape.len() as i64) as usize] as usize,
    };
    let target = forward.batch.fields.get(TARGET).and_then(Field::tensor);
    target.is_none_or(|target| target.numel() * width == output.numel()).then_some(width)
}
