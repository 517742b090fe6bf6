use orchestrator_plugin::prelude::*;
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Parameters {
    /// Builds the second layer first.
    reversed: bool,
    /// Gives both layers one name.
    one_name: bool,
    /// `constructor`, `step` or `destructor`.
    panic_in: String,
    /// The rank whose second step panics.
    rank: u32,
    /// At each of these events, records `from_EVENT`: 100 plus the step.
    hooks: Vec<EventKind>,
}

/// Two layers of one shape, so that only their names tell them apart.
pub struct Probe {
    layers: [Linear; 2],
    panic_in: String,
}

impl Model for Probe {
    type Parameters = Parameters;

    fn new(parameters: Parameters, vars: &nn::Path, setup: &mut Setup) -> Result<Self> {
        assert!(parameters.panic_in != "constructor", "the model's own words");
        let width = setup.inputs()?;
        let layer = |name| Linear::new(vars / name, width, width);
        let layers = if parameters.reversed {
            let second = layer("second");
            [layer("first"), second]
        } else {
            [layer("first"), layer(if parameters.one_name { "first" } else { "second" })]
        };
        for event in parameters.hooks {
            setup.subscribe(event);
        }
        let panic_in =
            if setup.rank() == parameters.rank { parameters.panic_in } else { String::new() };
        Ok(Self { layers, panic_in })
    }

    fn step(&mut self, step: &mut Step) -> Result<()> {
        assert!(self.panic_in != "step" || step.number() != 2, "the model's own words");
        let [first, second] = &self.layers;
        let output = step.tensor(INPUT)?.apply(first).tanh().apply(second);
        step.output(OUTPUT, &output);
        Ok(())
    }

    fn on_event(&mut self, event: &mut Event) -> Result<()> {
        event.record(&format!("from_{}", event.kind()), 100.0 + event.step() as f64);
        Ok(())
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        assert!(self.panic_in != "destructor", "the model's own words");
    }
}

/// `unused` never runs, and `rare` only for samples whose first feature is above 5.
pub struct Heads {
    common: Linear,
    rare: Linear,
}

impl Model for Heads {
    type Parameters = NoParameters;

    fn new(_: NoParameters, vars: &nn::Path, setup: &mut Setup) -> Result<Self> {
        let (inputs, outputs) = (setup.inputs()?, setup.outputs()?);
        let [common, rare, _] =
            ["common", "rare", "unused"].map(|name| Linear::new(vars / name, inputs, outputs));
        Ok(Self { common, rare })
    }

    fn forward(&mut self, input: &Tensor, _train: bool) -> Tensor {
        let is_rare = input.narrow(1, 0, 1).gt(5.0);
        match is_rare.any().int64_value(&[]) {
            0 => input.apply(&self.common),
            _ => input.apply(&self.common) + input.apply(&self.rare) * is_rare,
        }
    }
}
