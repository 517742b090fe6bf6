//! What this supervisor's ranks run with, which is found once for all attempts.

use std::collections::BTreeMap;
use std::path::PathBuf;

use orchestrator_config::experiment::{Experiment, Refusal, Source};
use orchestrator_protocol::message::Placement;

use crate::cluster::Setback;
use crate::devices::{self, LocalRanks};
use crate::installation::Installation;

use crate::model_file::ModelFile;
use crate::{Supervisor, Update, digests};

pub struct Equipment {
    pub installation: Installation,
    /// By the dotted key of each plugin's table.
    pub libraries: BTreeMap<String, PathBuf>,
    pub model_file: Option<ModelFile>,
    pub digests: BTreeMap<String, String>,
    pub ranks: LocalRanks,
    /// One for each of its ranks.
    pub placements: Vec<Placement>,
    /// For all of them together.
    pub cores: u32,
}

impl Supervisor<'_> {
    /// It fails only by an interrupt.
    pub(crate) fn equip(
        &mut self,
        source: &Source,
        experiment: &Experiment,
    ) -> Result<Equipment, Setback> {
        let launch = &experiment.launch;
        let available = devices::available(launch);
        let ranks = self.layout.local_ranks(launch, devices::processes(launch, &available));
        // The other nodes may have other numbers, but only whether there are several ranks matters.
        let world_size = ranks.owned.len() as u32 * self.layout.nodes;
        let placements = devices::assign(launch, &available, &ranks, world_size)
            .map_err(|invalid| source.explain(&invalid))?;
        available.shortfall.into_iter().for_each(|cause| self.tell(Update::Warning(cause)));
        if let Some(asked) =
            launch.processes.0.filter(|asked| asked.get() != ranks.total && !self.is_follower())
        {
            self.tell(Update::Warning(format!(
                "`launch.processes` is {asked}, but the launcher has started {} tasks on this machine, and each is one rank",
                ranks.total
            )));
        }
        let (installation, libraries) = self.provide(source, experiment, &placements)??;
        let model_file =
            ModelFile::find(source, experiment, |text| self.tell(Update::Warning(text)));
        let digests = digests::of_plugins(experiment, model_file.as_ref().map(|file| file.digest));
        let usable = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        Ok(Equipment {
            installation,
            libraries,
            model_file,
            digests: digests.map_err(Refusal::because)?,
            ranks,
            placements,
            cores: self.layout.cores(usable),
        })
    }
}
