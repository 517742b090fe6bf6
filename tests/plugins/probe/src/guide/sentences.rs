use std::path::PathBuf;

use orchestrator_plugin::prelude::*;

#[derive(serde::Deserialize)]
pub struct File {
    path: PathBuf,
}

pub struct Sentences(Vec<String>);

impl Dataset for Sentences {
    type Parameters = File; // the split's keys

    fn new(File { path }: File, _: &mut Setup) -> Result<Self> {
        Ok(Self(std::fs::read_to_string(path)?.lines().map(Into::into).collect()))
    }

    fn length(&self) -> u64 {
        self.0.len() as u64
    }

    fn sample(&mut self, request: &SampleRequest) -> Result<Sample> {
        let line = &self.0[request.index as usize];
        Ok(Sample::new().tensor(INPUT, Tensor::from_slice(line.as_bytes())).text("line", line))
    }

    // Only for samples of varying shape.
    fn collate(&mut self, _field: &str, tensors: &[Tensor]) -> Result<Tensor> {
        Ok(Tensor::f_pad_sequence(tensors, true, 0.0, "right")?)
    }
}

/// Counts the bytes that aren't padding.
pub struct Counter(Tensor);

impl Model for Counter {
    type Parameters = NoParameters;

    fn new(_: NoParameters, vars: &nn::Path, _: &mut Setup) -> Result<Self> {
        Ok(Self(vars.zeros("weight", &[])))
    }

    fn step(&mut self, step: &mut Step) -> Result<()> {
        let bytes = step.tensor(INPUT)?.ne(0).sum_dim_intlist(1, false, Kind::Float);
        step.record("bytes", &bytes);
        step.loss("weighted", bytes * &self.0);
        Ok(())
    }
}
