use orchestrator_plugin::prelude::*;

pub const NOISE: &str = "noise";
pub const NOISE_SIZE: i64 = 4;

/// Points on the unit circle.
#[derive(serde::Deserialize)]
pub struct Ring {
    samples: u64,
}

impl Dataset for Ring {
    type Parameters = Self;

    fn new(ring: Self, _setup: &mut Setup) -> Result<Self> {
        Ok(ring)
    }

    fn length(&self) -> u64 {
        self.samples
    }

    /// The generator's noise is drawn here, where it depends on the sample and not on the process.
    fn sample(&mut self, _request: &SampleRequest) -> Result<Sample> {
        let draw = Tensor::randn([2 + NOISE_SIZE], (Kind::Float, Device::Cpu));
        let (point, noise) = (draw.narrow(0, 0, 2), draw.narrow(0, 2, NOISE_SIZE));
        Ok(Sample::new().tensor(INPUT, &point / point.norm()).tensor(NOISE, noise))
    }
}
