//! Parts that note every call, and fail at the one that a test names.
//!
//! The model's loss is `weight * x`, and train is 1, 3, 5, 7 in batches of two. So the gradients are
//! 2 and 6 in turn, and the optimizer subtracts them.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use orchestrator_config::options::parts::OptimizerOptions;
use orchestrator_config::schedule::Setting;
use orchestrator_protocol::message::{FromChild, Notice};
use orchestrator_protocol::status::{SharedStatus, Slot};
use orchestrator_store::checkpoint::Origin;
use orchestrator_toolbox::loss::Terms;
use orchestrator_vocabulary::{Declaration, EventKind, Phase, RunContext, SampleId, Subscription};
use tch::Tensor;

use crate::parts::*;

pub struct Script {
    pub calls: Mutex<Vec<String>>,
    /// The number of the call that fails, counting from 0.
    pub fails_at: Option<usize>,
    /// The call during which a signal arrives.
    pub signal_at: Option<&'static str>,
    pub optimizer_is_plugin: bool,
    signalled: AtomicBool,
    status: SharedStatus,
}

impl Default for Script {
    fn default() -> Self {
        Self {
            calls: Mutex::default(),
            fails_at: None,
            signal_at: None,
            optimizer_is_plugin: true,
            signalled: AtomicBool::new(false),
            status: SharedStatus::create(1).unwrap().0,
        }
    }
}

impl Script {
    pub fn failing_at(call: usize) -> Self {
        Self { fails_at: Some(call), ..Self::default() }
    }

    pub fn signalled_at(call: &'static str) -> Self {
        Self { signal_at: Some(call), ..Self::default() }
    }

    fn note(&self, call: String) -> Result<()> {
        let mut calls = self.calls.lock().unwrap();
        self.signalled.fetch_or(self.signal_at == Some(&call), SeqCst);
        calls.push(call.clone());
        if self.fails_at == Some(calls.len() - 1) { Err(Stop::error(call)) } else { Ok(()) }
    }
}

/// The parts' maker, the reporter, and the sync of a single rank.
#[derive(Clone)]
pub struct Fake(pub Arc<Script>);

impl Parts for Fake {
    fn data(&self, splits: &[String], _: Option<&Origin>, _: &RunContext) -> Result<Data> {
        let split =
            |name: &String| (name.clone(), Box::new(Split(self.clone(), name.clone())) as _);
        Ok(Data { splits: splits.iter().map(split).collect(), ..Data::default() })
    }

    fn model(&self, _: &RunContext) -> Result<(Box<dyn Model>, Weights)> {
        let (weight, seen) = (Tensor::from(0f32).set_requires_grad(true), Tensor::from(0f32));
        let weights = Weights {
            parameters: vec![("weight".into(), weight.shallow_clone())],
            buffers: vec![("seen".into(), seen.shallow_clone())],
            creation_order: vec!["weight".into(), "seen".into()],
            ..Weights::default()
        };
        Ok((
            Box::new(Plugin { fake: self.clone(), tensors: Some((weight, seen)), steps: 0 }),
            weights,
        ))
    }

    fn handler(&self, _: &str, _: &RunContext) -> Result<Option<Box<dyn Handler>>> {
        Ok(Some(Box::new(Plugin { fake: self.clone(), tensors: None, steps: 0 })))
    }

    fn optimizer(
        &self,
        _: &str,
        _: &OptimizerOptions,
        parameters: &Named,
        _: &RunContext,
    ) -> Result<Box<dyn Optimizer>> {
        Ok(Box::new(Descent {
            fake: self.clone(),
            weight: parameters[0].1.detach(),
            updates: Tensor::from(0f32),
        }))
    }
}

struct Split(Fake, String);

impl BatchSource for Split {
    fn samples(&self) -> u64 {
        if self.1 == "train" { 4 } else { 2 }
    }

    fn fingerprint(&self) -> u64 {
        0
    }

    fn id(&self, index: u64) -> SampleId {
        SampleId::Row(index)
    }

    fn read(&self, indices: &[u64], ids: Vec<SampleId>, _: Draw) -> Result<Batch> {
        self.0.0.note(format!("read {} {indices:?}", self.1))?;
        let x = Vec::from_iter(indices.iter().map(|index| (2 * index + 1) as f32));
        let fields = [("x".into(), Field::Tensor(Tensor::from_slice(&x)))].into();
        Ok(Batch { ids, fields, ..Batch::default() })
    }
}

/// With a weight and a count of training samples, the model. Otherwise a handler of every event.
struct Plugin {
    fake: Fake,
    tensors: Option<(Tensor, Tensor)>,
    /// The `step_end` events that it has had: its state.
    steps: u64,
}

impl Model for Plugin {
    fn step(&mut self, step: &mut ModelStep) -> Result<()> {
        let (weight, seen) = self.tensors.as_mut().unwrap();
        if step.moment.phase == Some(Phase::Train) {
            *seen += step.batch.ids.len() as i64;
        }
        let values = &*weight * step.batch.fields["x"].tensor().unwrap();
        step.loss("linear", Terms { values, weights: None }, None)?;
        self.fake.0.note(format!("forward {}", step.moment.step))
    }
}

impl Handler for Plugin {
    fn declaration(&self) -> Declaration {
        let events = EventKind::ALL.iter().filter(|_| self.tensors.is_none());
        Declaration {
            subscriptions: events.copied().map(Subscription::new).collect(),
            ..Declaration::default()
        }
    }

    fn on_event(&mut self, event: &mut Event) -> Result<()> {
        let Moment { event, phase, step, .. } = *event.moment;
        self.steps += u64::from(event == Some(EventKind::StepEnd));
        let phase = phase.map(|phase| format!(" {phase}")).unwrap_or_default();
        self.fake.0.note(format!("{}{phase} {step}", event.unwrap()))
    }

    fn on_notice(&mut self, _: &Notice, _: bool) -> Result<()> {
        unreachable!("only the control thread gives notices")
    }

    fn save_state(&mut self) -> Result<Option<Arc<str>>> {
        Ok(self.tensors.is_none().then(|| self.steps.to_string().into()))
    }

    fn load_state(&mut self, state: &Arc<str>) -> Result<()> {
        self.steps = state.parse().unwrap();
        Ok(())
    }

    fn destroy(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

struct Descent {
    fake: Fake,
    weight: Tensor,
    updates: Tensor,
}

impl Optimizer for Descent {
    fn state(&self) -> Named {
        vec![("updates".into(), self.updates.shallow_clone())]
    }

    fn is_plugin(&self) -> bool {
        self.fake.0.optimizer_is_plugin
    }

    /// If it fails, the damage is already done.
    fn update(
        &mut self,
        moment: &Moment,
        gradients: &[Option<Tensor>],
        setting: Setting,
    ) -> Result<()> {
        self.weight -= gradients[0].as_ref().unwrap() * setting.lr;
        self.updates += 1;
        self.fake.0.note(format!("update {}", moment.step))
    }
}

impl GradientSync for Fake {
    fn rank(&self) -> u32 {
        0
    }

    fn world_size(&self) -> u32 {
        1
    }

    fn is_interrupted(&self) -> bool {
        Reporter::is_interrupted(self)
    }

    fn all_gather_bytes(&self, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        Ok(vec![own.to_vec()])
    }

    fn broadcast(&self, _: &[&Tensor]) -> Result<()> {
        Ok(())
    }

    fn backward(&self, own: &mut Gradients, sums: Sums, of: &Trainable, _: bool) -> Result<()> {
        own.accumulate(sums, &of.parameters, |_| None)?;
        self.0.note("backward".into())
    }

    fn needs_reduction(&self) -> bool {
        true
    }

    fn reduce_bytes(
        &self,
        own: &[Gradients],
        _: &Trainable,
        _: &[&Tensor],
        metadata: &[u8],
    ) -> Result<(Gradients, Vec<Vec<u8>>)> {
        self.0.note("reduce".into())?;
        let sum = own[0].0.iter().map(|(name, Weighted { tensors, .. })| {
            let tensors = tensors.iter().map(|each| each.as_ref().map(Tensor::copy)).collect();
            (name.clone(), Weighted { tensors, ..Weighted::default() })
        });
        Ok((Gradients(sum.collect()), vec![metadata.to_vec()]))
    }
}

impl Reporter for Fake {
    fn rank(&self) -> u32 {
        0
    }

    fn status(&self) -> Slot<'_> {
        self.0.status.slot(0)
    }

    fn send(&self, _: FromChild) {}

    fn log(&self, _: &str) {}

    fn records_written(&self) -> u64 {
        0
    }

    fn is_interrupted(&self) -> bool {
        self.0.signalled.load(SeqCst)
    }
}
