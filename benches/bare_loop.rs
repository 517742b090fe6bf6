//! `train.py`'s `mlp` as a tch loop with nothing else in it: no metric, check, log or snapshot.
//! Like that script, it prints the seconds that a step takes and the test accuracy.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Parser;
use flate2::read::GzDecoder;
use orchestrator_data::order::epoch_order;
use orchestrator_toolbox::layers::Linear;
use orchestrator_torch_ext::fused::{self, AdamStep};
use orchestrator_torch_ext::{gradients, set_flush_denormal};
use tch::nn::VarStore;
use tch::{Device, Kind, Tensor};

/// As the worker has it.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BATCH_SIZE: i64 = 64;
const PIXELS: usize = 28 * 28;

#[derive(Parser)]
struct Arguments {
    /// The folder of Fashion-MNIST's four gzipped IDX files.
    data: PathBuf,
    #[arg(long, default_value_t = 1)]
    epochs: u64,
    /// Uses only the first samples of each split.
    #[arg(long, default_value_t = u32::MAX)]
    limit: u32,
}

impl Arguments {
    /// `[samples, pixels]` and `[samples]`
    fn split(&self, prefix: &str) -> Result<(Tensor, Tensor)> {
        let read = |name: &str, header: usize, width: usize| -> Result<Tensor> {
            let (path, mut bytes) =
                (self.data.join(format!("{prefix}-{name}-ubyte.gz")), Vec::new());
            let file = File::open(&path).with_context(|| path.display().to_string())?;
            GzDecoder::new(file).read_to_end(&mut bytes)?;
            bytes.truncate(header + width * self.limit as usize);
            Ok(Tensor::from_slice(&bytes[header..]))
        };
        let images = read("images-idx3", 16, PIXELS)?.view([-1, PIXELS as i64]);
        Ok((images.to_kind(Kind::Float) / 255, read("labels-idx1", 8, 1)?.to_kind(Kind::Int64)))
    }
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    set_flush_denormal(true);
    tch::set_num_threads(1);
    tch::manual_seed(0);
    let store = VarStore::new(Device::Cpu);
    let hidden = Linear::new(store.root() / 0, PIXELS as i64, 128);
    let output = Linear::new(store.root() / 1, 128, 10);
    let forward = |images: &Tensor| images.apply(&hidden).relu_().apply(&output);
    let parameters = store.trainable_variables();
    let zeros = || Vec::from_iter(parameters.iter().map(Tensor::zeros_like));
    let (means, squares) = (zeros(), zeros());
    let [weights, means, squares] = [&parameters, &means, &squares].map(Vec::from_iter);
    let mut adam = AdamStep {
        lr: 1e-3,
        beta1: 0.9,
        beta2: 0.999,
        eps: 1e-8,
        weight_decay: 0.0,
        step: 0.0,
        decoupled: false,
        maximize: false,
    };

    let (images, labels) = arguments.split("train")?;
    let counter = Tensor::from(0f32);
    let (samples, start) = (labels.numel() as u64, Instant::now());
    for epoch in 1..=arguments.epochs {
        let order = epoch_order(samples, 0, epoch, true);
        let order = Vec::from_iter((0..samples).map(|position| order.get(position) as i64));
        for batch in Tensor::from_slice(&order).split(BATCH_SIZE, 0) {
            let scores = forward(&images.index_select(0, &batch));
            let loss = scores.cross_entropy_for_logits(&labels.index_select(0, &batch));
            let gradients = gradients(&loss, &parameters, false)?;
            let gradients = Vec::from_iter(gradients.iter().flatten());
            adam.step += 1.0;
            fused::adam(&weights, &gradients, &means, &squares, &[], &counter, &adam)?;
        }
    }
    let step_s = start.elapsed().as_secs_f64() / adam.step;

    let (images, labels) = arguments.split("t10k")?;
    let accuracy = forward(&images).accuracy_for_logits(&labels).double_value(&[]);
    println!(r#"{{"step_s": {step_s}, "accuracy": {accuracy}}}"#);
    Ok(())
}
