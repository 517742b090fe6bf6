//! What comes next, as a function of the position alone.

use orchestrator_config::options::training::Training;
use orchestrator_config::options::units::Period;
use orchestrator_config::schedule::{ENDLESS, RunLength};
use orchestrator_store::progress::{Position, Progress, Task};
use orchestrator_store::result::StopReason;
use orchestrator_vocabulary::{Invalid, Phase};

#[derive(Clone, Copy, Debug)]
pub struct LoopPlan {
    pub length: RunLength,
    /// The samples that an epoch trains on.
    pub epoch_samples: u64,
    /// `None` without a valid split.
    validate_every: Option<Period>,
}

impl LoopPlan {
    pub fn new(training: &Training, train_samples: u64, has_valid: bool) -> Result<Self, Invalid> {
        // Whole steps, not batches: trading `batch_size` for `accumulate` then changes nothing.
        let dropped =
            if training.drop_last { train_samples % training.samples_per_step() } else { 0 };
        let message = format!(
            "leaves nothing: a step takes {} samples, and train has {train_samples}",
            training.samples_per_step()
        );
        Invalid::unless(
            train_samples == 0 || dropped < train_samples,
            "training.drop_last",
            message,
        )?;
        let epoch_samples = cut_short(train_samples - dropped, training.batch_size, training);
        let steps_per_epoch = epoch_samples.div_ceil(training.samples_per_step());
        let by_epochs = training
            .epochs
            .map_or(ENDLESS, |epochs| epochs.saturating_mul(steps_per_epoch).min(ENDLESS));
        let total_steps = training.max_steps.map_or(by_epochs, |most| most.min(by_epochs));
        let length = RunLength {
            steps_per_epoch,
            total_steps,
            limited_by_max_steps: training.max_steps.is_some(),
        };
        Ok(Self {
            length,
            epoch_samples,
            validate_every: has_valid.then_some(training.validate_every),
        })
    }

    pub fn is_over(&self, progress: &Progress) -> bool {
        progress.stop.is_some() || progress.position.step >= self.length.total_steps
    }

    pub fn stop_reason(&self, progress: &Progress, training: &Training) -> StopReason {
        let by_epochs = training.epochs.is_some_and(|epochs| {
            progress.position.step >= epochs.saturating_mul(self.length.steps_per_epoch)
        });
        let by_length = if by_epochs { StopReason::Epochs } else { StopReason::MaxSteps };
        // The clock running out in the last step leaves nothing to resume.
        let is_whole = progress.position.step >= self.length.total_steps;
        progress.stop.filter(|stop| *stop != StopReason::MaxTime || !is_whole).unwrap_or(by_length)
    }

    pub fn epoch_is_used_up(&self, position: &Position) -> bool {
        position.samples >= self.epoch_samples
    }

    /// Whether the run scores `phase` here however long it goes on.
    fn is_scheduled(&self, phase: Phase, position: &Position) -> bool {
        match (phase, self.validate_every) {
            (Phase::Valid, Some(Period::Steps(steps))) => {
                position.step > 0 && position.step.is_multiple_of(steps)
            }
            (Phase::Valid, Some(Period::Epochs(epochs))) => {
                self.epoch_is_used_up(position) && position.epoch.is_multiple_of(epochs)
            }
            _ => self.epoch_is_used_up(position),
        }
    }

    /// Whether `phase` is being scored only because `max_time` ran out. Such a score must steer
    /// nothing.
    pub fn is_interim(&self, phase: Phase, progress: &Progress) -> bool {
        let is_final = progress.stop.is_some_and(|stop| stop != StopReason::MaxTime)
            || progress.position.step >= self.length.total_steps;
        !is_final && !self.is_scheduled(phase, &progress.position)
    }

    /// The last step is always validated.
    pub fn validation_is_due(&self, progress: &Progress) -> bool {
        let position = &progress.position;
        self.validate_every.is_some()
            && position.validated != Some(position.step)
            && (self.is_over(progress) || self.is_scheduled(Phase::Valid, position))
    }

    /// For when no task is pending. `None` once only the last save is left.
    pub fn next_task(&self, progress: &Progress) -> Option<Task> {
        let (position, is_over) = (&progress.position, self.is_over(progress));
        if position.training && (is_over || self.epoch_is_used_up(position)) {
            Some(Task::CloseTraining)
        } else if self.validation_is_due(progress) {
            Some(Task::Validate)
        } else if is_over {
            None
        } else if progress.save_due {
            Some(Task::Save)
        } else {
            Some(if position.training { Task::Step } else { Task::OpenEpoch })
        }
    }
}

/// The samples of a phase that `max_batches` leaves.
pub fn cut_short(samples: u64, batch_size: u64, training: &Training) -> u64 {
    training.max_batches.map_or(samples, |batches| samples.min(batches * batch_size))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(change: impl FnOnce(&mut Training)) -> LoopPlan {
        let mut training = Training { epochs: Some(2), batch_size: 2, ..Training::default() };
        change(&mut training);
        LoopPlan::new(&training, 9, true).unwrap()
    }

    #[test]
    fn lengths_count_a_short_last_group_unless_it_is_dropped() {
        let steps = |plan: LoopPlan| (plan.length.steps_per_epoch, plan.length.total_steps);
        assert_eq!(steps(plan(|_| {})), (5, 10));
        assert_eq!(steps(plan(|training| training.accumulate = 2)), (3, 6));
        assert_eq!(steps(plan(|training| training.drop_last = true)), (4, 8));
        assert_eq!(steps(plan(|training| training.max_steps = Some(7))), (5, 7));
        assert_eq!(steps(plan(|training| training.max_batches = Some(2))), (2, 4));
    }

    #[test]
    fn a_stop_in_mid_epoch_closes_it_and_validates_once() {
        let position = Position { step: 3, epoch: 1, samples: 6, training: true, validated: None };
        let mut progress =
            Progress { position, stop: Some(StopReason::Handler), ..Progress::default() };
        let plan = plan(|_| {});
        assert_eq!(plan.next_task(&progress), Some(Task::CloseTraining));
        progress.position.training = false;
        assert_eq!(plan.next_task(&progress), Some(Task::Validate));
        progress.position.validated = Some(3);
        assert_eq!(plan.next_task(&progress), None);
    }
}
