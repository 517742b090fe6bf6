//! Writes each event that it gets as a line of `TABLE-RANK.jsonl` in the run's folder.

use std::fs::File;
use std::io::Write;

use orchestrator_plugin::Subscription;
use orchestrator_plugin::prelude::*;
use serde::Deserialize;
use serde_json::json;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Parameters {
    /// Default: every event.
    on: Vec<Subscription>,
    /// Asks for this phase's outputs.
    gather: Option<Phase>,
}

pub struct Recorder<const BACKGROUND: bool>(File);

impl<const BACKGROUND: bool> Handler for Recorder<BACKGROUND> {
    type Parameters = Parameters;

    const BACKGROUND: bool = BACKGROUND;

    fn new(Parameters { on, gather }: Parameters, setup: &mut Setup) -> Result<Self> {
        for event in EventKind::ALL.iter().filter(|_| on.is_empty()) {
            setup.subscribe(*event);
        }
        for wanted in on {
            setup.subscribe(wanted.event).every(wanted.every).phase = wanted.phase;
        }
        if let Some(phase) = gather {
            setup.gather(phase, &[OUTPUT]);
        }
        let path = setup.run_dir().join(format!("{}-{}.jsonl", setup.name(), setup.rank()));
        Ok(Self(File::options().create(true).append(true).open(path)?))
    }

    fn on_event(&mut self, event: &mut Event) -> Result<()> {
        let gathered: Vec<_> =
            event.gathered().flat_map(|block| block.sample_ids().to_vec()).collect();
        let line = json!({
            "event": event.kind(),
            "phase": event.phase(),
            "epoch": event.epoch(),
            "step": event.step(),
            "batch": event.batch(),
            "leader": event.is_leader(),
            "metrics": event.metrics(),
            "lr": event.learning_rate("sgd"),
            "ids": event.sample_ids(),
            "gathered": gathered,
            "gradients": event.gradients().len(),
            "has_output": event.output(OUTPUT).is_some(),
            "checkpoint": event.checkpoint(),
            "failure": event.failure(),
        });
        Ok(self.0.write_all(format!("{line}\n").as_bytes())?)
    }
}
