use std::collections::{BTreeMap, BTreeSet};

use orchestrator_abi::topic;
use orchestrator_vocabulary::{LOSS, unknown_name};

use super::TestSetup;
use crate::boundary::stand_in::Owned;
use crate::{Result, ensure};

/// What a plugin recorded and asked for. A background handler's is empty, as in a run.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// False if it didn't subscribe to the event, and so wasn't called.
    pub delivered: bool,
    /// Each name's sum over its weight.
    pub metrics: BTreeMap<String, f64>,
    pub stop: bool,
    pub stop_early: bool,
    pub save: bool,
    pub frozen_stages: BTreeSet<String>,
    /// Those that it set, by optimizer. Later events show them.
    pub learning_rates: BTreeMap<String, f64>,
    pub sampling_weights: Option<Vec<f32>>,
    /// The names of those that it recorded.
    pub histograms: BTreeSet<String>,
    /// Likewise.
    pub images: BTreeSet<String>,
    pub texts: BTreeMap<String, String>,
}

impl Reply {
    /// Refuses what a run with this setup would.
    #[doc(hidden)]
    pub fn of(puts: &[(u32, String, Owned)], setup: &TestSetup) -> Result<Self> {
        let mut reply = Self { delivered: true, ..Self::default() };
        let mut sums = BTreeMap::<_, (f64, f64)>::new();
        for (topic, name, value) in puts {
            match (*topic, name.as_str()) {
                (topic::METRIC, _) => {
                    let is_free = !["", LOSS].contains(&name.as_str());
                    ensure!(is_free, "it recorded `{name}`, but that name is the engine's own");
                    let (sum, weight) = sums.entry(name.clone()).or_default();
                    (*sum, *weight) = (*sum + value.number, *weight + value.weight);
                }
                (topic::REQUEST, "stop") => reply.stop = true,
                (topic::REQUEST, "stop_early") => reply.stop_early = true,
                (topic::REQUEST, "save") => reply.save = true,
                (topic::REQUEST, "freeze") => {
                    let (stage, stages) = (&value.text, &setup.run_context.stages);
                    ensure!(stages.contains(stage), unknown_name("stage", stage, stages));
                    reply.frozen_stages.insert(stage.clone());
                }
                (topic::LEARNING_RATE, _) => {
                    let known = Vec::from_iter(setup.run_context.learning_rates.keys());
                    ensure!(known.contains(&name), unknown_name("optimizer", name, &known));
                    let rate = value.number;
                    ensure!(rate.is_finite() && rate >= 0.0, "{rate} is no learning rate");
                    reply.learning_rates.insert(name.clone(), rate);
                }
                (topic::SAMPLING, _) => {
                    let bytes = value.array.iter().flat_map(|(.., bytes)| bytes.as_chunks().0);
                    reply.sampling_weights = Some(bytes.copied().map(f32::from_le_bytes).collect());
                }
                (topic::HISTOGRAM, _) => reply.histograms.extend([name.clone()]),
                (topic::IMAGE, _) => reply.images.extend([name.clone()]),
                (topic::TEXT, _) => reply.texts.extend([(name.clone(), value.text.clone())]),
                _ => {}
            }
        }
        reply.metrics.extend(sums.into_iter().map(|(name, (sum, weight))| (name, sum / weight)));
        Ok(reply)
    }
}
