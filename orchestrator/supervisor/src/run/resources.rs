//! What this supervisor's ranks run with, which is found once for all attempts.

use std::collections::BTreeMap;
use std::path::PathBuf;

use orchestrator_config::experiment::{Experiment, Refusal, Source};
use orchestrator_install::{self as install, Host, Installation, Needs, Preference, StartError};
use orchestrator_protocol::message::Placement;

use super::context::Context;
use super::digests;
use super::model_file::ModelFile;
use crate::cluster::Readiness;
use crate::devices::{self, LocalRanks};

pub struct Resources {
    pub installation: Installation,
    /// By the dotted key of each plugin's table.
    pub libraries: BTreeMap<String, PathBuf>,
    pub model_file: Option<ModelFile>,
    pub digests: BTreeMap<String, String>,
    pub ranks: LocalRanks,
    /// One for each of its ranks.
    pub placements: Vec<Placement>,
    pub gpu_models: Vec<String>,
    /// For all of them together.
    pub cores: u32,
    pub machines_cores: u32,
}

impl Resources {
    /// Fetches and builds what is missing. It fails only by an interrupt.
    pub fn find(
        context: &mut Context,
        source: &Source,
        experiment: &Experiment,
    ) -> Result<Self, StartError> {
        let launch = &experiment.launch;
        let available = devices::available(launch);
        // On one machine, `auto` leaves the GPUs alone that would have no shard.
        let is_free = launch.processes.0.is_none() && context.layout.nodes == 1;
        let most = experiment.training.shards.filter(|_| is_free).unwrap_or(u32::MAX);
        let fitting = devices::processes(launch, &available).min(most);
        let ranks = context.layout.local_ranks(launch, fitting);
        // The other nodes may have other numbers, but only whether there are several ranks matters.
        let world_size = ranks.owned.len() as u32 * context.layout.nodes;
        let placements = devices::assign(launch, &available, &ranks, world_size)
            .map_err(|invalid| source.explain(&invalid))?;
        available.shortfall.into_iter().for_each(|cause| context.warn(cause));
        if let Some(asked) = launch
            .processes
            .0
            .filter(|asked| asked.get() != ranks.total && context.layout.node == 0)
        {
            context.warn(format!(
                "`launch.processes` is {asked}, but the launcher has started {} tasks on this \
                 machine, and each is one rank",
                ranks.total
            ));
        }
        let cuda = placements.iter().any(|place| !place.gpus.is_empty());
        let needs = Needs { cuda, nccl: placements.iter().any(|place| place.nccl) };
        let preference = match experiment.names_python() {
            true => Preference::Hosting(launch.python.clone()),
            false => Preference::Any,
        };
        let installation = install::set_up(context, needs, &preference)?;
        let libraries = install::libraries(context, source, experiment, &installation)?;
        let model_file = ModelFile::find(source, experiment, |text| context.warn(text));
        let digests = digests::of_plugins(experiment, model_file.as_ref().map(|file| file.digest));
        let usable = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        Ok(Self {
            installation,
            libraries,
            model_file,
            digests: digests.map_err(Refusal::because)?,
            ranks,
            placements,
            gpu_models: available.models,
            cores: context.layout.cores(usable),
            machines_cores: context.layout.machines_cores(usable),
        })
    }

    /// What other nodes need to know of them.
    pub fn readiness(&self, experiment: &Experiment) -> Readiness {
        let place = &self.placements[0];
        let devices = match (place.gpus.len(), place.nccl) {
            (0, _) => "the CPU".to_owned(),
            (count, nccl) => format!("{count} GPUs over {}", if nccl { "NCCL" } else { "Gloo" }),
        };
        let plugins = self.digests.iter();
        let plugins = plugins.map(|(key, it)| (digests::subject(experiment, key), it.clone()));
        let properties = plugins.chain([("what a rank runs on".to_owned(), devices)]).collect();
        let ranks = self.placements.len() as u32;
        Readiness { ranks, cores: self.cores, properties, local_run: None }
    }
}
