//! What each optimizer keeps for a parameter, under PyTorch's keys.

use orchestrator_config::options::optimizer::OptimizerKind;
use orchestrator_torch_ext::Result;
use tch::Tensor;

/// A key, and the value that its tensor starts with.
type Entry = (&'static str, f64);

pub struct Layout {
    /// Doubles on the CPU, whatever the parameter's device: reading them never waits for a GPU,
    /// and counts don't stall at 2^24. `step` is the first.
    pub numbers: Vec<Entry>,
    /// Like the parameter in shape, strides, type and device.
    pub buffers: Vec<Entry>,
    /// How many more like those an update needs while it lasts.
    pub scratch: usize,
}

impl Layout {
    pub fn of(kind: &OptimizerKind, takes_momentum: bool) -> Self {
        use OptimizerKind as K;
        let momentum = takes_momentum || kind.momentum() != Some(0.0);
        let zeros = |keys: &[(&'static str, bool)]| {
            keys.iter().filter(|(_, kept)| *kept).map(|&(key, _)| (key, 0.0)).collect()
        };
        let moments = |amsgrad| {
            zeros(&[("exp_avg", true), ("exp_avg_sq", true), ("max_exp_avg_sq", amsgrad)])
        };
        let buffers = match kind {
            K::Sgd(_) => zeros(&[("momentum_buffer", momentum)]),
            K::Adam(o) => moments(o.amsgrad),
            K::AdamW(o) => moments(o.amsgrad),
            K::NAdam(_) | K::RAdam(_) => moments(false),
            K::RmsProp(o) => zeros(&[
                ("square_avg", true),
                ("momentum_buffer", momentum),
                ("grad_avg", o.centered),
            ]),
            K::Adagrad(o) => vec![("sum", o.initial_accumulator_value)],
            K::Adadelta(_) => vec![("square_avg", 0.0), ("acc_delta", 0.0)],
            K::Adamax(_) => vec![("exp_avg", 0.0), ("exp_inf", 0.0)],
            K::Asgd(_) => vec![("ax", 0.0)],
            K::Rprop(o) => vec![("prev", 0.0), ("step_size", o.lr)],
        };
        let numbers = match kind {
            K::NAdam(_) => vec![("step", 0.0), ("mu_product", 1.0)],
            K::Asgd(o) => vec![("step", 0.0), ("eta", o.lr), ("mu", 1.0)],
            _ => vec![("step", 0.0)],
        };
        let scratch = match kind {
            K::Sgd(_) | K::Adam(_) | K::AdamW(_) | K::Adamax(_) | K::Asgd(_) => 0,
            K::NAdam(_) | K::RAdam(_) | K::RmsProp(_) | K::Adagrad(_) | K::Rprop(_) => 1,
            K::Adadelta(_) => 2,
        };
        Self { numbers, buffers, scratch }
    }

    pub fn keys(&self) -> impl Iterator<Item = &'static str> {
        self.numbers.iter().chain(&self.buffers).map(|(key, _)| *key)
    }

    /// The numbers and the buffers for one parameter.
    pub fn allocate(&self, parameter: &Tensor) -> Result<(Vec<Tensor>, Vec<Tensor>)> {
        let numbers = self.numbers.iter().map(|&(_, start)| Tensor::from(start));
        let buffers = self.buffers.iter().map(|&(_, start)| parameter.f_full_like(start));
        Ok((numbers.collect(), buffers.collect::<Result<_, _>>()?))
    }
}
