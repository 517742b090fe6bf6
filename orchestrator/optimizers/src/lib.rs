//! PyTorch's optimizers, with their state as named tensors.

mod group;
mod rules;
mod state;

use orchestrator_config::options::optimizer::OptimizerKind;
pub use orchestrator_torch_ext::{Error, Result};
use tch::{Kind, Tensor};

use crate::group::Group;
use crate::rules::Rates;
use crate::state::Layout;

pub struct Optimizer {
    kind: OptimizerKind,
    layout: Layout,
    parameters: Vec<Parameter>,
    takes_momentum: bool,
}

struct Parameter {
    name: String,
    tensor: Tensor,
    /// In the order of [`Layout::numbers`].
    numbers: Vec<Tensor>,
    /// In the order of [`Layout::buffers`].
    buffers: Vec<Tensor>,
    /// Empty between updates, when the activations need that memory.
    scratch: Vec<Tensor>,
    /// Where a fused kernel reads the step's number.
    counter: Tensor,
}

impl Optimizer {
    /// An optimizer whose momentum a schedule may set.
    pub fn new(kind: &OptimizerKind, parameters: &[(String, Tensor)]) -> Result<Self> {
        Self::build(kind, parameters, kind.has_momentum())
    }

    /// An optimizer that keeps its own momentum. Where that is 0, SGD and RMSprop then need no
    /// momentum buffer, which saves a copy of the parameters in memory and in every checkpoint.
    pub fn with_fixed_momentum(
        kind: &OptimizerKind,
        parameters: &[(String, Tensor)],
    ) -> Result<Self> {
        Self::build(kind, parameters, false)
    }

    fn build(
        kind: &OptimizerKind,
        parameters: &[(String, Tensor)],
        takes_momentum: bool,
    ) -> Result<Self> {
        kind.validate().map_err(|invalid| Error::new(invalid.to_string()))?;
        let layout = Layout::of(kind, takes_momentum);
        let parameters = parameters.iter().map(|(name, tensor)| {
            let kind = tensor.f_kind()?;
            if !matches!(kind, Kind::Half | Kind::BFloat16 | Kind::Float | Kind::Double) {
                let problem =
                    format!("parameter `{name}` holds {kind:?}, which can't be optimized");
                return Err(Error::new(problem));
            }
            let (numbers, buffers) = layout.allocate(tensor)?;
            let counter = Tensor::f_empty([], (Kind::Float, tensor.device()))?;
            let (name, tensor) = (name.clone(), tensor.shallow_clone());
            Ok(Parameter { name, tensor, numbers, buffers, scratch: Vec::new(), counter })
        });
        let parameters = parameters.collect::<Result<_>>()?;
        Ok(Self { kind: kind.clone(), layout, parameters, takes_momentum })
    }

    /// All the state, as `<parameter>.<PyTorch's key>`. These tensors are the state itself and are
    /// only ever changed in place: copying into them restores it.
    pub fn state(&self) -> Vec<(String, Tensor)> {
        let named = self.parameters.iter().flat_map(|parameter| {
            let tensors = parameter.numbers.iter().chain(&parameter.buffers);
            let name = &parameter.name;
            let entries = self.layout.keys().zip(tensors);
            entries.map(move |(key, tensor)| (format!("{name}.{key}"), tensor.shallow_clone()))
        });
        named.collect()
    }

    /// Takes all the memory that the next `step` needs, which then can't run out of it halfway.
    pub fn reserve(&mut self, gradients: &[Option<Tensor>]) -> Result<()> {
        for (parameter, gradient) in self.parameters.iter_mut().zip(gradients) {
            while gradient.is_some() && parameter.scratch.len() < self.layout.scratch {
                parameter.scratch.push(parameter.tensor.f_empty_like()?);
            }
        }
        Ok(())
    }

    /// Updates each parameter that has a gradient, and may change that gradient. `momentum`
    /// replaces the optimizer's momentum or first beta. Unusable arguments change nothing.
    pub fn step(
        &mut self,
        gradients: &[Option<Tensor>],
        lr: f64,
        momentum: Option<f64>,
    ) -> Result<()> {
        let rates = self.rates(lr, momentum)?;
        self.reserve(gradients)?;
        for group in Group::all(&self.layout, &self.parameters, gradients)? {
            rules::update(&self.kind, &group, rates)?;
        }
        self.parameters.iter_mut().for_each(|parameter| parameter.scratch.clear());
        Ok(())
    }

    fn rates(&self, lr: f64, momentum: Option<f64>) -> Result<Rates> {
        if !(lr.is_finite() && lr >= 0.0) {
            return Err(Error::new(format!("the learning rate must be 0 or more, not {lr}")));
        }
        match momentum {
            None => Ok(Rates { lr, momentum: self.kind.momentum().unwrap_or(0.0) }),
            Some(_) if !self.takes_momentum => {
                Err(Error::new("this optimizer has no momentum that a schedule can set"))
            }
            Some(momentum) if (0.0..1.0).contains(&momentum) => Ok(Rates { lr, momentum }),
            Some(momentum) => Err(Error::new(format!(
                "the momentum must be at least 0 and less than 1, not {momentum}"
            ))),
        }
    }
}
