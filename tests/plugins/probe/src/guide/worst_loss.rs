use orchestrator_plugin::prelude::*;

pub struct WorstLoss;

impl Handler for WorstLoss {
    type Parameters = NoParameters;

    fn new(_: NoParameters, setup: &mut Setup) -> Result<Self> {
        setup.gather(Phase::Valid, &["loss"]);
        setup.declare_metric("worst_loss", Goal::Min);
        Ok(Self)
    }

    fn on_event(&mut self, event: &mut Event) -> Result<()> {
        let losses = event.gathered_tensor("loss")?;
        event.record("worst_loss", losses.max().double_value(&[]));
        Ok(())
    }
}
