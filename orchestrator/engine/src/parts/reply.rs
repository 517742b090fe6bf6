//! What plugins record and ask for. It takes effect only once all ranks have seen it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use orchestrator_config::experiment::Experiment;
use orchestrator_store::number::Metrics;
use orchestrator_store::result::StopReason;
use orchestrator_store::sums::{Mean, Means, add_mean, add_means};
use orchestrator_vocabulary::LOSS;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reply {
    pub records: Means,
    pub stop: Option<StopReason>,
    pub save: bool,
    pub freeze: BTreeSet<String>,
    pub rates: BTreeMap<String, f64>,
    /// One for each gathered training sample; only rank 0 has any.
    pub sampling_weights: Option<Vec<f32>>,
    /// The leader's, which every rank then takes on.
    pub state: Option<Arc<str>>,
    /// In its place, where each shard has its own: in their order.
    pub states_per_shard: Vec<Arc<str>>,
    pub failed: bool,
}

/// By the dotted key of each plugin's table.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Replies(pub BTreeMap<String, Reply>);

impl Replies {
    pub fn of(&mut self, key: &str) -> &mut Reply {
        self.0.entry(key.to_owned()).or_default()
    }

    /// Joins the replies of the ranks or shards, in their order. Where they differ, the first counts.
    pub fn merge(ranks: impl IntoIterator<Item = Self>) -> Self {
        let mut merged = Self::default();
        for (key, reply) in ranks.into_iter().flat_map(|replies| replies.0) {
            let into = merged.0.entry(key).or_default();
            add_means(&mut into.records, &reply.records);
            into.stop = into.stop.or(reply.stop);
            into.save |= reply.save;
            into.freeze.extend(reply.freeze);
            into.rates = reply.rates.into_iter().chain(std::mem::take(&mut into.rates)).collect();
            into.state = into.state.take().or(reply.state);
            into.states_per_shard.extend(reply.states_per_shard);
            into.failed |= reply.failed;
        }
        merged
    }

    pub fn failed(&self) -> Vec<String> {
        self.0.iter().filter(|(_, reply)| reply.failed).map(|(key, _)| key.clone()).collect()
    }
}

pub(super) fn record(
    records: &mut Means,
    name: &str,
    mean: Mean,
    Experiment { metrics, losses, .. }: &Experiment,
) -> Result<(), String> {
    if name.is_empty() || name == LOSS || metrics.contains_key(name) || losses.contains_key(name) {
        return Err(format!(
            "it recorded `{name}`, but that name is the engine's own; pick another"
        ));
    }
    add_mean(records, name, mean);
    Ok(())
}

pub fn readings(records: &Means) -> Metrics {
    let reading = |mean: &Mean| mean.value().unwrap_or(f64::NAN).into();
    records.iter().map(|(name, mean)| (name.clone(), reading(mean))).collect()
}
