//! Where a plugin's tensors go.

use tch::{Device, nn};

use crate::Setup;
use crate::sealed::Sealed;
use crate::variables::variables;

pub trait SetupDevices: Sealed {
    /// Where batches arrive, and where a model's `vars` puts its parameters.
    fn device(&self) -> Device;

    /// All of this process's, with [`device`](Self::device) first: `launch.gpus_per_process` GPUs,
    /// or else the CPU alone.
    fn devices(&self) -> Vec<Device>;
}

impl SetupDevices for Setup {
    fn device(&self) -> Device {
        self.gpus().first().map_or(Device::Cpu, |gpu| Device::Cuda(*gpu))
    }

    fn devices(&self) -> Vec<Device> {
        let others = self.gpus().iter().skip(1).map(|gpu| Device::Cuda(*gpu));
        [self.device()].into_iter().chain(others).collect()
    }
}

pub trait PathDevices: Sealed {
    /// Builds layers on `device`. They get the names that they would under this path, so a
    /// checkpoint doesn't depend on where they are. The model moves its own activations.
    ///
    /// ```
    /// use orchestrator_plugin::prelude::*;
    /// use orchestrator_plugin::testing::*;
    ///
    /// struct Split {
    ///     body: Linear,
    ///     head: nn::SequentialT,
    ///     last: Device,
    /// }
    ///
    /// impl Model for Split {
    ///     type Parameters = NoParameters;
    ///
    ///     fn new(_: NoParameters, vars: &nn::Path, setup: &mut Setup) -> Result<Self> {
    ///         let last = *setup.devices().last().context("no device")?;
    ///         let head = (vars / "head").on_device(last, |vars| {
    ///             let frozen = Linear::new(vars / "frozen", 8, 2);
    ///             let _ = frozen.weight.set_requires_grad(false);
    ///             nn::seq_t().add(frozen).add(BatchNorm::new(vars / "norm", 2))
    ///         });
    ///         Ok(Self { body: Linear::new(vars / "body", setup.inputs()?, 8), head, last })
    ///     }
    ///
    ///     fn forward(&mut self, input: &Tensor, train: bool) -> Tensor {
    ///         input.apply(&self.body).to_device(self.last).apply_t(&self.head, train)
    ///     }
    /// }
    ///
    /// let model = TestModel::<Split>::new(&TestSetup::new().input(&[4]))?;
    /// assert!(model.parameters()["head.frozen.bias"].requires_grad());
    /// assert!(!model.parameters()["head.frozen.weight"].requires_grad());
    /// assert!(model.buffers().contains_key("head.norm.running_mean"));
    /// # Ok::<(), orchestrator_plugin::Error>(())
    /// ```
    fn on_device<T>(&self, device: Device, build: impl FnOnce(&nn::Path) -> T) -> T;
}

impl PathDevices for nn::Path<'_> {
    fn on_device<T>(&self, device: Device, build: impl FnOnce(&nn::Path) -> T) -> T {
        // A store has one device, but holds any tensor that it is given.
        let store = nn::VarStore::new(device);
        let built = build(&store.root());
        for (name, tensor, is_parameter) in variables(&store) {
            let mut parts = name.split('.');
            let leaf = parts.next_back().unwrap_or_default();
            let path = parts.fold(self.clone(), |path, part| path.sub(part));
            let is_frozen = is_parameter && !tensor.requires_grad();
            let added = path.add(leaf, tensor, is_parameter);
            if is_frozen {
                let _ = added.set_requires_grad(false);
            }
        }
        built
    }
}
