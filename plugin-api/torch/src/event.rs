//! What an event offers beyond plain data.

use orchestrator_abi::topic;
use tch::Tensor;

use crate::sealed::Sealed;
use crate::tensors::{lend, tensor, tensor_from, tensors};
use crate::{Block, Context, Event, Result};

/// A handler gets copies of the parameters and buffers. It may change gradients in place, alike on
/// all ranks, and nothing else. Tensors are on the model's devices; only gathered ones are always
/// on the CPU.
pub trait EventTensors: Sealed {
    /// Sorted by name.
    fn parameters(&self) -> Vec<(String, Tensor)>;

    fn buffers(&self) -> Vec<(String, Tensor)>;

    /// At `GradientsReady`, by parameter name. A parameter that no rank used has none.
    fn gradients(&self) -> Vec<(String, Tensor)>;

    /// In a batch: a field of this rank's share, unless that is empty.
    fn field(&self, name: &str) -> Option<Tensor>;

    /// At `BatchEnd`: an output of this rank's share, unless that is empty.
    fn output(&self, name: &str) -> Option<Tensor>;

    /// At `OutputsGathered`: a field of every sample, in data order, if all have one shape.
    fn gathered_tensor(&self, field: &str) -> Result<Tensor>;

    /// As [`Step::record_histogram`](crate::Step::record_histogram).
    fn record_tensor_histogram(&mut self, name: &str, values: &Tensor);

    /// As [`Step::record_image`](crate::Step::record_image).
    fn record_tensor_image(&mut self, name: &str, image: &Tensor);
}

impl EventTensors for Event<'_> {
    fn parameters(&self) -> Vec<(String, Tensor)> {
        tensors(self.call(), topic::PARAMETER)
    }

    fn buffers(&self) -> Vec<(String, Tensor)> {
        tensors(self.call(), topic::BUFFER)
    }

    fn gradients(&self) -> Vec<(String, Tensor)> {
        tensors(self.call(), topic::GRADIENT)
    }

    fn field(&self, name: &str) -> Option<Tensor> {
        tensor(self.call(), topic::FIELD, name)
    }

    fn output(&self, name: &str) -> Option<Tensor> {
        tensor(self.call(), topic::OUTPUT, name)
    }

    fn gathered_tensor(&self, field: &str) -> Result<Tensor> {
        let blocks: Option<Vec<_>> = self.gathered().map(|block| block.tensor(field)).collect();
        let blocks = blocks.with_context(|| format!("no tensor `{field}` was gathered"))?;
        Tensor::f_cat(&blocks, 0)
            .with_context(|| format!("`{field}` differs in shape between batches"))
    }

    fn record_tensor_histogram(&mut self, name: &str, values: &Tensor) {
        self.call().put(topic::HISTOGRAM, name, &lend(values));
    }

    fn record_tensor_image(&mut self, name: &str, image: &Tensor) {
        self.call().put(topic::IMAGE, name, &lend(image));
    }
}

pub trait BlockTensors: Sealed {
    /// On the CPU.
    fn tensor(&self, field: &str) -> Option<Tensor>;
}

impl BlockTensors for Block<'_> {
    fn tensor(&self, field: &str) -> Option<Tensor> {
        self.with_array(field, tensor_from)
    }
}
