//! A dataset behind the C ABI.

use std::sync::{Arc, Mutex, PoisonError};

use orchestrator_abi::{ArrayRef, Value, topic};
use orchestrator_data::ReadAhead;
use orchestrator_loader::{HostCallbacks, Instance};
use orchestrator_vocabulary::{DType, Phase, SampleId};

use super::splits::{Dataset, Samples};
use super::values::adopt_field;
use crate::parts::{Batch, Draw, Field, Fields, Moment, Result};

/// With the phase and the epoch.
type Wanted = (Samples, Phase, u64);

pub struct PluginDataset {
    /// The ABI lets one thread at a time call it. `None` once it is destroyed.
    instance: Arc<Mutex<Option<Instance>>>,
    ahead: ReadAhead<Wanted, Result<Request>>,
}

impl PluginDataset {
    /// Without `threads`, it is called on the loop's own.
    pub fn new(instance: Instance, threads: usize) -> Self {
        let instance = Arc::new(Mutex::new(Some(instance)));
        let shared = Arc::clone(&instance);
        let read = move |(Samples { rows, seeds }, phase, epoch): &Wanted| {
            let bytes = |numbers: &[u64]| numbers.iter().flat_map(|it| it.to_le_bytes()).collect();
            let (shape, indices, seeds) = ([rows.len() as i64], bytes(rows), bytes(seeds));
            let mut request = Request { shape, indices, seeds, names: None, fields: Fields::new() };
            let moment = Moment { phase: Some(*phase), epoch: *epoch, ..Moment::default() };
            let mut instance = shared.lock().unwrap_or_else(PoisonError::into_inner);
            instance.iter_mut().try_for_each(|instance| instance.work(&moment, &mut request))?;
            Ok(request)
        };
        Self { instance, ahead: ReadAhead::new(threads, read) }
    }
}

impl Dataset for PluginDataset {
    fn read(
        &mut self,
        samples: Samples,
        ids: Vec<SampleId>,
        Draw { phase, epoch, .. }: Draw,
        upcoming: &dyn Fn(u64) -> Samples,
    ) -> Result<Batch> {
        let wanted = |it: Samples| (!it.rows.is_empty()).then_some((it, phase, epoch));
        let read = self.ahead.take((samples, phase, epoch), |further| wanted(upcoming(further)))?;
        let ids = read.names.map_or(ids, |names| names.into_iter().map(SampleId::Name).collect());
        Ok(Batch { ids, fields: read.fields, ..Batch::default() })
    }

    fn destroy(self: Box<Self>) -> Result<()> {
        let instance = self.instance.lock().unwrap_or_else(PoisonError::into_inner).take();
        Ok(instance.into_iter().try_for_each(Instance::destroy)?)
    }
}

struct Request {
    shape: [i64; 1],
    indices: Vec<u8>,
    seeds: Vec<u8>,
    names: Option<Vec<String>>,
    fields: Fields,
}

impl HostCallbacks for Request {
    fn get(&mut self, topic: u32, name: &str, _index: u64) -> Option<Value<'_>> {
        let bytes = match (topic, name) {
            (topic::SAMPLES, "index") => &self.indices,
            (topic::SAMPLES, "seed") => &self.seeds,
            _ => return None,
        };
        Some(Value::array(ArrayRef { dtype: DType::I64 as u32, shape: &self.shape, bytes }))
    }

    fn put(&mut self, topic: u32, name: &str, value: Value) -> Result<(), String> {
        if !matches!(topic, topic::FIELD | topic::SAMPLES) {
            return Ok(());
        }
        match adopt_field(name, value)?.of_samples(name, self.shape[0] as usize)? {
            field if topic == topic::FIELD => drop(self.fields.insert(name.to_owned(), field)),
            Field::Texts(names) => self.names = Some(names),
            Field::Tensor(_) => {}
        }
        Ok(())
    }
}
