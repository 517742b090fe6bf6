//! From an experiment's table to a constructed plugin, as often as a crash makes that necessary.

use std::path::PathBuf;

use orchestrator_config::experiment::Experiment;
use orchestrator_protocol::message::{Assignment, Cause};
use orchestrator_vocabulary::{Declaration, Invalid, RunContext};

use crate::instance::Arguments;
use crate::{HostCallbacks, Instance, Kind, Plugin, library};

#[derive(Clone)]
pub struct PluginSpec {
    /// The dotted key of the plugin's table.
    pub key: String,
    pub kind: Kind,
    library: PathBuf,
    name: Option<String>,
    arguments: Arguments,
}

impl PluginSpec {
    /// # Panics
    /// If `key` isn't one of [`Experiment::plugins`].
    pub fn new(
        key: &str,
        kind: Kind,
        experiment: &Experiment,
        assignment: &Assignment,
        run_context: &RunContext,
    ) -> Self {
        let options = experiment.plugins()[key];
        let table = key.split_once('.').map_or(key, |(_, name)| name);
        let mut parameters = options.parameters.clone();
        if let Some(file) = assignment.model_file.as_ref().filter(|_| kind == Kind::Model) {
            parameters.insert("path".into(), file.display().to_string().into());
        }
        let arguments = Arguments {
            parameters: serde_json::to_string(&parameters).unwrap_or_default(),
            variables: serde_json::to_string(&experiment.variables).unwrap_or_default(),
            run_context: RunContext {
                name: table.to_owned(),
                experiment: serde_json::to_value(experiment.to_table()).unwrap_or_default(),
                experiment_toml: assignment.experiment.clone(),
                ..run_context.clone()
            },
        };
        Self {
            key: key.to_owned(),
            kind,
            library: assignment.libraries[key].clone(),
            name: options.name.clone(),
            arguments,
        }
    }

    /// `libtorch` is the version in this process, if it has one.
    pub fn load(&self, libtorch: Option<[u32; 3]>) -> Result<Plugin, Cause> {
        let table = &self.arguments.run_context.name;
        let plugin = library::load(&self.library, self.kind, self.name.as_deref(), table, libtorch);
        plugin.map_err(|why| Invalid::new("plugin", why).within(&self.key).into())
    }

    /// `tensors` takes care of the topics beyond the arguments and the declaration.
    pub fn construct(
        &self,
        plugin: Plugin,
        tensors: &mut dyn HostCallbacks,
    ) -> Result<(Instance, Declaration), Cause> {
        Instance::create(plugin, &self.arguments, tensors).map_err(|fault| {
            match (&fault.key, fault.shortage()) {
                (Some(key), _) => Invalid::new(key, &fault.message).within(&self.key).into(),
                (None, Some(shortage)) => {
                    Invalid::new(&self.key, format!("it is too large for the memory: {shortage}"))
                        .into()
                }
                (None, None) => Cause { key: Some(self.key.clone()), ..fault.into() },
            }
        })
    }
}
