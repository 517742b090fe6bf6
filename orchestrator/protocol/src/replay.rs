//! What `replay` finds in a step. A number that isn't finite is `None`.

use std::collections::BTreeMap;

use orchestrator_vocabulary::SampleId;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Replayed {
    pub step: u64,
    pub loss: Option<f64>,
    /// The worst first.
    pub samples: Vec<SampleLoss>,
    pub grad_norms: BTreeMap<String, Option<f64>>,
    /// `None` if the step wasn't logged.
    pub matches_log: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SampleLoss {
    pub id: SampleId,
    pub loss: Option<f64>,
}
