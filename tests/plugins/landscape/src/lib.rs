//! A model for the tests of sweeps. After `epoch` epochs its `height` is
//! `branin(x, y) + slope / epoch`, from `[variables]`; it also has one weight that really trains.

use std::path::PathBuf;
use std::time::Duration;

use orchestrator_plugin::prelude::*;

#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct Parameters {
    /// Added to the height.
    floors: u32,
    /// From the second epoch; `nan_height` from the first.
    fault: Option<Fault>,
    /// The third epoch of a run named in this folder waits until that file is gone. It leaves
    /// `RUN.waiting` beside it.
    gates: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
enum Fault {
    None,
    Panic,
    Abort,
    Stall,
    NanLoss,
    NanHeight,
}

struct Landscape {
    weight: Tensor,
    floor: f64,
    slope: f64,
    fault: Option<Fault>,
    gate: Option<PathBuf>,
}

fn branin(x: f64, y: f64) -> f64 {
    use std::f64::consts::PI;
    let valley = y - 5.1 / (4.0 * PI * PI) * x * x + 5.0 / PI * x - 6.0;
    valley * valley + 10.0 * (1.0 - 1.0 / (8.0 * PI)) * x.cos() + 10.0
}

impl Model for Landscape {
    type Parameters = Parameters;

    fn new(parameters: Parameters, vars: &nn::Path, setup: &mut Setup) -> Result<Self> {
        setup.declare_metric("height", Goal::Min);
        setup.declare_metric("depth", Goal::Max);
        let variable = |name| setup.variable::<f64>(name).map(Option::unwrap_or_default);
        let run = setup.run_dir().file_name().unwrap_or_default();
        Ok(Self {
            weight: vars.randn_standard("weight", &[1]),
            floor: branin(variable("x")?, variable("y")?) + f64::from(parameters.floors),
            slope: variable("slope")?,
            fault: parameters.fault,
            gate: parameters.gates.map(|folder| setup.resolve(folder).join(run)),
        })
    }

    fn step(&mut self, step: &mut Step) -> Result<()> {
        let mut height = self.floor + self.slope / step.epoch().max(1) as f64;
        let mut errors = step.tensor(INPUT)?.select(1, 0) * &self.weight - 1.0;
        match self.fault {
            Some(Fault::NanHeight) => height = f64::NAN,
            _ if step.epoch() < 2 => {}
            Some(Fault::Panic) => panic!("fell off a cliff"),
            Some(Fault::Abort) => std::process::abort(),
            Some(Fault::Stall) => std::thread::sleep(Duration::MAX),
            Some(Fault::NanLoss) => errors = &errors * f64::NAN,
            Some(Fault::None) | None => {}
        }
        if let Some(gate) = self.gate.as_ref().filter(|gate| step.epoch() == 3 && gate.exists()) {
            std::fs::write(gate.with_extension("waiting"), "")?;
            while gate.exists() {
                std::thread::sleep(Duration::from_millis(5));
            }
        }
        step.loss("error", errors.square());
        step.record_sum("height", height, 1.0);
        step.record_sum("depth", -height, 1.0);
        Ok(())
    }
}

export!(model "landscape" => Landscape);
