//! An experiment, made in code or read from a file.

use std::path::Path;

use orchestrator_config::experiment::{Refusal, Source};
use orchestrator_supervisor::Supervisor;
use serde::Serialize;

/// The keys of an experiment file. Whatever is wrong with them is the result of running it, with
/// [`Status::Invalid`](crate::Status::Invalid), so building one never fails.
#[derive(Clone, Debug)]
#[must_use]
pub struct Experiment(Result<Source, String>);

impl Experiment {
    /// With no key set but `name`. Paths are relative to the working directory.
    pub fn new(name: &str) -> Self {
        Self::from_toml("").set("name", name)
    }

    /// Paths in `text` are relative to the working directory.
    pub fn from_toml(text: &str) -> Self {
        Self::of(Source::from_text(Path::new("experiment"), text.to_owned()))
    }

    /// Paths in the file are relative to it.
    pub fn open(file: impl AsRef<Path>) -> Self {
        Self::of(Source::open(file.as_ref()))
    }

    /// The one that the run in `folder` has.
    pub fn of_run(folder: impl AsRef<Path>) -> Self {
        Self::of(Supervisor::source_of_run(folder.as_ref()))
    }

    /// As `--set` does. A struct or a map gives a table.
    pub fn set(self, dotted_key: &str, value: impl Serialize) -> Self {
        let origin = format!("set(\"{dotted_key}\")");
        Self(self.0.and_then(|mut source| {
            let value =
                toml::Value::try_from(value).map_err(|error| format!("{origin}: {error}"))?;
            source.set_value(dotted_key, value, origin).map_err(|refusal| refusal.message)?;
            Ok(source)
        }))
    }

    /// Adds a table whose keys keep their defaults, such as `metrics.accuracy`.
    pub fn with(self, dotted_key: &str) -> Self {
        self.set(dotted_key, toml::Table::new())
    }

    fn of(source: Result<Source, Refusal>) -> Self {
        Self(source.map_err(|refusal| refusal.message))
    }

    pub(crate) fn source(&self) -> Result<&Source, Refusal> {
        self.0.as_ref().map_err(Refusal::new)
    }
}
