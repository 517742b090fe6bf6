use orchestrator_plugin::prelude::*;

#[derive(serde::Deserialize)]
pub struct Noise {
    samples: u64,
}

impl Dataset for Noise {
    type Parameters = Self;

    fn new(parameters: Self, _: &mut Setup) -> Result<Self> {
        Ok(parameters)
    }

    fn length(&self) -> u64 {
        self.samples
    }

    fn sample(&mut self, request: &SampleRequest) -> Result<Sample> {
        let input = Tensor::randn([4], (Kind::Float, Device::Cpu)); // seeded for this request
        Ok(Sample::new().id(format!("noise-{}", request.index)).tensor(INPUT, input))
    }
}
