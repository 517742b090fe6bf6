//! From an [`Experiment`] back to TOML, with every default filled in.

use serde::Serialize;
use toml::{Table, Value};

use super::Experiment;
use crate::options::parts::{OptimizerOptions, PluginOptions, SplitSource, UpdateRule};

impl Experiment {
    pub fn to_toml(&self) -> String {
        self.to_table().to_string()
    }

    pub fn to_table(&self) -> Table {
        let losses = self.losses.iter().map(|(name, loss)| {
            let own = loss.kind.as_ref().map(tagged).or(loss.python.as_ref().map(plugin));
            let own = own
                .map(|own| own.all(&loss.binding).set("weight", &loss.class_weights))
                .unwrap_or_default();
            (name.clone(), own.set("scale", loss.scale).set("stage", &loss.stage).into())
        });
        let metrics = self.metrics.iter().map(|(name, metric)| {
            (
                name.clone(),
                tagged(&metric.kind).all(&metric.binding).set("phases", &metric.phases).into(),
            )
        });
        // Written down, the default would take the place of the model's own.
        let optimizers = self.optimizers.iter().filter(|_| !self.model_may_optimize);
        let optimizers = optimizers.map(|(name, each)| (name.clone(), optimizer(each).into()));
        let handlers = self.handlers.iter().map(|(name, each)| (name.clone(), plugin(each).into()));
        let file = Keys::default()
            .set("name", &self.name)
            .set("seed", self.seed)
            .set("base_dir", &self.base_dir)
            .set("model", plugin(&self.model.plugin).set("weights", &self.model.weights).0)
            .set("data", self.data_table())
            .set("training", &self.training)
            .set("losses", losses.collect::<Table>())
            .set("metrics", metrics.collect::<Table>())
            .set("optimizers", optimizers.collect::<Table>())
            .set("handlers", handlers.collect::<Table>())
            .set("objective", &self.objective)
            .set("checkpoint", &self.checkpoint)
            .set("launch", &self.launch)
            .set("variables", &self.variables)
            .set("plots", &self.plots);
        file.0
            .into_iter()
            .filter(|(_, value)| value.as_table().is_none_or(|table| !table.is_empty()))
            .collect()
    }

    /// What all splits agree on stays a default, so that `--set data.KEY` still reaches them all.
    fn data_table(&self) -> Table {
        let mut splits: Vec<_> =
            self.data.iter().map(|(name, source)| (name, split(source).0)).collect();
        let mut shared = splits.first().map(|(_, first)| first.clone()).unwrap_or_default();
        shared.retain(|key, value| {
            let is_its_own = ["path", "labels", "plugin", "python"].contains(&key)
                || crate::options::portion::Portion::KEYS.contains(&key)
                || value.is_table();
            !is_its_own && splits.iter().all(|(_, split)| split.get(key) == Some(value))
        });
        splits.iter_mut().for_each(|(_, split)| split.retain(|key, _| !shared.contains_key(key)));
        shared.extend(splits.into_iter().map(|(name, split)| (name.clone(), split.into())));
        shared
    }
}

#[derive(Default)]
struct Keys(Table);

impl Keys {
    /// TOML has no null: `None` leaves the key out.
    fn set(mut self, key: &str, value: impl Serialize) -> Self {
        self.0.extend(Value::try_from(value).ok().map(|value| (key.to_owned(), value)));
        self
    }

    fn all(mut self, keys: impl Serialize) -> Self {
        self.0.extend(Table::try_from(keys).unwrap_or_default());
        self
    }
}

impl From<Keys> for Value {
    fn from(keys: Keys) -> Self {
        Self::Table(keys.0)
    }
}

/// An enum's variant as `type`, beside its fields.
fn tagged(kind: impl Serialize) -> Keys {
    let variant = Keys::default().all(kind).0.into_iter().next();
    variant.map(|(name, fields)| Keys::default().set("type", name).all(fields)).unwrap_or_default()
}

fn plugin(options: &PluginOptions) -> Keys {
    Keys::default().set("type", &options.name).set("plugin", &options.path).all(&options.parameters)
}

pub(super) fn split_table(source: &SplitSource) -> Table {
    split(source).0
}

fn split(source: &SplitSource) -> Keys {
    match source {
        SplitSource::Files(options) => Keys::default().all(options),
        SplitSource::Plugin { plugin: options, limit } => plugin(options).set("limit", limit),
        SplitSource::ShareOfPlugin(share) => Keys::default().all(share),
    }
}

fn optimizer(options: &OptimizerOptions) -> Keys {
    let rule = match &options.rule {
        UpdateRule::BuiltIn(kind) => tagged(kind),
        UpdateRule::Plugin { plugin: options, lr } => plugin(options).set("lr", lr),
    };
    let scheduler = options.scheduler.as_ref();
    let scheduler = scheduler
        .map(|each| each.kind.as_ref().map(tagged).unwrap_or_default().all(&each.pacing).0);
    rule.set("start", options.start)
        .set("match", &options.patterns)
        .set("stage", &options.stage)
        .set("scheduler", scheduler)
}
