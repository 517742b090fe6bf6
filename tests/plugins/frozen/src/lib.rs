//! Plugins that know only version 1.0 of the ABI: its structs, numbers, names and JSON. If a change
//! to the host needs a change here, it breaks users' plugins too.

#![allow(unsafe_code)]

mod abi;
mod wire;

use std::collections::BTreeMap;

use abi::{Library, Plugin, RawValue, kind, topic};
use orchestrator_plugin::tch::{self, Device, Tensor};
use serde::Deserialize;
use serde_json::{Map, Value};
use wire::{EMPTY, Hooks, Wire, describe};

const STEP_END: u32 = 7;
const I64: u32 = 5;
const F32: u32 = 8;

/// Every key must still be there, with its type.
#[derive(Deserialize)]
#[allow(dead_code)]
struct Surroundings {
    name: String,
    rank: u32,
    world_size: u32,
    seed: u64,
    gpus: Vec<usize>,
    run_dir: String,
    base_dir: String,
    data: Value,
    objective: String,
    stages: Vec<String>,
    learning_rates: BTreeMap<String, f64>,
    total_steps: u64,
    steps_per_epoch: u64,
    experiment: Map<String, Value>,
    experiment_toml: String,
}

/// x = 1, 2, 3, 4, with the target 2x.
struct Line;

impl Hooks for Line {
    fn create(wire: &Wire) -> Self {
        wire.put_text(topic::DECLARATION, r#"{"length": 4}"#);
        Self
    }

    fn act(&mut self, wire: &Wire) {
        let indices = wire.array(topic::SAMPLES, "index", I64).into_iter().map(i64::from_le_bytes);
        let x = Tensor::from_slice(&Vec::from_iter(indices.map(|index| index as f32 + 1.0)));
        wire.put_tensor(topic::FIELD, "input", &x);
        wire.put_tensor(topic::FIELD, "target", &(x * 2.0));
    }
}

struct Slope(Tensor);

impl Hooks for Slope {
    fn create(wire: &Wire) -> Self {
        let told: Surroundings =
            serde_json::from_str(&wire.text(topic::SETUP, "surroundings")).unwrap();
        assert_eq!(told.data["fields"]["input"]["dtype"], "f32");
        let device = told.gpus.first().map_or(Device::Cpu, |gpu| Device::Cuda(*gpu));
        let slope = Tensor::zeros([1], (tch::Kind::Float, device)).set_requires_grad(true);
        wire.put_tensor(topic::PARAMETER, "slope", &slope);
        Self(slope)
    }

    fn act(&mut self, wire: &Wire) {
        let output = wire.tensor(topic::FIELD, "input") * &self.0;
        wire.put_tensor(topic::OUTPUT, "output", &output);
        let errors = output - wire.tensor(topic::FIELD, "target");
        wire.put_tensor(topic::LOSS, "squared", &errors.square());
    }
}

/// SGD with momentum, for the slope alone.
struct Heavy {
    momentum: f64,
    slope: Tensor,
    speed: Tensor,
}

impl Hooks for Heavy {
    fn create(wire: &Wire) -> Self {
        let table: Value = serde_json::from_str(&wire.text(topic::SETUP, "parameters")).unwrap();
        let slope = wire.tensor(topic::PARAMETER, "slope");
        let speed = slope.zeros_like();
        wire.put_tensor(topic::BUFFER, "slope.speed", &speed);
        Self { momentum: table["momentum"].as_f64().unwrap(), slope, speed }
    }

    fn act(&mut self, wire: &Wire) {
        let _no_grad = tch::no_grad_guard();
        self.speed *= self.momentum;
        self.speed += wire.tensor(topic::GRADIENT, "slope");
        self.slope -= &self.speed * wire.number(topic::LEARNING_RATE, "lr");
    }
}

/// Counts steps, and sums each epoch's outputs.
struct Counter(f64);

impl Hooks for Counter {
    fn create(wire: &Wire) -> Self {
        let declaration = r#"{
            "subscriptions": [
                {"event": "step_end", "phase": null, "every": 1},
                {"event": "outputs_gathered", "phase": "train", "every": 1}
            ],
            "metrics": {"steps_seen": "max", "train.output_sum": null},
            "follows": {"metric": {"metric": "train.loss", "needs_goal": true}},
            "gather": {"train": ["output"]},
            "length": 0,
            "data": {"fields": {}, "task": null, "classes": []}
        }"#;
        wire.put_text(topic::DECLARATION, declaration);
        Self(0.0)
    }

    fn act(&mut self, wire: &Wire) {
        let (name, number) = if wire.moment().event == STEP_END {
            self.0 += 1.0;
            ("steps_seen", self.0)
        } else {
            let outputs = wire.array(topic::GATHERED, "output", F32).into_iter();
            ("output_sum", outputs.map(f32::from_le_bytes).sum::<f32>().into())
        };
        wire.put(topic::METRIC, name, RawValue { number, weight: 1.0, ..EMPTY });
    }

    fn save_state(&mut self, wire: &Wire) {
        wire.put_text(topic::STATE, &self.0.to_string());
    }

    fn load_state(&mut self, wire: &Wire) {
        self.0 = wire.text(topic::STATE, "saved").parse().unwrap();
    }
}

const PLUGINS: &[*const Plugin] = &[
    &describe::<Line>(kind::DATASET, "line"),
    &describe::<Slope>(kind::MODEL, "slope"),
    &describe::<Heavy>(kind::OPTIMIZER, "heavy"),
    &describe::<Counter>(kind::HANDLER, "counter"),
];

// SAFETY: the descriptor is constant, and points only at constants.
unsafe impl Sync for Library {}

#[unsafe(export_name = "orchestrator_library")]
static LIBRARY: Library = Library {
    size: size_of::<Library>(),
    major: 1,
    minor: 0,
    libtorch: orchestrator_plugin::boundary::LIBTORCH,
    plugin_count: PLUGINS.len() as u32,
    plugins: PLUGINS.as_ptr(),
    attach: None,
};
