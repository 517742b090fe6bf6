use std::f64::consts::TAU;

use orchestrator_plugin::prelude::*;

const ARMS: u64 = 3;

/// Points on interleaved spirals, each of which is a class.
#[derive(serde::Deserialize)]
pub struct Spirals {
    samples: u64,
}

impl Dataset for Spirals {
    type Parameters = Self;

    fn new(spirals: Self, setup: &mut Setup) -> Result<Self> {
        setup.declare_classes(0..ARMS);
        Ok(spirals)
    }

    fn length(&self) -> u64 {
        self.samples
    }

    fn sample(&mut self, request: &SampleRequest) -> Result<Sample> {
        let arm = request.index % ARMS;
        let radius = 0.2 + request.index as f64 / self.samples as f64;
        let (sin, cos) = (TAU * (radius + arm as f64 / ARMS as f64)).sin_cos();
        let point = Tensor::from_slice(&[cos as f32, sin as f32]) * radius;
        let noisy = point.randn_like() * 0.03 + point;
        Ok(Sample::new().tensor(INPUT, noisy).tensor(TARGET, Tensor::from(arm as i64)))
    }
}
