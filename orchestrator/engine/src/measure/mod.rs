//! From a model's outputs to sums and weights, and from those to metrics. Train, valid and test all
//! come through here.

mod coupled;
mod losses;
mod pending;
mod rows;
mod scores;

use std::collections::{BTreeMap, BTreeSet};

use orchestrator_config::experiment::Experiment;
use orchestrator_config::options::parts::{Binding, LossOptions, MetricOptions};
use orchestrator_store::rows::{Block, PREDICTION};
use orchestrator_toolbox::{NO_CLASS, metric};
use orchestrator_vocabulary::{DataDescription, LOSS, OUTPUT, Phase, TARGET, Task};
use tch::{Kind, Tensor};

use self::losses::Losses;
pub use self::pending::{Measured, Pending};
use crate::parts::{Batch, Data, Field, Fields, Forward, Gpus, Loss, Result, Stop};

/// Starts the name of a field in which a metric keeps its rows.
pub const METRIC_ROWS: &str = "metric/";

/// The metric that counts the samples which couldn't be read.
const BAD_SAMPLES: &str = "bad_samples";

pub struct Measurer {
    pub metrics: BTreeMap<String, MetricOptions>,
    /// The experiment's or, where neither it nor the model has any, the usual one for the task.
    pub losses: BTreeMap<String, LossOptions>,
    /// Those among them that are in Python.
    pub user_losses: BTreeMap<String, Box<dyn Loss>>,
    /// The fields that plugins want of every sample.
    pub gather: BTreeMap<Phase, BTreeSet<String>>,
    /// Whether every output is wanted too, the main one as `output`.
    keeps_outputs: bool,
    /// The columns of text that go with them.
    texts: BTreeSet<String>,
    /// Where a model has one output in one mode and more in the other, that one is the main output.
    pub sole_output: Option<String>,
    pub gpus: Gpus,
    /// Labels that one `ignore_index` names, and that all losses and metrics pass over.
    ignored_labels: BTreeSet<i64>,
    /// The targets come from files, whose labels are all known, and none of them is ignored.
    counts_every_label: bool,
    seed: u64,
    data: DataDescription,
    /// The mean and deviation that turn normalised targets back into the user's units.
    target_scale: Option<(Tensor, Tensor)>,
}

/// What is known of one batch's samples, through all the stages of a step.
#[derive(Default)]
pub struct Rows {
    pub block: Block,
    /// A metric counts a sample once, in the first stage that gives its output.
    counted: BTreeSet<String>,
}

impl Rows {
    pub fn at(position: u64) -> Self {
        Self { block: Block { position, ..Block::default() }, counted: BTreeSet::new() }
    }

    /// `None` if nothing is wanted of them.
    pub fn into_block(self) -> Option<Block> {
        Some(self.block).filter(|block| !block.fields.is_empty() || !block.ids.is_empty())
    }
}

impl Measurer {
    pub fn new(experiment: &Experiment, data: &Data, gpus: Gpus) -> Self {
        let target_scale = data
            .fitted
            .as_ref()
            .and_then(|fitted| fitted.target_scale())
            .map(|(mean, deviation)| (Tensor::from_slice(mean), Tensor::from_slice(deviation)));
        let mut measurer = Self {
            metrics: experiment.metrics.clone(),
            losses: experiment.losses.clone(),
            user_losses: BTreeMap::new(),
            gather: BTreeMap::new(),
            keeps_outputs: false,
            texts: data.texts.clone(),
            sole_output: None,
            gpus,
            ignored_labels: data.ignored_labels.clone(),
            counts_every_label: false,
            seed: experiment.seed,
            data: data.description.clone(),
            target_scale,
        };
        measurer.renumber_ignored(&data.ignored_classes);
        let mut ignored =
            measurer.losses.values().filter_map(|it| it.kind.as_ref()?.ignore_index());
        measurer.counts_every_label = data.knows_targets
            && data.description.task == Some(Task::Classification)
            && data.ignored_labels.is_empty()
            && ignored.all(|index| index < 0);
        measurer
    }

    /// Turns each `ignore_index` that names a label into that label's class number.
    fn renumber_ignored(&mut self, classes: &BTreeMap<i64, i64>) {
        let losses = self.losses.values_mut().filter(|loss| loss.binding.target == TARGET);
        let losses = losses.filter_map(|loss| loss.kind.as_mut()?.ignore_index_mut());
        let metrics = self.metrics.values_mut().filter(|metric| metric.binding.target == TARGET);
        for index in losses.chain(metrics.filter_map(|metric| metric.kind.ignore_index_mut())) {
            *index = classes.get(index).copied().unwrap_or(*index);
        }
    }

    /// Asks for all that `predict` writes.
    pub fn keep_outputs(&mut self) {
        let wanted = BTreeSet::from([LOSS, PREDICTION].map(Into::into));
        self.gather = Phase::ALL.iter().map(|phase| (*phase, wanted.clone())).collect();
        self.keeps_outputs = true;
    }

    /// Starts on the losses' sums and the metrics. Only fields that plugins gather are waited for.
    pub fn start(&self, forward: &Forward, losses: Losses, rows: &mut Rows) -> Result<Pending> {
        let (Forward { batch, outputs, .. }, phase) = (forward, forward.phase());
        let wanted = self.gather.get(&phase).filter(|_| !batch.ids.is_empty());
        let sample_losses =
            wanted.filter(|it| it.contains(LOSS)).and_then(|_| self.per_sample(&losses));
        let mut pending = self.download_losses(losses, forward);
        self.apply_metrics(phase, batch, &outputs.fields, rows, &mut pending)?;
        if let Some(skipped) =
            batch.skipped.as_ref().filter(|_| rows.counted.insert(BAD_SAMPLES.into()))
        {
            pending.measured.sums.add_sums(BAD_SAMPLES, [skipped.len() as f64].into_iter())?;
        }
        if let Some(wanted) = wanted {
            self.fill_block(wanted, forward, sample_losses, &mut rows.block)?;
        }
        Ok(pending)
    }

    pub fn measure(&self, forward: &Forward, losses: Losses, rows: &mut Rows) -> Result<Measured> {
        self.start(forward, losses, rows)?.finish(&self.gpus, rows)
    }

    fn apply_metrics(
        &self,
        phase: Phase,
        batch: &Batch,
        outputs: &Fields,
        rows: &mut Rows,
        pending: &mut Pending,
    ) -> Result<()> {
        let _no_grad = tch::no_grad_guard();
        for (name, options) in &self.metrics {
            let Some((output, target)) = self
                .bound(&options.binding, outputs, batch)
                .filter(|_| is_in_phase(options, phase))
            else {
                continue;
            };
            let target = &self.without_ignored(&options.binding, target);
            if !rows.counted.insert(name.clone()) {
                continue;
            }
            let is_scaled = options.kind.is_regression() && options.binding.target == TARGET;
            let unscaled =
                is_scaled.then(|| [output, target].map(|each| self.in_users_units(each)));
            let [output, target] = unscaled.as_ref().map_or([output, target], <[_; 2]>::each_ref);
            let (class_dim, awaited) = (options.binding.class_dim, &self.gpus.devices);
            let tally = metric::start(&options.kind, output, target, class_dim, awaited)
                .map_err(|error| Stop::invalid(format!("metrics.{name}"), error.to_string()))?;
            pending.tallies.push((name.clone(), tally));
        }
        Ok(())
    }

    /// A tensor that isn't shaped like the targets is left for whatever reads it to refuse.
    fn in_users_units(&self, values: &Tensor) -> Tensor {
        let unscale = |(mean, deviation): &(Tensor, Tensor)| {
            let fits = values.size().last() == Some(&(mean.numel() as i64)) || mean.numel() == 1;
            let beside = |it: &Tensor| it.to_device_(values.device(), it.kind(), true, false);
            fits.then(|| values.detach().to_kind(Kind::Double) * beside(deviation) + beside(mean))
        };
        self.target_scale.as_ref().and_then(unscale).unwrap_or_else(|| values.shallow_clone())
    }
    /// The one called `output`, or else the only tensor.
    pub fn main_output<'a>(&self, outputs: &'a Fields) -> Option<&'a Field> {
        let only = || only_tensor(outputs).map(|(_, field)| field);
        outputs.get(OUTPUT).or_else(only).or_else(|| outputs.get(self.sole_output.as_ref()?))
    }

    pub fn bound_output<'a>(&self, binding: &Binding, outputs: &'a Fields) -> Option<&'a Tensor> {
        binding
            .output
            .as_ref()
            .map_or_else(|| self.main_output(outputs), |name| outputs.get(name))?
            .tensor()
    }

    /// `None` where this stage or phase doesn't give what the binding reads.
    fn bound<'a>(
        &self,
        binding: &Binding,
        outputs: &'a Fields,
        batch: &'a Batch,
    ) -> Option<(&'a Tensor, &'a Tensor)> {
        let output = self.bound_output(binding, outputs)?;
        let tensor = |fields: &'a Fields| fields.get(&binding.target)?.tensor();
        // An output may be named after the field that it predicts.
        let given = tensor(outputs).filter(|given| !std::ptr::eq(*given, output));
        Some((
            output,
            given.or_else(|| tensor(&batch.labels_on_host)).or_else(|| tensor(&batch.fields))?,
        ))
    }

    fn without_ignored(&self, binding: &Binding, target: &Tensor) -> Tensor {
        let labels = self.ignored_labels.iter();
        let labels = labels.filter(|_| binding.target == TARGET && target.kind() == Kind::Int64);
        labels.fold(target.shallow_clone(), |target, label| {
            target.masked_fill(&target.eq(*label), NO_CLASS)
        })
    }
}

pub fn is_in_stage(loss: &LossOptions, stage: Option<&str>) -> bool {
    loss.stage.is_none() || loss.stage.as_deref() == stage
}

pub fn is_in_phase(metric: &MetricOptions, phase: Phase) -> bool {
    metric.phases.as_ref().is_none_or(|phases| phases.contains(&phase))
}

pub fn only_tensor(outputs: &Fields) -> Option<(&String, &Field)> {
    let mut tensors = outputs.iter().filter(|(_, field)| field.tensor().is_some());
    tensors.next().filter(|_| tensors.next().is_none())
}
