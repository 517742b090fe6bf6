use orchestrator_plugin::prelude::*;

#[derive(serde::Deserialize)]
pub struct Parameters {
    optimizer: String,
}

/// Halves a learning rate whenever the training loss rises.
pub struct Halver {
    optimizer: String,
    previous: f64,
}

impl Handler for Halver {
    type Parameters = Parameters;

    fn new(Parameters { optimizer }: Parameters, setup: &mut Setup) -> Result<Self> {
        let exists = setup.learning_rates().contains_key(&optimizer);
        Invalid::unless(exists, "optimizer", "there is no such optimizer")?;
        setup.subscribe(EventKind::PhaseScored).phase(Phase::Train);
        Ok(Self { optimizer, previous: f64::INFINITY })
    }

    fn on_event(&mut self, event: &mut Event) -> Result<()> {
        let loss = event.metric("loss").context("no loss")?;
        if loss > std::mem::replace(&mut self.previous, loss) {
            let rate = event.learning_rate(&self.optimizer).context("no rate")? / 2.0;
            event.set_learning_rate(&self.optimizer, rate);
            tracing::info!("the rate is now {rate}");
        }
        Ok(())
    }

    fn state(&mut self) -> Option<&mut dyn State> {
        Some(&mut self.previous)
    }
}
