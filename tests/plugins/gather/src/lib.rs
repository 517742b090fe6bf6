//! Plugins for the tests of gathering, sampling and prediction.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use orchestrator_plugin::prelude::*;
use serde::Deserialize;
use serde_json::{Map, Value, json};

#[derive(Deserialize)]
struct Samples {
    /// Each sample's fields: numbers, lists of numbers, or text. `id` is its id, and `target` a
    /// class.
    samples: Vec<Map<String, Value>>,
}

impl Dataset for Samples {
    type Parameters = Self;

    fn new(parameters: Self, _: &mut Setup) -> Result<Self> {
        Ok(parameters)
    }

    fn length(&self) -> u64 {
        self.samples.len() as u64
    }

    fn sample(&mut self, request: &SampleRequest) -> Result<Sample> {
        let mut sample = Sample::new();
        for (name, value) in &self.samples[request.index as usize] {
            sample = match value {
                Value::String(id) if name == "id" => sample.id(id),
                Value::String(text) => sample.text(name, text),
                Value::Array(_) => {
                    sample.tensor(name, Tensor::from_slice(&Vec::<f32>::deserialize(value)?))
                }
                _ => sample.tensor(name, i64::deserialize(value)?.into()),
            };
        }
        Ok(sample)
    }

    fn collate(&mut self, _field: &str, tensors: &[Tensor]) -> Result<Tensor> {
        Ok(match tensors[0].dim() {
            0 => Tensor::f_stack(tensors, 0)?,
            _ => Tensor::f_pad_sequence(tensors, true, 0.0, "right")?,
        })
    }
}

#[derive(Deserialize)]
struct EchoParameters {
    #[serde(default)]
    has_loss: bool,
}

/// Gives its input times a weight that starts at 1, and the field `word` in capitals.
struct Echo {
    weight: Tensor,
    has_loss: bool,
}

impl Model for Echo {
    type Parameters = EchoParameters;

    fn new(parameters: EchoParameters, vars: &nn::Path, _: &mut Setup) -> Result<Self> {
        Ok(Self { weight: vars.ones("weight", &[]), has_loss: parameters.has_loss })
    }

    fn step(&mut self, step: &mut Step) -> Result<()> {
        let output = step.tensor(INPUT)? * &self.weight;
        step.output(OUTPUT, &output);
        if self.has_loss {
            step.loss("sum", output.flatten(1, -1).sum_dim_intlist(1, false, None));
        }
        if step.has("word") {
            let words: Vec<_> =
                step.texts("word")?.iter().map(|word| word.to_uppercase()).collect();
            step.output_texts("shout", &words);
        }
        Ok(())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DumpParameters {
    fields: Vec<String>,
    phases: Vec<Phase>,
    /// Recorded as `derived`, epoch by epoch, plus the number of samples gathered.
    scores: Vec<f64>,
    /// The field that gives each training sample's sampling weight.
    weigh_by: Option<String>,
}

/// Adds a line to `gathered.jsonl` with every gathered sample.
struct Dump(DumpParameters, PathBuf);

impl Handler for Dump {
    type Parameters = DumpParameters;

    fn new(parameters: DumpParameters, setup: &mut Setup) -> Result<Self> {
        parameters.phases.iter().for_each(|phase| setup.gather(*phase, &parameters.fields));
        setup.declare_metric("derived", Goal::Max);
        Ok(Self(parameters, setup.run_dir().join("gathered.jsonl")))
    }

    fn on_event(&mut self, event: &mut Event) -> Result<()> {
        let mut samples = Vec::new();
        for block in event.gathered() {
            for (row, id) in block.typed_ids().iter().enumerate() {
                let mut sample = json!({ "id": id });
                for field in &self.0.fields {
                    sample[field] = match block.numbers(field) {
                        Some(numbers) => json!(numbers.row(row)),
                        None => json!(block.texts(field).context("a field is missing")?[row]),
                    };
                }
                samples.push(sample);
            }
        }
        if let Some(score) = self.0.scores.get(event.epoch() as usize - 1) {
            event.record("derived", score + samples.len() as f64);
        }
        if let Some(field) = &self.0.weigh_by {
            let weights = samples.iter().filter_map(|sample| sample[field][0].as_f64());
            event.set_sampling_weights(&Vec::from_iter(weights.map(|weight| weight as f32)));
        }
        let line = json!({ "epoch": event.epoch(), "phase": event.phase(), "samples": samples });
        let mut file = File::options().create(true).append(true).open(&self.1)?;
        Ok(file.write_all(format!("{line}\n").as_bytes())?)
    }
}

#[derive(Deserialize)]
struct CrashParameters {
    step: u64,
}

/// Aborts every rank after that step, unless the run folder has a file `spare`.
struct Crash(PathBuf);

impl Handler for Crash {
    type Parameters = CrashParameters;

    fn new(parameters: CrashParameters, setup: &mut Setup) -> Result<Self> {
        setup.subscribe(EventKind::StepEnd).every(parameters.step);
        Ok(Self(setup.run_dir().join("spare")))
    }

    fn on_event(&mut self, _: &mut Event) -> Result<()> {
        if !self.0.exists() {
            std::process::abort();
        }
        Ok(())
    }
}

export!(dataset "samples" => Samples, model "echo" => Echo, handler "dump" => Dump, handler "crash" => Crash);
