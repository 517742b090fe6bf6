//! The parts of a run in Rust or C: plugins behind the C ABI, the built-in readers of files, and
//! the built-in optimizers.

mod collector;
mod data;
mod dataset;
mod files;
mod optimizer;
mod plugin;
mod splits;
mod targets;
mod values;
mod views;

use std::sync::Arc;

use orchestrator_config::experiment::Experiment;
use orchestrator_config::options::parts::{OptimizerOptions, UpdateRule};
use orchestrator_loader::{Kind, NoCallbacks, PluginSpec};
use orchestrator_plugin::boundary::LIBTORCH;
use orchestrator_protocol::message::Assignment;
use orchestrator_store::checkpoint::Origin;
use orchestrator_vocabulary::{Declaration, RunContext};

use crate::parts::{Data, Handler, Model, Named, Optimizer, Parts, Reporter, Result, Weights};
pub use collector::Collector;
pub use files::Collate;
use plugin::Plugin;
pub use splits::{Construct, Dataset, Samples};
pub use views::EventView;

pub struct Native<'a> {
    experiment: &'a Experiment,
    assignment: &'a Assignment,
    reporter: Arc<dyn Reporter>,
}

impl<'a> Native<'a> {
    /// Plugins' log lines and signs of progress go to `reporter` for the rest of the process.
    pub fn new(
        experiment: &'a Experiment,
        assignment: &'a Assignment,
        reporter: Arc<dyn Reporter>,
    ) -> Self {
        let (rank, log, progress) = (reporter.rank(), reporter.clone(), reporter.clone());
        orchestrator_loader::provide(
            format!("rank {rank}"),
            rank == 0,
            move |message| log.send(message),
            move || progress.status().heartbeat(),
        );
        Self { experiment, assignment, reporter }
    }

    pub fn dataset(
        &self,
        key: &str,
        context: &RunContext,
    ) -> Result<(Box<dyn Dataset>, Declaration)> {
        let spec = self.spec(key, Kind::Dataset, context);
        let (instance, declaration) =
            spec.construct(spec.load(Some(LIBTORCH))?, &mut NoCallbacks)?;
        let threads = usize::from(declaration.reads_ahead && self.loaders() > 0);
        Ok((Box::new(dataset::PluginDataset::new(instance, threads)), declaration))
    }

    fn spec(&self, key: &str, kind: Kind, context: &RunContext) -> PluginSpec {
        PluginSpec::new(key, kind, self.experiment, self.assignment, context)
    }
}

impl Parts for Native<'_> {
    fn data(
        &self,
        splits: &[String],
        origin: Option<&Origin>,
        context: &RunContext,
    ) -> Result<Data> {
        self.data_with(splits, origin, &|key| self.dataset(key, context), &|_| Ok(None))
    }

    fn model(&self, context: &RunContext) -> Result<(Box<dyn Model>, Weights)> {
        let (spec, mut weights) = (self.spec("model", Kind::Model, context), Collector::default());
        let built = spec.construct(spec.load(Some(LIBTORCH))?, &mut weights)?;
        Ok((Box::new(Plugin::from(built)), weights.into_weights()))
    }

    fn handler(&self, key: &str, context: &RunContext) -> Result<Option<Box<dyn Handler>>> {
        let spec = self.spec(key, Kind::Handler, context);
        let plugin = spec.load(Some(LIBTORCH))?;
        if plugin.is_background() {
            return Ok(None);
        }
        Ok(Some(Box::new(Plugin::from(spec.construct(plugin, &mut NoCallbacks)?))))
    }

    fn optimizer(
        &self,
        key: &str,
        options: &OptimizerOptions,
        parameters: &Named,
        context: &RunContext,
    ) -> Result<Box<dyn Optimizer>> {
        use orchestrator_optimizers::Optimizer as BuiltIn;
        let sets_momentum = options.scheduler.as_ref().is_some_and(|each| each.sets_momentum());
        Ok(match &options.rule {
            UpdateRule::BuiltIn(kind) if sets_momentum => Box::new(BuiltIn::new(kind, parameters)?),
            UpdateRule::BuiltIn(kind) => Box::new(BuiltIn::with_fixed_momentum(kind, parameters)?),
            UpdateRule::Plugin { .. } => Box::new(optimizer::construct(
                &self.spec(key, Kind::Optimizer, context),
                parameters,
            )?),
        })
    }
}
