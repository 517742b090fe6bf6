//! The order of an epoch's samples, and the weights by which handlers shape the next one's.

use orchestrator_config::experiment::Experiment;
use orchestrator_data::order::{Blocks, share};
use orchestrator_data::sampling::{Draws, Sampling};
use orchestrator_store::rows::{Block, RowLog};
use orchestrator_vocabulary::{Phase, TARGET};
use tch::{Device, Kind, Tensor};

use crate::parts::{BatchSource, Draw, GradientSync, Replies, Reporter, Result, Stop};

#[derive(Default)]
pub struct Sampler {
    /// The training samples.
    len: u64,
    blocks: Option<Blocks>,
    /// Each training sample's class, where batches are balanced.
    classes: Vec<i64>,
    /// One for each training sample, where a plugin could set them; all zeros while none has.
    pub weights: Option<(String, Tensor)>,
    /// The order of the epoch with that number.
    order: Option<(u64, Sampling)>,
}

/// `None` unless every sample's target is one class. Each rank reads a share.
pub fn class_of_each(
    train: &dyn BatchSource,
    seed: u64,
    sync: &dyn GradientSync,
    reporter: &dyn Reporter,
) -> Result<Option<Vec<i64>>> {
    let own = share(0..train.samples(), sync.rank(), sync.world_size()).map(|index| {
        reporter.status().heartbeat();
        train.class_of(index, Draw::plain(seed))
    });
    let own: Option<Vec<_>> = own.collect::<Result<_>>()?;
    let all: Option<Vec<_>> = sync.all_gather(own)?.into_iter().collect();
    Ok(all.map(|ranks| ranks.concat()))
}

impl Sampler {
    pub fn new(
        train: &dyn BatchSource,
        is_weighted: bool,
        experiment: &Experiment,
        sync: &dyn GradientSync,
        reporter: &dyn Reporter,
    ) -> Result<Self> {
        let mut sampler = Self { len: train.samples(), blocks: train.blocks(), ..Self::default() };
        if is_weighted {
            let zeros = Tensor::f_zeros([sampler.len as i64], (Kind::Float, Device::Cpu))?;
            sampler.weights = Some(("weights".into(), zeros));
        }
        if experiment.training.samples_per_class.is_some() {
            if sampler.blocks.is_some() {
                reporter.warn_for_all(
                    "`samples_per_class` draws from the whole of train, so each sample costs a \
                     compressed Parquet page; the same files with Snappy would be much faster"
                        .into(),
                );
            }
            let all = class_of_each(train, experiment.seed, sync, reporter)?;
            let message = format!("needs a `{TARGET}` that is one class for each training sample");
            sampler.classes = all.ok_or(Stop::invalid("training.samples_per_class", message))?;
        }
        Ok(sampler)
    }

    /// The sample at `position` of the phase.
    pub fn index(&self, phase: Phase, position: u64) -> u64 {
        let order = self.order.as_ref().filter(|_| phase == Phase::Train);
        order.map_or(position, |(_, order)| order.get(position))
    }

    fn weights(&self) -> Result<Vec<f32>> {
        Ok(self.weights.as_ref().map_or(Ok(Vec::new()), |(_, weights)| weights.try_into())?)
    }
    pub fn order_epoch(
        &mut self,
        epoch: u64,
        Experiment { training, seed, .. }: &Experiment,
    ) -> Result<()> {
        if self.order.as_ref().is_some_and(|(ordered, _)| *ordered == epoch) {
            return Ok(());
        }
        let (weights, size) = (self.weights()?, training.batch_size);
        let order = match training.samples_per_class {
            None => {
                let blocks = self.blocks.as_ref().filter(|_| training.shuffle);
                let draws = Draws::new(self.len, &weights, *seed, epoch, training.shuffle);
                Sampling::Drawn(draws.in_blocks(blocks.map(|blocks| blocks.order(*seed, epoch))))
            }
            Some(each) => Sampling::balanced(&self.classes, &weights, size, each, *seed, epoch),
        };
        self.order = Some((epoch, order));
        Ok(())
    }

    /// The index in its split of each sample that plugins see among `rows`. A skipped step or
    /// sample leaves a gap, so their number alone doesn't tell.
    pub fn indices_of(
        &self,
        phase: Phase,
        rows: &RowLog,
        source: &dyn BatchSource,
    ) -> Result<Vec<u64>> {
        let mut indices = Vec::new();
        for block in rows.blocks()? {
            let Block { position, ids, .. } = block?;
            let mut asked = (position..source.samples()).map(|at| self.index(phase, at));
            for id in ids {
                indices.extend(
                    asked.find(|it| !source.may_skip() || source.id(*it).to_string() == id),
                );
            }
        }
        Ok(indices)
    }

    /// Takes the weights out of `replies`, and gives one for each training sample. Those of several
    /// plugins multiply. A sample that wasn't drawn keeps its weight, or else gets the mean.
    pub fn weigh_samples(
        &self,
        phase: Phase,
        (rows, source): (&RowLog, &dyn BatchSource),
        replies: &mut Replies,
    ) -> Result<Option<Vec<f32>>> {
        let given = replies.0.iter_mut();
        let given: Vec<_> =
            given.filter_map(|(key, reply)| Some((key, reply.sampling_weights.take()?))).collect();
        if given.is_empty() {
            return Ok(None);
        }
        let indices = self.indices_of(phase, rows, source)?;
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
        let mut all = self.weights()?;
        if !product.is_empty() && all.iter().all(|weight| *weight == 0.0) {
            let sum: f64 = product.iter().copied().map(f64::from).sum();
            all.fill((sum / product.len() as f64) as f32);
        }
        indices.into_iter().zip(product).for_each(|(index, weight)| all[index as usize] = weight);
        Ok(Some(all))
    }

    /// For the next epoch. The last commit holds the same tensor, so it is behind from `begin` on.
    pub fn set_weights(&mut self, weights: Option<Vec<f32>>, begin: impl FnOnce()) -> Result<()> {
        let Some((_, held)) = &mut self.weights else { return Ok(()) };
        let next =
            weights.map_or_else(|| held.f_zeros_like(), |given| Tensor::f_from_slice(&given))?;
        begin();
        Ok(held.f_copy_(&next)?)
    }
}
