use std::collections::BTreeMap;

use orchestrator_plugin::prelude::*;
use serde::Deserialize;

/// A head of this name gives no output. It has a loss of its own on the samples that the field of
/// this name marks, and isn't run for a batch with none.
const RARE: &str = "rare";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Parameters {
    /// Each head's name, and the shape of its output. `NAME_log` and `NAME_sigmoid` are outputs
    /// too.
    heads: BTreeMap<String, Vec<i64>>,
    /// The width of a tanh layer before the heads.
    trunk: Option<i64>,
    /// libtorch's own, on the input, with no guard against a single sample.
    batch_norm: bool,
    dropout: f64,
    /// Adds the loss `size`, the mean square of this head, in double precision.
    penalise: Option<String>,
    mishaps: Vec<Mishap>,
}

#[derive(Deserialize)]
struct Mishap {
    what: What,
    step: u64,
    rank: Option<u32>,
    stage: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum What {
    Panic,
    NanLoss,
    /// Leaves the loss as it is.
    NanGradient,
    /// Makes the gradient too large for half precision, and for nothing wider.
    Overflow,
}

pub struct Toy {
    parameters: Parameters,
    statistics: Option<[Tensor; 2]>,
    trunk: Option<Linear>,
    heads: BTreeMap<String, Linear>,
}

/// Starts from values that `reference.py` computes too.
fn linear(vars: &nn::Path, name: &str, inputs: i64, outputs: i64) -> Linear {
    let layer = Linear::new(vars / name, inputs, outputs);
    let _no_grad = tch::no_grad_guard();
    for tensor in layer.bias.iter().chain([&layer.weight]) {
        let places = Tensor::arange(tensor.numel() as i64, (Kind::Double, Device::Cpu));
        let phase = name.bytes().map(f64::from).sum::<f64>();
        let values = (places.square() * 0.7 + phase).sin() * 0.5;
        tensor.shallow_clone().copy_(&values.view_as(tensor));
    }
    layer
}

impl Toy {
    fn spoil(&self, output: Tensor, step: &Step) -> Tensor {
        let is_now = |mishap: &&Mishap| {
            (step.is_training() && mishap.step == step.number())
                && mishap.stage.as_deref().is_none_or(|stage| step.stage() == Some(stage))
        };
        let zero = || &output - output.detach();
        match self.parameters.mishaps.iter().find(is_now).map(|mishap| mishap.what) {
            None => output,
            Some(What::Panic) => panic!("the mishap of step {}", step.number()),
            Some(What::NanLoss) => output * f64::NAN,
            Some(What::NanGradient) => zero().abs().sqrt() + &output,
            Some(What::Overflow) => zero() * 6e4 + &output,
        }
    }
}

impl Model for Toy {
    type Parameters = Parameters;

    fn new(mut parameters: Parameters, vars: &nn::Path, setup: &mut Setup) -> Result<Self> {
        parameters.mishaps.retain(|mishap| mishap.rank.is_none_or(|rank| rank == setup.rank()));
        let inputs = setup.inputs()?;
        let statistics = parameters.batch_norm.then(|| {
            [vars.zeros_no_train("mean", &[inputs]), vars.ones_no_train("variance", &[inputs])]
        });
        let trunk = parameters.trunk.map(|width| linear(vars, "trunk", inputs, width));
        let head = |(name, shape): (&String, &Vec<i64>)| {
            let width = parameters.trunk.unwrap_or(inputs);
            (name.clone(), linear(vars, name, width, shape.iter().product()))
        };
        let heads = parameters.heads.iter().map(head).collect();
        Ok(Self { parameters, statistics, trunk, heads })
    }

    fn step(&mut self, step: &mut Step) -> Result<()> {
        let (mut features, train) = (step.tensor(INPUT)?, step.is_training());
        if let Some([mean, variance]) = &self.statistics {
            features = features.batch_norm(
                None,
                None,
                Some(mean),
                Some(variance),
                train,
                0.1,
                1e-5,
                false,
            );
        }
        if let Some(trunk) = &self.trunk {
            features = features.apply(trunk).tanh().dropout(self.parameters.dropout, train);
        }
        for (name, head) in &self.heads {
            if name == RARE {
                let marks = step.tensor(RARE)?;
                if marks.any().int64_value(&[]) == 1 {
                    step.loss(RARE, features.apply(head).square().mean_dim(1, false, None) * marks);
                }
                continue;
            }
            let shape = [&[-1], &self.parameters.heads[name][..]].concat();
            let output = self.spoil(features.apply(head), step).reshape(shape);
            step.record_sum(&format!("is_{:?}", output.kind()), 1.0, 1.0);
            step.output(name, &output);
            step.output(&format!("{name}_log"), &output.log_softmax(1, Kind::Float));
            step.output(&format!("{name}_sigmoid"), &output.sigmoid());
            if self.parameters.penalise.as_ref() == Some(name) {
                let wide = output.to_kind(Kind::Double);
                let zeros = wide.zeros_like();
                step.loss("size", toolbox::loss::mse(&wide, &zeros, &Default::default())?);
            }
        }
        Ok(())
    }
}
