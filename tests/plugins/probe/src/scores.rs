//! Records the validation metric `score` from a script, so that a test knows each epoch's value.

use orchestrator_plugin::prelude::*;
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Scores {
    /// By epoch, between spaces: as text, since parameters can't be NaN.
    values: String,
    /// By epoch, then by the sample's row.
    samples: Vec<Vec<f64>>,
    goal: Option<Goal>,
}

impl Handler for Scores {
    type Parameters = Self;

    fn new(script: Self, setup: &mut Setup) -> Result<Self> {
        setup.declare_metric("score", script.goal);
        let event =
            if script.samples.is_empty() { EventKind::PhaseEnd } else { EventKind::BatchEnd };
        setup.subscribe(event).phase(Phase::Valid);
        Ok(script)
    }

    fn on_event(&mut self, event: &mut Event) -> Result<()> {
        let epoch = event.epoch() as usize - 1;
        if event.kind() == EventKind::PhaseEnd {
            let value = self.values.split(' ').nth(epoch).context("the script has ended")?;
            event.record("score", value.parse()?);
        }
        for id in event.sample_ids() {
            event.record_sum("score", self.samples[epoch][id.parse::<usize>()?], 1.0);
        }
        Ok(())
    }
}
