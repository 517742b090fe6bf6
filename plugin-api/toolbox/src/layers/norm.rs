use tch::nn::{Module, ModuleT, Path};
use tch::{Kind, Tensor};

const EPS: f64 = 1e-5;

/// Batch norm over `[samples, features, …]`, of any rank.
///
/// With a single value per feature there is no variance, and PyTorch refuses to train. A process
/// can be left with that at the end of an epoch, so here such a batch is normalised by the
/// running statistics, and leaves them as they are.
#[derive(Debug)]
#[non_exhaustive]
pub struct BatchNorm {
    pub weight: Tensor,
    pub bias: Tensor,
    pub running_mean: Tensor,
    pub running_var: Tensor,
    pub num_batches_tracked: Tensor,
    pub momentum: f64,
    pub eps: f64,
    features: i64,
}

impl BatchNorm {
    pub fn new(path: Path, features: i64) -> Self {
        let like = (path.kind(), path.device());
        let count = Tensor::zeros([], (Kind::Int64, path.device()));
        Self {
            weight: path.ones("weight", &[features]),
            bias: path.zeros("bias", &[features]),
            running_mean: path.add("running_mean", Tensor::zeros([features], like), false),
            running_var: path.add("running_var", Tensor::ones([features], like), false),
            num_batches_tracked: path.add("num_batches_tracked", count, false),
            momentum: 0.1,
            eps: EPS,
            features,
        }
    }
}

impl ModuleT for BatchNorm {
    fn forward_t(&self, input: &Tensor, train: bool) -> Tensor {
        let track = train && input.numel() as i64 > self.features;
        if track {
            let _ = self.num_batches_tracked.shallow_clone().g_add_scalar_(1);
        }
        let (weight, bias) = (Some(&self.weight), Some(&self.bias));
        let (mean, variance) = (Some(&self.running_mean), Some(&self.running_var));
        input.batch_norm(weight, bias, mean, variance, track, self.momentum, self.eps, true)
    }
}

/// Normalises over the last dimensions, which have the given shape.
#[derive(Debug)]
#[non_exhaustive]
pub struct LayerNorm {
    pub weight: Tensor,
    pub bias: Tensor,
    pub eps: f64,
    shape: Vec<i64>,
}

impl LayerNorm {
    pub fn new(path: Path, shape: &[i64]) -> Self {
        let (weight, bias) = (path.ones("weight", shape), path.zeros("bias", shape));
        Self { weight, bias, eps: EPS, shape: shape.to_vec() }
    }
}

impl Module for LayerNorm {
    fn forward(&self, input: &Tensor) -> Tensor {
        input.layer_norm(&self.shape, Some(&self.weight), Some(&self.bias), self.eps, true)
    }
}

#[derive(Debug)]
#[non_exhaustive]
pub struct GroupNorm {
    pub weight: Tensor,
    pub bias: Tensor,
    pub eps: f64,
    groups: i64,
}

impl GroupNorm {
    pub fn new(path: Path, groups: i64, channels: i64) -> Self {
        assert!(
            groups > 0 && channels % groups == 0,
            "{channels} channels can't be divided into {groups} groups"
        );
        let (weight, bias) = (path.ones("weight", &[channels]), path.zeros("bias", &[channels]));
        Self { weight, bias, eps: EPS, groups }
    }
}

impl Module for GroupNorm {
    fn forward(&self, input: &Tensor) -> Tensor {
        input.group_norm(self.groups, Some(&self.weight), Some(&self.bias), self.eps, true)
    }
}
