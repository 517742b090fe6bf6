use std::collections::BTreeMap;
use std::path::PathBuf;

use orchestrator_plugin::prelude::*;
use serde_json::Value;

#[derive(serde::Deserialize)]
pub struct Parameters {
    /// A JSON object of nested lists, one per field. Numbers written without a point are integers.
    file: PathBuf,
    /// The first, and one past the last.
    rows: [u64; 2],
}

pub struct Given {
    fields: BTreeMap<String, Vec<Value>>,
    rows: [u64; 2],
}

fn tensor(value: &Value) -> Tensor {
    match (value.as_array(), value.as_i64()) {
        (Some(values), _) => Tensor::stack(&Vec::from_iter(values.iter().map(tensor)), 0),
        (_, Some(integer)) => Tensor::from(integer),
        _ => Tensor::from(value.as_f64().unwrap_or(f64::NAN) as f32),
    }
}

impl Dataset for Given {
    type Parameters = Parameters;

    fn new(Parameters { file, rows }: Parameters, setup: &mut Setup) -> Result<Self> {
        Ok(Self { fields: serde_json::from_slice(&std::fs::read(setup.resolve(file))?)?, rows })
    }

    fn length(&self) -> u64 {
        self.rows[1] - self.rows[0]
    }

    fn sample(&mut self, request: &SampleRequest) -> Result<Sample> {
        let row = (self.rows[0] + request.index) as usize;
        let add = |sample: Sample, (name, rows): (&String, &Vec<Value>)| {
            sample.tensor(name, tensor(&rows[row]))
        };
        Ok(self.fields.iter().fold(Sample::new(), add))
    }
}
