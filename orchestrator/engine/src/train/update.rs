//! From a stage's reduced gradients to its update: check finiteness, announce, clip, update.

use orchestrator_config::options::training::{Clip, GradNorms, OnNonFinite, Precision};
use orchestrator_loader::Moment;
use orchestrator_protocol::message::Cause;
use orchestrator_store::sums::{MetricSums, add_means};
use orchestrator_torch_ext::foreach;
use orchestrator_vocabulary::{EventKind, FailureKind, listing};
use tch::Tensor;

use super::Engine;
use super::step::Step;
use crate::plugins::{Replies, Scene};
use crate::reduce::Gradients;
use crate::stop::Result;

/// Below this, an overflow is no longer the loss scale's doing.
const LEAST_LOSS_SCALE: f64 = 1.0 / 16384.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Sound,
    /// The update is skipped, and the batch counts for nothing.
    BadLoss,
    /// The update is skipped.
    BadGradient,
}

/// A stage's reduced gradients, by parameter.
pub(super) struct Update {
    pub stage: usize,
    pub gradients: Vec<Option<Tensor>>,
    pub moment: Moment<'static>,
}

impl Engine {
    /// Every rank judges the same values, and so comes to the same end.
    pub(super) fn judge<'a>(
        &self,
        ranks: impl Iterator<Item = &'a MetricSums>,
        (own, gradients): (Gradients, &[Option<Tensor>]),
        stage: usize,
        step: &mut Step,
    ) -> Result<Verdict> {
        let training = &self.experiment.training;
        let mut losses = (0..)
            .zip(ranks)
            .flat_map(|(rank, tallies)| tallies.losses.iter().map(move |loss| (rank, loss)));
        let bad_loss = losses.find(|(_, (_, loss))| !loss.is_finite());
        if bad_loss.is_none()
            && foreach::all_finite(&gradients.iter().flatten().collect::<Vec<_>>())?
        {
            return Ok(Verdict::Sound);
        }
        if bad_loss.is_none()
            && training.precision == Precision::Fp16
            && self.progress.loss_scale.scale > LEAST_LOSS_SCALE
        {
            step.overflowed = true;
            return Ok(Verdict::BadGradient);
        }
        if let Some((rank, (name, loss))) = bad_loss {
            let message = format!("the loss `{name}` is {}", loss.sum.0 / loss.weight.0);
            return self.fail_or_skip(rank, message, step).map(|()| Verdict::BadLoss);
        }
        // The sum doesn't show whose gradient it was. If it is nobody's, the sum itself overflowed.
        let are_finite = self.group.exchange(own.are_finite()?)?;
        let rank = are_finite.iter().position(|is_finite| !is_finite).unwrap_or(0);
        let names = listing(&self.non_finite(stage, gradients)?);
        self.fail_or_skip(rank, format!("the gradient is not finite for {names}"), step)?;
        Ok(Verdict::BadGradient)
    }

    /// The names of the parameters with such a gradient.
    fn non_finite(&self, stage: usize, gradients: &[Option<Tensor>]) -> Result<Vec<String>> {
        let mut names = Vec::new();
        if !foreach::all_finite(&Vec::from_iter(gradients.iter().flatten()))? {
            for (name, gradient) in self.optimizers.stages[stage].names.iter().zip(gradients) {
                if !foreach::all_finite(&Vec::from_iter(gradient))? {
                    names.push(name.clone());
                }
            }
        }
        Ok(names)
    }

    fn fail_or_skip(&self, rank: usize, message: String, step: &Step) -> Result<()> {
        if self.experiment.training.on_non_finite == OnNonFinite::Fail {
            return Err(Cause {
                rank: Some(rank as u32),
                ..Cause::new(FailureKind::NonFinite, message)
            }
            .into());
        }
        if self.worker.rank == 0
            && self.progress.schedules.values().all(|steering| steering.skipped == 0)
        {
            self.worker.warn(format!(
                "step {} is skipped, since {message}; the metric `skipped` tells how many more are",
                step.number
            ));
        }
        Ok(())
    }

    /// Shows the gradients to plugins, and clips them. `None` if the update is then to be skipped.
    pub(super) fn prepare(&mut self, update: Update, step: &mut Step) -> Result<Option<Update>> {
        let Update { stage, ref gradients, moment } = update;
        self.warn_if_out_of_reach(stage, gradients, step);
        let ready = Moment { event: Some(EventKind::GradientsReady), ..moment };
        if self.subscribers.all().any(|subscriber| subscriber.wants(&ready)) {
            let names = self.optimizers.stages[stage].names.iter().cloned();
            let mut named: Vec<_> = names
                .zip(gradients)
                .filter_map(|(name, gradient)| Some((name, gradient.as_ref()?.shallow_clone())))
                .collect();
            named.sort_by(|a, b| a.0.cmp(&b.0));
            let mut replies = Replies::default();
            self.deliver_locally(
                &ready,
                Scene { gradients: &named, ..Scene::default() },
                || self.measurer.scores(&step.tallies),
                &mut replies,
            )?;
            let notes = self.group.exchange((replies, self.non_finite(stage, gradients)?))?;
            let (replies, spoilt): (Vec<_>, Vec<_>) = notes.into_iter().unzip();
            add_means(&mut step.tallies.scalars, &self.apply(Replies::merge(replies))?);
            if let Some(rank) = spoilt.iter().position(|names| !names.is_empty()) {
                let names = listing(&spoilt[rank]);
                let message =
                    format!("after `gradients_ready`, the gradient is not finite for {names}");
                return self.fail_or_skip(rank, message, step).map(|()| None);
            }
        }
        if step.is_reported {
            self.report_update(stage, gradients, step)?;
        }
        let present: Vec<_> = gradients.iter().flatten().collect();
        match self.experiment.training.clip {
            Some(Clip { norm: Some(most), p, .. }) => {
                let p = p.unwrap_or(2.0);
                // PyTorch's own guard against dividing by zero.
                let factor = most / (norm_of(&foreach::norms(&present, p)?, p) + 1e-6);
                if factor < 1.0 {
                    foreach::mul(&present, factor)?;
                }
            }
            Some(Clip { value: Some(most), .. }) => foreach::clamp(&present, -most, most)?,
            _ => {}
        }
        Ok(Some(update))
    }

    pub(super) fn update(&mut self, Update { stage, gradients, moment }: Update) -> Result<()> {
        if !self.optimizers.can_fail_midway() {
            self.worker.vault.begin_update();
        }
        self.optimizers.update(stage, &gradients, &self.progress, &moment)
    }

    /// Not an error, since a model may use some of its parameters only now and then.
    fn warn_if_out_of_reach(&mut self, stage: usize, gradients: &[Option<Tensor>], step: &Step) {
        let plan = &mut self.optimizers.stages[stage];
        if plan.has_trained || step.tallies.losses.values().all(|loss| loss.value().is_none()) {
            return;
        }
        plan.has_trained = true;
        if self.worker.rank == 0 && gradients.iter().all(Option::is_none) {
            self.worker.warn(format!(
                "in step {}, no loss depends on any of {}; check `match`, and what the model \
                 detaches",
                step.number,
                listing(&plan.names)
            ));
        }
    }

    /// The rates that this update uses, and the gradients' 2-norms before clipping.
    fn report_update(
        &self,
        stage: usize,
        gradients: &[Option<Tensor>],
        step: &mut Step,
    ) -> Result<()> {
        let (plan, rates) = (&self.optimizers.stages[stage], self.optimizers.rates(&self.progress));
        for name in plan.members.iter().map(|index| self.optimizers.members[*index].name) {
            step.extras.insert(
                if rates.len() == 1 { "lr".into() } else { format!("lr.{name}") },
                rates[name].into(),
            );
        }
        let wanted = self.experiment.training.log_grad_norm;
        if wanted == GradNorms::None {
            return Ok(());
        }
        let (names, present): (Vec<_>, Vec<_>) = plan
            .names
            .iter()
            .zip(gradients)
            .filter_map(|(name, gradient)| Some((name, gradient.as_ref()?)))
            .unzip();
        let norms = foreach::norms(&present, 2.0)?;
        let total = plan.name().map_or("grad_norm".into(), |stage| format!("grad_norm.{stage}"));
        if wanted == GradNorms::Parameters {
            step.extras.extend(
                names
                    .iter()
                    .zip(&norms)
                    .map(|(name, norm)| (format!("{total}.{name}"), (*norm).into())),
            );
        }
        step.extras.insert(total, norm_of(&norms, 2.0).into());
        Ok(())
    }
}

fn norm_of(norms: &[f64], p: f64) -> f64 {
    match p.is_finite() {
        true => norms.iter().map(|norm| norm.powf(p)).sum::<f64>().powf(p.recip()),
        false => norms.iter().copied().fold(0.0, f64::max),
    }
}
