//! Drives a plugin in a unit test, with no orchestrator, on the CPU. [`Model`](crate::Model),
//! [`Step`](crate::Step), [`Handler`](crate::Handler), [`Dataset`](crate::Dataset) and
//! [`Optimizer`](crate::Optimizer) have examples.
//!
//! The plugin runs through the same code as in a run, but its errors and panics reach the test as
//! they are. All of a process's threads share libtorch's generator, and cargo runs tests side by
//! side: random draws repeat only while no test draws outside these types.

mod dataset;
mod event;
mod model;
mod optimizer;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use dataset::{TestBatch, TestDataset};
pub use event::TestEventTensors;
pub use model::{Stepped, TestModel};
pub use optimizer::TestOptimizer;
use orchestrator_abi::TensorRef;
use orchestrator_plugin_base::boundary::Hooks;
use orchestrator_plugin_base::boundary::stand_in::{Offer, Owned, OwnedTensor, Puts};
use orchestrator_plugin_base::testing::Driver;
pub use orchestrator_plugin_base::testing::{Reply, TestEvent, TestHandler, TestSetup, json};
use tch::Tensor;

use crate::tensors::{adopt, lend};
use crate::{Context, Result};

struct Kept(Tensor);

impl OwnedTensor for Kept {
    fn lend(&self) -> Option<TensorRef<'_>> {
        lend(&self.0).tensor
    }
}

fn keep(tensor: TensorRef) -> Rc<dyn OwnedTensor> {
    Rc::new(Kept(adopt(tensor)))
}

fn owned(tensor: &Tensor) -> Owned {
    Owned { tensor: lend(tensor).tensor.map(keep), ..Owned::default() }
}

fn tensor_of(kept: &Option<Rc<dyn OwnedTensor>>) -> Option<Tensor> {
    kept.as_ref()?.lend().map(adopt)
}

fn tensors_in(puts: &Puts, topic: u32) -> BTreeMap<String, Tensor> {
    let of_topic = puts.iter().filter(|(each, ..)| *each == topic);
    of_topic
        .filter_map(|(_, name, value)| Some((name.clone(), tensor_of(&value.tensor)?)))
        .collect()
}

fn texts_in(puts: &Puts, topic: u32) -> BTreeMap<String, Vec<String>> {
    let of_topic = puts.iter().filter(|(each, ..)| *each == topic);
    of_topic.filter_map(|(_, name, value)| Some((name.clone(), value.texts.clone()?))).collect()
}

/// Seeds libtorch's generator, and keeps other tests' plugins from it until the guard is dropped.
fn seeded(setup: &TestSetup, step: u64) -> MutexGuard<'static, ()> {
    static GENERATOR: Mutex<()> = Mutex::new(());
    let guard = GENERATOR.lock().unwrap_or_else(PoisonError::into_inner);
    tch::manual_seed(mix([setup.run_context().seed, step]) as i64);
    guard
}

/// libtorch keeps only the low 32 bits of a seed, so every part must reach those.
fn mix<const N: usize>(parts: [u64; N]) -> u64 {
    let stir =
        |hash: u64, part: u64| (hash ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32);
    parts.into_iter().fold(1, stir)
}

fn construct<H: Hooks>(setup: &TestSetup, offer: Offer) -> Result<Driver<H>> {
    let _generator = seeded(setup, 0);
    Driver::new(setup, offer, Some(keep))
}

/// Builds the plugin anew, and gives the tensors that it makes their former values.
fn restart<H: Hooks>(driver: &mut Driver<H>) -> Result<()> {
    let before = std::mem::take(&mut driver.made);
    let _generator = seeded(&driver.setup, 0);
    driver.restart()?;
    for (topic, name, value) in &driver.made {
        let Some(tensor) = tensor_of(&value.tensor) else { continue };
        let former = before.iter().find(|former| (&former.0, &former.1) == (topic, name));
        let former = former.and_then(|(.., value)| tensor_of(&value.tensor));
        let former = former.with_context(|| format!("`{name}` wasn't there before the restart"))?;
        tensor.detach().f_copy_(&former.detach())?;
    }
    Ok(())
}

/// `unwrap_err` needs it, and a plugin needn't have it.
macro_rules! debug {
    ($($name:ident),*) => {$(
        impl<P> std::fmt::Debug for $name<P> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}

debug!(TestDataset, TestModel, TestOptimizer);
