use orchestrator_plugin::prelude::*;

pub struct Listener;

impl Handler for Listener {
    type Parameters = NoParameters;

    fn new(_: NoParameters, setup: &mut Setup) -> Result<Self> {
        setup.subscribe(EventKind::StepEnd).every(100);
        setup.subscribe(EventKind::PhaseScored).phase(Phase::Valid);
        Ok(Self)
    }

    fn on_event(&mut self, event: &mut Event) -> Result<()> {
        tracing::info!("{} at {}", event.kind(), event.step());
        Ok(())
    }
}
