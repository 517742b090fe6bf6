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
    /// Otherwise the last layer is on the process's last device.
    #[serde(default)]
    last_on_cpu: bool,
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
        Parameters { width, plain, last_on_cpu }: Parameters,
        vars: &nn::Path,
        setup: &mut Setup,
    ) -> Result<Self> {
        let last = setup.devices().last().copied().filter(|_| !last_on_cpu);
        let (outputs, device) = (setup.outputs()?, last.unwrap_or(Device::Cpu));
        Ok(Self {
            first: Linear::new(vars / "first", setup.inputs()?, width),
            norm: (!plain).then(|| BatchNorm::new(vars / "norm", width)),
            last: vars.on_device(device, |vars| Linear::new(vars / "last", width, outputs)),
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
        let mut output =
            self.last.forward(&hidden.tanh().to_device(self.last.weight.device())) / temperature;

        // Last, so that buffers and state have been touched; and never in the dry run.
        if step.batch() > 0 {
            if self.faults.strike("samples", Some(step.phase()), step.number())?.is_some() {
                std::fs::write("samples.txt", step.sample_ids().join(" "))?;
            }
            match self.faults.strike("step", Some(step.phase()), step.number())? {
                Some("nan") => output = &output * f64::NAN,
                // The value is 0, and the slope there infinite.
                Some("nan_gradient") => output = &output + (&output - output.detach()).abs().sqrt(),
                Some("mismatch") => output = output.matmul(&output.flatten(0, -1)),
                Some("fill_device") => fill(output.device()),
                // On a GPU, the kernel's assertion ends this process's use of it.
                Some("bad_index") => {
                    output += output.index_select(
                        0,
                        &Tensor::full([1], 1 << 20, (Kind::Int64, output.device())),
                    )
                }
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

/// Runs out of memory. A GPU is left full, as a real shortage leaves it.
fn fill(device: Device) {
    for bytes in [1 << 30, 1 << 20].into_iter().filter(|_| device.is_cuda()) {
        while let Ok(block) = Tensor::f_empty([bytes], (Kind::Uint8, device)) {
            std::mem::forget(block);
        }
    }
    drop(Tensor::empty([1 << 50], (Kind::Uint8, device)));
}

export!(model "fragile" => Fragile);
