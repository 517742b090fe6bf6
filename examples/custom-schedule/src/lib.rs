//! A handler that sets its own learning-rate schedule: hold the rate, then cool down along 1 − √x.

mod spirals;

use std::collections::BTreeMap;

use orchestrator_plugin::prelude::*;
use spirals::Spirals;

#[derive(serde::Deserialize)]
struct Parameters {
    /// The share of the run over which the rate falls.
    share: f64,
}

/// The rate follows from the step alone, so there is no state for a checkpoint to keep.
struct Cooldown {
    full_rates: BTreeMap<String, f64>,
    first_step: f64,
    steps: f64,
}

impl Handler for Cooldown {
    type Parameters = Parameters;

    fn new(Parameters { share }: Parameters, setup: &mut Setup) -> Result<Self> {
        Invalid::unless(share > 0.0 && share <= 1.0, "share", "must be above 0, and at most 1")?;
        // A resumed run may have another length or rate, which must count from its first step.
        setup.subscribe(EventKind::RunStart);
        setup.subscribe(EventKind::StepEnd);
        let total = setup.total_steps() as f64;
        let full_rates = setup.learning_rates().clone();
        Ok(Self { full_rates, first_step: total * (1.0 - share), steps: total * share })
    }

    fn on_event(&mut self, event: &mut Event) -> Result<()> {
        let cooled = ((event.step() as f64 - self.first_step) / self.steps).clamp(0.0, 1.0);
        for (optimizer, rate) in &self.full_rates {
            event.set_learning_rate(optimizer, rate * (1.0 - cooled.sqrt()));
        }
        Ok(())
    }
}

export!(handler "cooldown" => Cooldown, dataset "spirals" => Spirals);
