//! A dataset that may be read ahead.

use orchestrator_plugin::prelude::*;

#[derive(serde::Deserialize)]
pub struct Ahead {
    samples: u64,
    fails_at: Option<u64>,
    /// The thread that constructed it, which is the loop's.
    #[serde(skip)]
    home: Option<std::thread::ThreadId>,
}

impl Dataset for Ahead {
    type Parameters = Self;
    const READ_AHEAD: bool = true;

    fn new(parameters: Self, setup: &mut Setup) -> Result<Self> {
        setup.declare_classes(["even", "odd"]);
        Ok(Self { home: Some(std::thread::current().id()), ..parameters })
    }

    fn length(&self) -> u64 {
        self.samples
    }

    /// Its id tells where it was read.
    fn sample(&mut self, request: &SampleRequest) -> Result<Sample> {
        ensure!(self.fails_at != Some(request.index), "as planned");
        let is_home = self.home == Some(std::thread::current().id());
        let input = Tensor::from_slice(&[(request.seed % 100) as f32 / 100.0, 1.0]);
        let sample = Sample::new().id(format!(
            "{}-{}",
            if is_home { "loop" } else { "ahead" },
            request.index
        ));
        Ok(sample.tensor(INPUT, input).tensor(TARGET, (request.index as i64 % 2).into()))
    }
}
