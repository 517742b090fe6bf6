//! A classifier that fails on demand, with one of each thing that a resumed run must get right:
//! random draws, buffers and a state of its own.

#[path = "../handlers/src/fault.rs"]
mod fault;

use fault::Faults;
use orchestrator_plugin::prelude::*;

#[derive(serde::Deserialize)]
struct Parameters {
    width: i64,
    /// Without dropout and batch norm, which depend on the number of processes.
    #[serde(default)]
    plain: bool,
}

struct Fragile {
    first: Linear,
    norm: Option<BatchNorm>,
    last: Linear,
    batches_trained: u64,
    faults: Faults,
}

impl Model for Fragile {
    type Parameters = Parameters;

    fn new(
        Parameters { width, plain }: Parameters,
        vars: &nn::Path,
        setup: &mut Setup,
    ) -> Result<Self> {
        Ok(Self {
            first: Linear::new(vars / "first", setup.inputs()?, width),
            norm: (!plain).then(|| BatchNorm::new(vars / "norm", width)),
            last: Linear::new(vars / "last", width, setup.outputs()?),
            batches_trained: 0,
            faults: Faults::new(setup)?,
        })
    }

    fn step(&mut self, step: &mut Step) -> Result<()> {
        let train = step.is_training();
        self.batches_trained += u64::from(train);
        let mut hidden = self.first.forward(&step.tensor(INPUT)?);
        if let Some(norm) = &self.norm {
            hidden = norm.forward_t(&hidden, train).dropout(0.2, train);
        }
        let temperature = 1.0 + 1.0 / (1 + self.batches_trained) as f64;
        let mut output = self.last.forward(&hidden.tanh()) / temperature;

        // Last, so that buffers and state have been touched; and never in the trial before the run.
        if step.batch() > 0 {
            if self.faults.strike("samples", Some(step.phase()), step.number())?.is_some() {
                std::fs::write("samples.txt", step.sample_ids().join(" "))?;
            }
            match self.faults.strike("step", Some(step.phase()), step.number())? {
                Some("nan") => output = &output * f64::NAN,
                Some("mismatch") => output = output.matmul(&output.flatten(0, -1)),
                Some(other) => bail!("the model has no action `{other}`"),
                None => {}
            }
        }
        step.output(OUTPUT, &output);
        Ok(())
    }

    fn state(&mut self) -> Option<&mut dyn State> {
        Some(&mut self.batches_trained)
    }
}

export!(model "fragile" => Fragile);
