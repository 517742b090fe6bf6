use orchestrator_plugin::prelude::*;

const RINGS: u64 = 3;

/// Points on rings, each of which is a class. Its fields are the keys of its split's table.
#[derive(serde::Deserialize)]
struct Rings {
    samples: u64,
}

impl Dataset for Rings {
    type Parameters = Self;

    fn new(rings: Self, setup: &mut Setup) -> Result<Self> {
        setup.declare_classes(0..RINGS);
        Ok(rings)
    }

    fn length(&self) -> u64 {
        self.samples
    }

    /// Must depend on `request` alone, by which libtorch's generator has been seeded.
    fn sample(&mut self, request: &SampleRequest) -> Result<Sample> {
        let ring = request.index % RINGS;
        let (sin, cos) = (request.index as f32).sin_cos();
        let mut point = Tensor::from_slice(&[cos, sin]) * (ring as f64 + 0.5);
        if request.phase == Phase::Train {
            point += point.randn_like() * 0.1;
        }
        let target = Tensor::from(ring as i64);
        Ok(Sample::new().tensor(INPUT, point).tensor(TARGET, target))
    }
}

export!(dataset "PLUGIN_NAME" => Rings);

#[cfg(test)]
mod tests {
    use orchestrator_plugin::testing::*;

    use super::*;

    #[test]
    fn only_training_samples_are_noisy() -> Result<()> {
        let setup = TestSetup::new().parameters(json!({ "samples": 10 }));
        let mut data = TestDataset::<Rings>::new(&setup)?;
        let exact = Tensor::from_slice2(&[[0.5_f32, 0.0]]);
        assert_eq!(data.batch(&[0], Phase::Valid, 1)?.tensors[INPUT], exact);
        assert_ne!(data.batch(&[0], Phase::Train, 1)?.tensors[INPUT], exact);
        Ok(())
    }
}
