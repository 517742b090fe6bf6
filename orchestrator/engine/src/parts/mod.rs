//! What the loop is handed, as traits, and the values that cross them. Native plugins and the
//! tests' fakes implement these; the loop knows neither.

mod batch;
mod event;
mod gpus;
mod gradients;
mod media;
mod model;
mod optimizer;
mod recorder;
mod reply;
mod reporter;
mod shards;
mod source;
mod stop;
mod sync;
mod weights;

use orchestrator_config::options::parts::OptimizerOptions;
use orchestrator_store::checkpoint::Origin;
use orchestrator_vocabulary::RunContext;

pub use batch::{Batch, Field, Fields};
pub use event::{Event, EventData, Gathered, Handler, WeightsView};
pub use gpus::Gpus;
pub use gradients::{Gradients, Normalised, Sums, Weighted};
pub use model::{Forward, Loss, Model, ModelLoss, ModelStep, Outputs, batch_seed};
pub use optimizer::{LazyState, Optimizer, OptimizerState};
pub use orchestrator_loader::Moment;
pub use recorder::{MediaSink, Recorder};
pub use reply::{Replies, Reply, readings};
pub use reporter::Reporter;
pub use shards::Shards;
pub use source::{BatchSource, Data, Draw, Upcoming};
pub use stop::{Result, Stop};
pub use sync::{GradientSync, Trainable, kind_of_sums};
pub use weights::{Alias, Named, Weights, find, names_of, tensors};

pub type OwnOptimizer = (Box<dyn Optimizer>, Vec<String>);

/// Constructs what an experiment names. The loop's thread asks in the order below, and fills in
/// `context` as it learns more. After a failure, another thread may ask for a handler again.
pub trait Parts: Sync {
    /// `origin` is that of the checkpoint that the job starts from.
    fn data(
        &self,
        splits: &[String],
        origin: Option<&Origin>,
        context: &RunContext,
    ) -> Result<Data>;

    fn model(&self, context: &RunContext) -> Result<(Box<dyn Model>, Weights)>;

    /// `key` is the dotted key of its table. `None` for one that runs in an observer instead.
    fn handler(&self, key: &str, context: &RunContext) -> Result<Option<Box<dyn Handler>>>;

    fn optimizer(
        &self,
        key: &str,
        options: &OptimizerOptions,
        parameters: &Named,
        context: &RunContext,
    ) -> Result<Box<dyn Optimizer>>;

    /// An optimizer that the model brings with it, and the names of its parameters.
    fn optimizer_of_model(&self) -> Result<Option<OwnOptimizer>> {
        Ok(None)
    }

    /// For a table that names Python. Its state is kept by the handler of the same key.
    fn loss(&self, key: &str) -> Result<Box<dyn Loss>> {
        Err(Stop::invalid(key, "this worker can't run Python"))
    }

    /// Gives a fuller account of the loop's end, if the user's code has left one elsewhere.
    fn explain(&self, stop: Stop) -> Stop {
        stop
    }

    /// After a stall, from another thread: where the user's code stands, if that can be told.
    fn stack(&self) -> Option<String> {
        None
    }
}
