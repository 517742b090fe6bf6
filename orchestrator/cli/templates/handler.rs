use orchestrator_plugin::prelude::*;

/// The keys of its table in the experiment.
#[derive(serde::Deserialize)]
struct Parameters {
    below: f64,
    times: u32,
}

/// Ends the run when the validation loss has been low enough several times in a row.
struct GoodEnough {
    parameters: Parameters,
    streak: u32,
}

impl Handler for GoodEnough {
    type Parameters = Parameters;

    fn new(parameters: Parameters, setup: &mut Setup) -> Result<Self> {
        Invalid::unless(parameters.times > 0, "times", "must be at least 1")?;
        setup.subscribe(EventKind::PhaseEnd).phase(Phase::Valid);
        Ok(Self { parameters, streak: 0 })
    }

    fn on_event(&mut self, event: &mut Event) -> Result<()> {
        let loss = event.metric("loss").context("there is no loss")?;
        let is_low = loss < self.parameters.below;
        self.streak = if is_low { self.streak + 1 } else { 0 };
        if self.streak >= self.parameters.times {
            tracing::info!("a loss of {loss:.3} is good enough");
            event.stop();
        }
        Ok(())
    }

    /// What a checkpoint keeps, so that a resumed run goes on as this one would have.
    fn state(&mut self) -> Option<&mut dyn State> {
        Some(&mut self.streak)
    }
}

export!(handler "PLUGIN_NAME" => GoodEnough);

#[cfg(test)]
mod tests {
    use orchestrator_plugin::testing::*;

    use super::*;

    #[test]
    fn it_stops_after_a_streak_even_across_a_crash() -> Result<()> {
        let setup = TestSetup::new().parameters(json!({ "below": 0.5, "times": 2 }));
        let mut handler = TestHandler::<GoodEnough>::new(&setup)?;
        for (loss, stops) in [(0.4, false), (0.6, false), (0.4, false), (0.3, true)] {
            let event = TestEvent::new(EventKind::PhaseEnd).phase(Phase::Valid);
            assert_eq!(handler.send(&event.metric("loss", loss))?.stop, stops);
            handler.restart()?;
        }
        Ok(())
    }
}
