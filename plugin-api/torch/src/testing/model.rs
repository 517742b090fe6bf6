use std::collections::BTreeMap;

use orchestrator_abi::topic;
use orchestrator_plugin_base::boundary::stand_in::{Offer, Owned, Puts};
use orchestrator_plugin_base::testing::Driver;
use orchestrator_toolbox::loss::Terms;
use tch::Tensor;

use super::{
    Reply, TestBatch, TestEvent, TestSetup, construct, owned, restart, seeded, tensor_of,
    tensors_in, texts_in,
};
use crate::model::ModelHooks;
use crate::{Context, Model, Phase, Result, ensure};

/// What a model gave in one step. In training, outputs and losses have their graph.
#[derive(Debug)]
#[non_exhaustive]
pub struct Stepped {
    pub outputs: BTreeMap<String, Tensor>,
    /// The outputs that are text.
    pub texts: BTreeMap<String, Vec<String>>,
    /// The model's own; the experiment's aren't applied.
    pub losses: BTreeMap<String, Terms>,
    /// The numbers that it recorded.
    pub metrics: BTreeMap<String, f64>,
}

/// A constructed model. Nothing updates its parameters.
pub struct TestModel<M> {
    driver: Driver<ModelHooks<M>>,
    /// How often it has been trained.
    steps: u64,
}

impl<M: Model> TestModel<M> {
    pub fn new(setup: &TestSetup) -> Result<Self> {
        Ok(Self { driver: construct(setup, Offer::default())?, steps: 0 })
    }

    pub fn plugin(&mut self) -> &mut M {
        &mut self.driver.hooks.0
    }

    /// The model's own tensors, not copies.
    pub fn parameters(&self) -> BTreeMap<String, Tensor> {
        tensors_in(&self.driver.made, topic::PARAMETER)
    }

    pub fn buffers(&self) -> BTreeMap<String, Tensor> {
        tensors_in(&self.driver.made, topic::BUFFER)
    }

    /// The next training step.
    pub fn train(&mut self, batch: &TestBatch) -> Result<Stepped> {
        self.train_stage("", batch)
    }

    /// The next training step, in one of `training.stages`.
    pub fn train_stage(&mut self, stage: &str, batch: &TestBatch) -> Result<Stepped> {
        self.steps += 1;
        self.step(Phase::Train, stage, batch)
    }

    /// A batch of the valid phase, with autograd off.
    pub fn evaluate(&mut self, batch: &TestBatch) -> Result<Stepped> {
        let _no_grad = tch::no_grad_guard();
        self.step(Phase::Valid, "", batch)
    }

    /// Gives it the event, if it subscribed to it.
    pub fn send(&mut self, event: &TestEvent) -> Result<Reply> {
        let _generator = seeded(&self.driver.setup, self.steps);
        self.driver.send(event)
    }

    /// Builds it anew from its parameters, its tensors and its state, as after a crash.
    pub fn restart(&mut self) -> Result<()> {
        restart(&mut self.driver)
    }

    fn step(&mut self, phase: Phase, stage: &str, batch: &TestBatch) -> Result<Stepped> {
        let samples = batch.samples(Some(batch.ids.len()).filter(|ids| *ids > 0))?;
        let per_epoch = self.driver.setup.run_context().steps_per_epoch.max(1);
        let before = self.steps.saturating_sub(1);
        let mut offer = Offer {
            phase: phase as u32,
            epoch: before / per_epoch + 1,
            step: self.steps,
            batch: if phase == Phase::Train { before % per_epoch + 1 } else { 1 },
            stage: stage.to_owned(),
            ..Offer::default()
        };
        let ids =
            if batch.ids.is_empty() { Owned::texts(0..samples) } else { Owned::texts(&batch.ids) };
        offer.set(topic::SAMPLES, "id", ids);
        for (name, tensor) in &batch.tensors {
            offer.set(topic::FIELD, name, owned(tensor));
        }
        for (name, texts) in &batch.texts {
            offer.set(topic::FIELD, name, Owned::texts(texts));
        }
        let _generator = seeded(&self.driver.setup, self.steps);
        let puts = self.driver.work(&offer)?;
        let (tensors, texts) = (tensors_in(&puts, topic::OUTPUT), texts_in(&puts, topic::OUTPUT));
        let outputs = TestBatch { tensors, texts, ids: Vec::new() };
        outputs.samples(Some(samples))?;
        Ok(Stepped {
            outputs: outputs.tensors,
            texts: outputs.texts,
            losses: losses_in(&puts, samples)?,
            metrics: Reply::of(&puts, &self.driver.setup)?.metrics,
        })
    }
}

fn losses_in(puts: &Puts, samples: usize) -> Result<BTreeMap<String, Terms>> {
    let mut losses = BTreeMap::new();
    for (_, name, loss) in puts.iter().filter(|(topic, ..)| *topic == topic::LOSS) {
        let values =
            tensor_of(&loss.tensor).with_context(|| format!("`{name}` is not a tensor"))?;
        let weights = tensor_of(&loss.weights);
        for shape in weights.iter().chain([&values]).map(Tensor::size) {
            ensure!(
                shape == [samples as i64],
                "the loss `{name}` has shape {shape:?}, and needs one per sample: [{samples}]"
            );
        }
        let is_new = losses.insert(name.clone(), Terms { values, weights }).is_none();
        ensure!(is_new, "it gave the loss `{name}` twice");
    }
    Ok(losses)
}
