use orchestrator_plugin::Plots;
use orchestrator_plugin::prelude::*;

pub struct Printer {
    plots: Plots,
}

impl Handler for Printer {
    type Parameters = NoParameters;
    const BACKGROUND: bool = true;

    fn new(_: NoParameters, setup: &mut Setup) -> Result<Self> {
        Ok(Self { plots: setup.subscribe_to_plots() })
    }

    fn on_event(&mut self, event: &mut Event) -> Result<()> {
        for (name, value) in event.plotted_metrics(&self.plots) {
            tracing::info!("{}: {value}", self.plots.title(&name));
        }
        Ok(())
    }
}
