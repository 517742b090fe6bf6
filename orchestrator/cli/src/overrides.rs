//! The flags that change an experiment, or choose among a run's weights.

use orchestrator_config::experiment::{Refusal, Source};
use orchestrator_supervisor::Which;

#[derive(clap::Args)]
pub struct Overrides {
    /// Change a key of the experiment, as in optimizers.adam.lr=0.01
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub assignments: Vec<String>,
    /// How many worker processes to start
    #[arg(long, value_name = "N")]
    pub processes: Option<u32>,
}

impl Overrides {
    pub fn apply(&self, mut source: Source) -> Result<Source, Refusal> {
        self.assignments.iter().try_for_each(|assignment| source.set(assignment))?;
        if let Some(count) = self.processes {
            source.set_value(
                "launch.processes",
                i64::from(count).into(),
                format!("--processes {count}"),
            )?;
        }
        Ok(source)
    }
}

pub fn which(text: &str) -> Result<Which, String> {
    Ok(match text {
        "best" => Which::Best,
        "last" => Which::Last,
        path => Which::Path(path.into()),
    })
}
