//! Frozen parameters are neither copied for a commit nor for a snapshot. But a model may change one
//! itself, as it does a teacher network's, and that must be noticed.

use tch::Tensor;

use crate::parts::{Gpus, Weights};

/// The values that are compared in each, since libtorch doesn't count changes made through `.data`.
const PROBED: i64 = 64;

#[derive(Default)]
pub struct FrozenWatch {
    /// Each with libtorch's count of its changes.
    versions: Vec<(Tensor, i64)>,
    probes: Vec<Tensor>,
    values: Option<Tensor>,
}

impl FrozenWatch {
    pub fn new(weights: &Weights) -> Self {
        let frozen = weights.parameters.iter().filter(|(_, each)| !each.requires_grad());
        let versions =
            Vec::from_iter(frozen.map(|(_, each)| (each.shallow_clone(), each.internal_version())));
        let probe = |(tensor, _): &(Tensor, i64)| {
            let count = PROBED.min(tensor.numel() as i64);
            tensor.f_as_strided([count], [tensor.numel() as i64 / count.max(1)], None).ok()
        };
        let probes = Vec::from_iter(versions.iter().filter_map(probe));
        let watch = Self { values: None, versions, probes };
        Self { values: watch.probe(&Gpus::default()), ..watch }
    }

    pub fn is_watching(&self) -> bool {
        !self.versions.is_empty()
    }

    /// A download of the values as they are now.
    pub fn probe(&self, awaited: &Gpus) -> Option<Tensor> {
        let probes = self.probes.first().map(|_| &self.probes)?;
        Some(awaited.download(&Tensor::f_cat(probes, 0).ok()?))
    }

    /// Without a `probe` it takes one. In doubt it says yes, which only costs the copies.
    pub fn has_changed(&self, probe: Option<Tensor>) -> bool {
        let now = || probe.or_else(|| self.probe(&Gpus::default()));
        let is_same = || now()?.f_equal(self.values.as_ref()?).ok();
        self.versions.iter().any(|(tensor, version)| tensor.internal_version() != *version)
            || (self.is_watching() && is_same() != Some(true))
    }
}
