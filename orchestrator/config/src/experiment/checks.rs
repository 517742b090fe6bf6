//! What can be refused from the file alone, but only by looking at more than one table.

use orchestrator_vocabulary::loss::LossKind;
use orchestrator_vocabulary::{Invalid, LOSS, Phase, unknown_name};
use toml::Value;

use super::Experiment;
use crate::options::data::InputType;
use crate::section::type_names;

impl Experiment {
    pub(super) fn check(&self) -> Result<(), Invalid> {
        let is_folder_name =
            !["", ".", ".."].contains(&self.name.as_str()) && !self.name.contains(['/', '\0']);
        Invalid::unless(is_folder_name, "name", "must be usable as a folder's name")?;
        self.launch.validate().map_err(|invalid| invalid.within("launch"))?;
        let is_tuned = self.launch.cudnn_benchmark && self.training.shards.is_some();
        let message = "picks kernels by their speed, so `training.shards` couldn't keep the bits";
        Invalid::unless(!is_tuned, "launch.cudnn_benchmark", message)?;
        self.check_mixed_splits()?;
        let model = &self.model.plugin;
        let needs_floats =
            model.path.is_none() && matches!(model.name.as_deref(), Some("mlp" | "convnet"));
        let train = self.data.get("train").and_then(|train| train.files());
        let is_whole = train.is_some_and(|train| train.dtype == InputType::I64);
        let message = "this model computes on floats; whole numbers are for one with an embedding";
        Invalid::unless(!(needs_floats && is_whole), "data.train.dtype", message)?;
        self.check_objective()?;
        self.check_names()?;
        self.check_stages()?;
        let mut late = self.optimizers.iter().filter(|(_, it)| it.start.is_some());
        if let Some((name, _)) = late.next().filter(|_| late.count() + 1 == self.optimizers.len()) {
            let message = "nothing would train until then; one optimizer must have no `start`";
            return Err(Invalid::new(format!("optimizers.{name}.start"), message));
        }
        self.check_plugin_parameters()
    }

    /// What only a command that trains needs.
    pub fn check_trainable(&self) -> Result<(), Invalid> {
        let splits: Vec<_> = self.data.keys().collect();
        let message =
            format!("has no `train` split, only {}", orchestrator_vocabulary::listing(&splits));
        Invalid::unless(self.has_split(Phase::Train), "data", message)
    }

    /// Statistics are learnt from train's files, and reach only the splits that are files.
    fn check_mixed_splits(&self) -> Result<(), Invalid> {
        let train_is_dataset = self.data.get("train").is_some_and(|it| it.files().is_none());
        let has_dataset = self.data.values().any(|split| split.files().is_none());
        for (name, options) in self.data.iter().filter_map(|(name, it)| Some((name, it.files()?))) {
            let message = "would scale the targets of files, but not those of a dataset";
            let key = format!("data.{name}.normalize_target");
            Invalid::unless(!(has_dataset && options.normalize_target), &key, message)?;
            let learnt = [
                ("normalize", options.standardizes()),
                ("missing", options.missing.fills()),
                ("categorical", options.categorical.is_some()),
            ];
            for (key, is_given) in learnt {
                let message = "needs what is learnt from train's files, and train is a dataset";
                let key = format!("data.{name}.{key}");
                Invalid::unless(!(train_is_dataset && is_given), &key, message)?;
            }
        }
        Ok(())
    }

    fn check_objective(&self) -> Result<(), Invalid> {
        let metric = &self.objective.metric;
        let message = match Phase::of_metric(metric) {
            None => format!("must start with its phase, as in `valid.{metric}`"),
            Some((Phase::Test, _)) => {
                "must be a train or valid metric: test runs once, at the end".into()
            }
            Some((Phase::Valid, _)) if !self.has_split(Phase::Valid) => {
                "needs a valid split in [data]".into()
            }
            Some(_) => return Ok(()),
        };
        Err(Invalid::new("objective.metric", message))
    }

    fn check_names(&self) -> Result<(), Invalid> {
        for (name, loss) in &self.losses {
            // A first-party model returns no losses, so this can only be a misspelling.
            if loss.only_scales()
                && self.model.plugin.name.is_some()
                && self.model.plugin.path.is_none()
            {
                let message = unknown_name("loss", name, &type_names::<LossKind>());
                return Err(Invalid::new(format!("losses.{name}"), message));
            }
        }
        for name in self.metrics.keys() {
            Invalid::unless(
                name != LOSS,
                "metrics.loss",
                "`loss` is the total of the losses; pick another name",
            )?;
        }
        Ok(())
    }

    fn check_stages(&self) -> Result<(), Invalid> {
        let stages = self.training.stage_names();
        let losses = self.losses.iter().map(|(name, loss)| ("losses", name, &loss.stage));
        let optimizers =
            self.optimizers.iter().map(|(name, each)| ("optimizers", name, &each.stage));
        for (table, name, stage) in losses.chain(optimizers) {
            if let Some(stage) = stage.as_ref().filter(|stage| !stages.contains(stage)) {
                let message =
                    format!("{} (see `training.stages`)", unknown_name("stage", stage, &stages));
                return Err(Invalid::new(format!("{table}.{name}.stage"), message));
            }
        }
        for stage in &stages {
            let is_trained = self
                .optimizers
                .values()
                .any(|each| each.stage.as_ref().is_none_or(|own| own == stage));
            Invalid::unless(
                is_trained,
                "training.stages",
                format!("no optimizer has `stage = \"{stage}\"`"),
            )?;
        }
        Ok(())
    }

    /// They cross as JSON, which would turn these into nulls.
    fn check_plugin_parameters(&self) -> Result<(), Invalid> {
        fn check(key: &str, value: &Value) -> Result<(), Invalid> {
            match value {
                Value::Float(number) => Invalid::unless(
                    number.is_finite(),
                    key,
                    "a plugin can be given finite numbers only",
                ),
                Value::Datetime(_) => {
                    Err(Invalid::new(key, "a plugin can be given a date only as text, in quotes"))
                }
                Value::Array(values) => values.iter().try_for_each(|value| check(key, value)),
                Value::Table(table) => table
                    .iter()
                    .try_for_each(|(inner, value)| check(&format!("{key}.{inner}"), value)),
                _ => Ok(()),
            }
        }
        let plugins = self.plugins().into_iter().map(|(key, plugin)| (key, &plugin.parameters));
        let mut tables = plugins.chain([("variables".to_owned(), &self.variables)]);
        tables.try_for_each(|(key, table)| check(&key, &Value::Table(table.clone())))
    }
}
