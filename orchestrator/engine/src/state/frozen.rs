//! Frozen parameters are neither copied for a commit nor for a snapshot. But a model may change one
//! itself, as it does a teacher network's, and that must be noticed.

use tch::Tensor;

use crate::parts::Weights;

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
        Self { values: read(&probes), versions, probes }
    }

    pub fn is_watching(&self) -> bool {
        !self.versions.is_empty()
    }

    /// In doubt it says yes, which only costs the copies.
    pub fn has_changed(&self) -> bool {
        let is_same = || read(&self.probes)?.f_equal(self.values.as_ref()?).ok();
        self.versions.iter().any(|(tensor, version)| tensor.internal_version() != *version)
            || (self.is_watching() && is_same() != Some(true))
    }
}

fn read(probes: &[Tensor]) -> Option<Tensor> {
    Tensor::f_cat(probes.first().map(|_| probes)?, 0).ok()
}
