//! A dataset behind the C ABI.

use orchestrator_abi::{ArrayRef, Value, topic};
use orchestrator_loader::{HostCallbacks, Instance};
use orchestrator_vocabulary::{DType, SampleId};

use super::splits::{Dataset, Samples};
use super::values::adopt_field;
use crate::parts::{Batch, Draw, Field, Moment, Result};

impl Dataset for Instance {
    fn read(
        &mut self,
        Samples { rows, seeds }: Samples,
        ids: Vec<SampleId>,
        draw: Draw,
        _: &dyn Fn(u64) -> Samples,
    ) -> Result<Batch> {
        let mut request = Request {
            shape: [rows.len() as i64],
            indices: rows.into_iter().flat_map(u64::to_le_bytes).collect(),
            seeds: seeds.into_iter().flat_map(u64::to_le_bytes).collect(),
            batch: Batch { ids, ..Batch::default() },
        };
        let moment = Moment { phase: Some(draw.phase), epoch: draw.epoch, ..Moment::default() };
        self.work(&moment, &mut request)?;
        Ok(request.batch)
    }

    fn destroy(self: Box<Self>) -> Result<()> {
        Ok(Instance::destroy(*self)?)
    }
}

struct Request {
    shape: [i64; 1],
    indices: Vec<u8>,
    seeds: Vec<u8>,
    batch: Batch,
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
        let Batch { ids, fields, .. } = &mut self.batch;
        match adopt_field(name, value)?.of_samples(name, ids.len())? {
            field if topic == topic::FIELD => drop(fields.insert(name.to_owned(), field)),
            Field::Texts(names) => *ids = names.into_iter().map(SampleId::Name).collect(),
            Field::Tensor(_) => {}
        }
        Ok(())
    }
}
