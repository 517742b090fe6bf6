use orchestrator_plugin::prelude::*;

/// Gives each epoch's validation the `score` that a test chose for it.
#[derive(serde::Deserialize)]
pub struct Scripted {
    /// As text, so that one can be NaN.
    scores: Vec<String>,
}

impl Handler for Scripted {
    type Parameters = Self;

    fn new(scripted: Self, setup: &mut Setup) -> Result<Self> {
        setup.declare_metric("score", Goal::Min);
        setup.subscribe(EventKind::PhaseEnd).phase(Phase::Valid);
        Ok(scripted)
    }

    fn on_event(&mut self, event: &mut Event) -> Result<()> {
        event.record("score", self.scores[event.epoch() as usize - 1].parse()?);
        Ok(())
    }
}
