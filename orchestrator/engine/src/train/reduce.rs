//! From each rank's gradients and numbers to the stage's own, which are the same on all.

use std::collections::BTreeSet;

use orchestrator_store::sums::{MetricSums, add_means};
use orchestrator_vocabulary::listing;

use super::Trainer;
use super::draft::{Local, Step, StepMetadata};
use crate::optimize::{Checker, Update, Verdict, norm_order};
use crate::parts::{Moment, Replies, Result};
use crate::state::State;

impl<'a> Trainer<'a> {
    /// The step's one wait for its GPUs. All that it needs to know of them is on its way before.
    pub(super) fn read(
        &mut self,
        stage: usize,
        local: &mut Local,
        step: &mut Step,
    ) -> Result<StepMetadata> {
        let (State { weights, frozen, .. }, gpus) = (&self.state, &self.measurer.gpus);
        let (trainable, p) =
            (&self.optimizers.stages[stage].trainable, norm_order(&self.experiment.training));
        let buffers_are_finite = (self.sync.rank() == 0).then(|| weights.check_buffers());
        let large = (self.sync.world_size() > 1).then(|| weights.compare_large_buffers(gpus));
        if !self.optimizers.can_fail_midway() {
            step.frozen_probe = frozen.probe(gpus);
        }
        if self.sync.needs_reduction() {
            self.sync.send(&local.terms, trainable, &weights.small_buffers(), p)?;
        } else if gpus.first().is_some() {
            local.terms[0].start_norms(p)?;
        }
        gpus.wait()?;

        let changed = large.transpose()?.into_iter().flatten();
        Ok(StepMetadata {
            shards: local.read((stage, step), gpus, self.reporter)?,
            due: self.clock.due(),
            buffers_are_suspect: !buffers_are_finite.map_or(Ok(true), |check| check?())?,
            changed_buffers: changed.filter(|it| it.1.is_nonzero()).map(|it| it.0).collect(),
            gpu_memory: step.is_reported().then(|| gpus.peak_bytes()).flatten(),
        })
    }

    /// The step's one collective, and the check that follows it. `None` unless all is finite.
    pub(super) fn reduce(
        &mut self,
        stage: usize,
        (Local { terms: mut own, .. }, sent): (Local, StepMetadata),
        step: &mut Step<'a>,
    ) -> Result<Option<Update<'a>>> {
        let (plan, gpus) = (&self.optimizers.stages[stage], &self.measurer.gpus);
        let buffers = self.state.weights.small_buffers();
        let (mut sum, ranks) = self.sync.reduce(&mut own, &plan.trainable, &buffers, sent)?;
        // Norms that were taken after the scaling would round differently.
        if gpus.first().is_some() && sum.start_norms(norm_order(&self.experiment.training))? {
            gpus.wait()?;
        }
        let shards =
            || (0..).zip(&ranks).flat_map(|(at, it)| it.shards.iter().map(move |it| (at, it)));
        shards().for_each(|(_, shard)| sum.weigh(&shard.weights));
        let gradients = sum.normalised(step.prescale, &plan.trainable.parameters)?;
        self.settle_buffers(&ranks)?;
        ranks[0].due.apply(&mut self.state.progress);
        step.outcome.gpu_memory = ranks.iter().filter_map(|rank| rank.gpu_memory).max();

        let (each, named) =
            (shards().map(|(at, it)| (at, &it.sums)), (&*plan.trainable.names, &gradients));
        if let Some(findings) = &mut self.findings {
            findings.note(plan.name(), named, shards().map(|(_, shard)| shard))?;
        }
        let verdict = self.checker().judge(each, named, &own, self.sync)?;
        let (mut sums, mut replies, mut blocks) = (MetricSums::default(), Vec::new(), Vec::new());
        for shard in ranks.into_iter().flat_map(|rank| rank.shards) {
            sums.absorb(shard.sums)?;
            replies.push(shard.replies);
            blocks.extend(shard.blocks);
        }
        add_means(
            &mut sums.scalars,
            &self.plugins.apply(&mut self.state, Replies::merge(replies))?,
        );
        if verdict != Verdict::BadLoss {
            step.outcome.sums.absorb(sums)?;
            step.outcome.blocks.extend(blocks);
        }
        step.outcome.overflowed |= verdict == Verdict::Overflow;
        let moment = Moment { stage: plan.name(), ..step.moment };
        let update = (verdict == Verdict::Sound).then_some(Update { stage, gradients, moment });
        update.iter().for_each(|update| self.warn_if_out_of_reach(update, &step.outcome.sums));
        Ok(update)
    }

    /// The small ones have come with the sum.
    fn settle_buffers(&self, ranks: &[StepMetadata]) -> Result<()> {
        let weights = &self.state.weights;
        let changed = BTreeSet::from_iter(ranks.iter().flat_map(|rank| &rank.changed_buffers));
        if !changed.is_empty() {
            self.sync
                .broadcast(&Vec::from_iter(changed.iter().map(|at| &weights.buffers[**at].1)))?;
        }
        if ranks[0].buffers_are_suspect { weights.restore_non_finite_buffers() } else { Ok(()) }
    }

    pub(super) fn checker(&self) -> Checker<'_> {
        let (training, progress) = (&self.experiment.training, &self.state.progress);
        Checker { training, progress, reporter: self.reporter }
    }

    /// Not an error, since a model may use some of its parameters only now and then.
    fn warn_if_out_of_reach(&mut self, update: &Update, sums: &MetricSums) {
        let plan = &mut self.optimizers.stages[update.stage];
        if plan.has_trained || sums.losses.values().all(|loss| loss.value().is_none()) {
            return;
        }
        plan.has_trained = true;
        if update.gradients.tensors.iter().all(Option::is_none) {
            self.reporter.warn_for_all(format!(
                "in step {}, no loss depends on any of {}; check `match`, and what the model \
                 detaches",
                update.moment.step,
                listing(&plan.trainable.names)
            ));
        }
    }
}
