//! The order of an epoch's samples, and the weights by which handlers steer the next one's.

use orchestrator_data::order::share;
use orchestrator_data::sampling::{Draws, Sampling};
use orchestrator_store::rows::{Block, RowLog};
use orchestrator_vocabulary::{Phase, TARGET};
use tch::{Device, Kind, Tensor};

use super::Engine;
use crate::data::Draw;
use crate::plugins::Replies;
use crate::stop::{Result, Stop};

pub(super) const SAMPLING_FILE: &str = "sampling.safetensors";

#[derive(Default)]
pub(super) struct Sampler {
    /// Each training sample's class, where batches are balanced.
    classes: Vec<i64>,
    /// One for each training sample, where a plugin could set them; all zeros while none has.
    pub weights: Option<(String, Tensor)>,
    /// The order of the epoch with that number.
    order: Option<(u64, Sampling)>,
}

impl Sampler {
    /// The sample at `position` of the phase.
    pub fn index(&self, phase: Phase, position: u64) -> u64 {
        let order = self.order.as_ref().filter(|_| phase == Phase::Train);
        order.map_or(position, |(_, order)| order.get(position))
    }

    fn weights(&self) -> Result<Vec<f32>> {
        Ok(self.weights.as_ref().map_or(Ok(Vec::new()), |(_, weights)| weights.try_into())?)
    }
}

impl Engine {
    pub(super) fn start_sampler(&mut self, has_saved_weights: bool) -> Result<()> {
        if has_saved_weights || self.measurer.gather.contains_key(&Phase::Train) {
            let zeros =
                Tensor::f_zeros([self.feed.len("train") as i64], (Kind::Float, Device::Cpu));
            self.sampler.weights = Some(("weights".into(), zeros?));
        }
        if self.experiment.training.samples_per_class.is_some() {
            let own = share(0..self.feed.len("train"), self.worker.rank, self.worker.world_size);
            let draw = Draw { phase: Phase::Test, epoch: 0, seed: self.experiment.seed };
            let own: Result<Option<Vec<_>>> =
                own.map(|index| self.feed.class_of("train", index, draw)).collect();
            let all: Option<Vec<_>> = self.group.exchange(own?)?.into_iter().collect();
            let message = format!("needs a `{TARGET}` that is one class for each training sample");
            self.sampler.classes =
                all.ok_or(Stop::invalid("training.samples_per_class", message))?.concat();
        }
        Ok(())
    }

    pub(super) fn order_epoch(&mut self) -> Result<()> {
        let (epoch, sampler) = (self.progress.position.epoch, &mut self.sampler);
        if sampler.order.as_ref().is_some_and(|(ordered, _)| *ordered == epoch) {
            return Ok(());
        }
        let (training, seed) = (&self.experiment.training, self.experiment.seed);
        let (len, weights) = (self.feed.len("train"), sampler.weights()?);
        let order = match training.samples_per_class {
            None => Sampling::Drawn(Draws::new(len, &weights, seed, epoch, training.shuffle)),
            Some(each) => Sampling::balanced(
                &sampler.classes,
                &weights,
                training.batch_size,
                each,
                seed,
                epoch,
            ),
        };
        sampler.order = Some((epoch, order));
        Ok(())
    }

    /// The index in its split of each sample that plugins see among `rows`. A skipped step leaves a
    /// gap, so their number alone doesn't tell.
    pub(super) fn indices_of(&self, phase: Phase, rows: &RowLog) -> Result<Vec<u64>> {
        let mut indices = Vec::new();
        for block in rows.blocks()? {
            let Block { position, ids, .. } = block?;
            indices.extend((position..).take(ids.len()).map(|at| self.sampler.index(phase, at)));
        }
        Ok(indices)
    }

    /// Takes the weights out of `replies`, and gives one for each training sample. Those of several
    /// plugins multiply. A sample that wasn't drawn keeps its weight, or else gets the mean.
    pub(super) fn weigh_samples(
        &self,
        phase: Phase,
        rows: &RowLog,
        replies: &mut Replies,
    ) -> Result<Option<Vec<f32>>> {
        let given = replies.0.iter_mut();
        let given: Vec<_> =
            given.filter_map(|(key, reply)| Some((key, reply.sampling_weights.take()?))).collect();
        if given.is_empty() {
            return Ok(None);
        }
        let indices = self.indices_of(phase, rows)?;
        let mut product = vec![1.0; indices.len()];
        for (key, weights) in given {
            product.iter_mut().zip(&weights).for_each(|(product, weight)| *product *= weight);
            let wrong = product.iter().find(|weight| !(weight.is_finite() && **weight >= 0.0));
            let fault = match wrong {
                _ if phase != Phase::Train => format!("sampling weights in {phase}, not in train"),
                _ if weights.len() != indices.len() => {
                    format!("{} sampling weights for {} samples", weights.len(), indices.len())
                }
                Some(wrong) => {
                    format!("a sampling weight of {wrong}; each must be finite and 0 or more")
                }
                None if !product.is_empty() && product.iter().all(|weight| *weight == 0.0) => {
                    "sampling weights that are all 0".into()
                }
                None => continue,
            };
            return Err(Stop::error(format!("{key} set {fault}")));
        }
        let mut all = self.sampler.weights()?;
        if !product.is_empty() && all.iter().all(|weight| *weight == 0.0) {
            let sum: f64 = product.iter().copied().map(f64::from).sum();
            all.fill((sum / product.len() as f64) as f32);
        }
        indices.into_iter().zip(product).for_each(|(index, weight)| all[index as usize] = weight);
        Ok(Some(all))
    }

    /// The commit must follow with no plugin in between. An epoch that a stop closed early is taken
    /// up again in its own order, so only a whole one sets the weights.
    pub(super) fn steer_next_epoch(&mut self, weights: Option<Vec<f32>>) -> Result<()> {
        let is_whole = self.course.epoch_is_used_up(&self.progress.position);
        let Some((_, held)) = self.sampler.weights.as_mut().filter(|_| is_whole) else {
            return Ok(());
        };
        let next =
            weights.map_or_else(|| held.f_zeros_like(), |given| Tensor::f_from_slice(&given))?;
        self.worker.vault.begin_update();
        Ok(held.f_copy_(&next)?)
    }
}
