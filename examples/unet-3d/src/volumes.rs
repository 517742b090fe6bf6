use orchestrator_plugin::prelude::*;

const FLOAT: (Kind, Device) = (Kind::Float, Device::Cpu);

/// Made-up scans: a bright ball with a dark core, under noise.
#[derive(serde::Deserialize)]
pub struct Volumes {
    samples: u64,
    side: i64,
    /// The side of the part that training sees.
    patch: i64,
}

impl Dataset for Volumes {
    type Parameters = Self;

    fn new(volumes: Self, setup: &mut Setup) -> Result<Self> {
        let fits = (1..=volumes.side).contains(&volumes.patch);
        Invalid::unless(fits, "patch", "must be from 1 to `side`")?;
        setup.declare_classes(["background", "organ", "lesion"]);
        Ok(volumes)
    }

    fn length(&self) -> u64 {
        self.samples
    }

    fn sample(&mut self, request: &SampleRequest) -> Result<Sample> {
        // Coordinates run from 0 to 1.
        let axis = Tensor::linspace(0, 1, self.side, FLOAT);
        let places = Tensor::stack(&Tensor::meshgrid_indexing(&[&axis; 3], "ij"), -1);
        let centre = Tensor::rand([3], FLOAT) * 0.3 + 0.35;
        let radius = Tensor::rand([1], FLOAT) * 0.1 + 0.25;
        let distance = (places - centre).norm_scalaropt_dim(2, [-1], false) / radius;
        let [organ, lesion] = [1.0, 0.5].map(|edge| distance.lt(edge).to_kind(Kind::Int64));
        let mut image = distance.randn_like() * 0.5 + &organ - &lesion * 2;
        let mut labels = organ + lesion;

        if request.phase == Phase::Train {
            for axis in 0..3 {
                let start = Tensor::randint(self.side - self.patch + 1, [], FLOAT).int64_value(&[]);
                image = image.narrow(axis, start, self.patch);
                labels = labels.narrow(axis, start, self.patch);
            }
        }
        Ok(Sample::new().tensor(INPUT, image.unsqueeze(0)).tensor(TARGET, labels))
    }
}
