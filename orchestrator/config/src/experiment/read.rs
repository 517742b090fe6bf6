//! From a TOML tree to an [`Experiment`].

use std::collections::BTreeMap;
use std::path::PathBuf;

use orchestrator_vocabulary::loss::LossKind;
use orchestrator_vocabulary::plot::PlotOptions;
use orchestrator_vocabulary::{Invalid, Phase, unknown_name};
use serde::de::DeserializeOwned;
use toml::{Table, Value};

use super::Experiment;
use super::python::normalize_numbers;
use super::splits::{held_out_by, is_split};
use crate::options::class_weights::ClassWeights;
use crate::options::data::SplitOptions;
use crate::options::parts::{
    FIRST_PARTY_HANDLERS, FIRST_PARTY_MODELS, LossOptions, MetricOptions, ModelOptions,
    OptimizerOptions, PluginOptions, Share, SplitSource, UpdateRule, Weights, glob,
};
use crate::options::portion::Portion;
use crate::options::python;
use crate::options::running::Objective;
use crate::options::scheduler::SchedulerOptions;
use crate::options::sweep::SweepOptions;
use crate::options::training::Training;
use crate::options::units::Period;
use crate::section::{Section, type_names};

const BINDING_KEYS: &[&str] = &["output", "target", "class_dim"];

impl Experiment {
    /// Reads what [`to_toml`](Self::to_toml) wrote.
    pub fn from_toml(text: &str) -> Result<Self, Invalid> {
        let mut table: Table =
            text.parse().map_err(|error: toml::de::Error| Invalid::new("", error.message()))?;
        normalize_numbers(&mut table);
        Self::from_table(table)
    }

    pub(super) fn from_table(table: Table) -> Result<Self, Invalid> {
        let mut file = Section::new("", table);
        let (model_table, data_table) = (file.take_section("model")?, file.take_section("data")?);
        let training_table = file.take_section("training")?;
        if let Some(name) = file.table.get_mut("name").filter(|name| name.is_integer()) {
            *name = name.to_string().into();
        }
        // It is resolved by now, and is asked for only so that a misspelling of it gets a hint.
        file.take::<Value>("extends")?;
        let name = file.take("name")?.unwrap_or_default();
        let seed = file.take("seed")?.unwrap_or_default();
        let base_dir = file.take("base_dir")?.unwrap_or_default();
        let losses = file.take_named("losses", loss)?;
        let metrics = file.take_named("metrics", metric)?;
        let mut optimizers = file.take_named("optimizers", optimizer)?;
        let handlers = file.take_named("handlers", handler)?;
        let mut objective: Objective = file.take("objective")?.unwrap_or_default();
        let checkpoint = file.take("checkpoint")?.unwrap_or_default();
        let launch = file.take("launch")?.unwrap_or_default();
        let variables =
            file.take_section("variables")?.map(|section| section.table).unwrap_or_default();
        let plots = file.take_named("plots", plot)?;
        let sweep = file.take_section("sweep")?.map(SweepOptions::read).transpose()?;
        // A misspelt table is a better thing to hear of than a missing one.
        file.finish()?;

        let model = model(model_table.ok_or(Invalid::new("", "the experiment has no [model]"))?)?;
        let data = data(data_table.ok_or(Invalid::new("", "the experiment has no [data]"))?)?;
        let training = training(training_table.unwrap_or(Section::new("training", Table::new())))?;
        let model_may_optimize = optimizers.is_empty() && model.plugin.is_python;
        if optimizers.is_empty() {
            optimizers.insert(
                "adam".into(),
                optimizer("adam", Section::new("optimizers", Table::new()))?,
            );
        }
        if objective.metric.is_empty() {
            let phase = if data.contains_key("valid") { Phase::Valid } else { Phase::Train };
            objective.metric = format!("{phase}.loss");
        }
        let experiment = Self {
            name,
            seed,
            base_dir,
            model,
            collates: collates(&data),
            data,
            training,
            losses,
            metrics,
            optimizers,
            model_may_optimize,
            handlers,
            objective,
            checkpoint,
            launch,
            variables,
            plots,
            sweep,
        };
        experiment.check()?;
        Ok(experiment)
    }
}

/// Lets a bare text stand for a table with that one key.
pub(super) fn expand(value: &mut Value, key: &str) {
    if value.is_str() {
        *value = Value::Table(Table::from_iter([(key.to_owned(), value.clone())]));
    }
}

/// `Keys` are those that the table may have if it names Python.
fn plugin<Keys: DeserializeOwned>(mut section: Section) -> Result<PluginOptions, Invalid> {
    if python::is_named_in(&section.table) {
        let parameters = section.table.clone();
        section.rest::<Keys>()?;
        return Ok(PluginOptions { parameters, is_python: true, ..PluginOptions::default() });
    }
    let (name, path) = (section.take("type")?, section.take::<PathBuf>("plugin")?);
    Ok(PluginOptions { name, path, parameters: section.table, is_python: false })
}

fn first_party(what: &str, table: &str, name: &str, known: &[&str]) -> Result<(), Invalid> {
    let message =
        format!("{} (one of your own needs `plugin = \"PATH\"`)", unknown_name(what, name, known));
    Invalid::unless(known.contains(&name), &format!("{table}.type"), message)
}

fn model(mut section: Section) -> Result<ModelOptions, Invalid> {
    section.table.get_mut("weights").into_iter().for_each(|weights| expand(weights, "path"));
    let weights: Option<Weights> = section.take("weights")?;
    for pattern in weights.iter().flat_map(|weights| &weights.skip) {
        glob("model.weights.skip", pattern)?;
    }
    let plugin = plugin::<python::Model>(section)?;
    match (&plugin.name, &plugin.path) {
        _ if plugin.is_python => {}
        (None, None) => {
            let message = "needs a `type`, such as \"mlp\", or a `plugin`, or `python`";
            return Err(Invalid::new("model", message));
        }
        (Some(name), None) => first_party("model", "model", name, FIRST_PARTY_MODELS)?,
        (_, Some(_)) => {}
    }
    Ok(ModelOptions { plugin, weights })
}

fn handler(name: &str, section: Section) -> Result<PluginOptions, Invalid> {
    let mut plugin = plugin::<python::Callable>(section)?;
    if plugin.path.is_none() && !plugin.is_python {
        let kind = plugin.name.get_or_insert_with(|| name.to_owned());
        first_party("handler", &format!("handlers.{name}"), kind, FIRST_PARTY_HANDLERS)?;
    }
    Ok(plugin)
}

fn data(section: Section) -> Result<BTreeMap<String, SplitSource>, Invalid> {
    let (mut splits, mut defaults) = (BTreeMap::new(), Table::new());
    for (key, value) in section.table {
        let is_split = is_split(&key, &value);
        match value {
            Value::Table(own) if is_split => drop(splits.insert(key, own)),
            _ if Phase::from_name(&key).is_some() => {
                return Err(Invalid::new(
                    format!("data.{key}"),
                    format!("a split is a table: {key} = {{ path = \"…\" }}"),
                ));
            }
            default => drop(defaults.insert(key, default)),
        }
    }
    if splits.is_empty() {
        return Err(Invalid::new("data", "has no split, such as train = { path = \"train.csv\" }"));
    }
    let train = splits.get("train");
    let train_is_plugin = train.is_some_and(|own| names_code(own) || names_code(&defaults));
    let is_of_files = |own: &Table| held_out_by(own, &defaults).is_none() && !names_code(own);
    let has_files = !names_code(&defaults) && splits.values().any(is_of_files);
    let read = |(name, own): (&String, &Table)| {
        let mut defaults = defaults.clone();
        if has_files && python::is_named_in(own) {
            defaults.retain(|key, _| ["collate", "limit"].contains(&key));
        }
        let source = match held_out_by(own, &defaults) {
            Some(key) if name == "train" || train.is_none() => {
                Err(Invalid::new(key, "holds a share out of a train split with data of its own"))
            }
            Some(key) if own.contains_key("path") => {
                let portion = if key == "fraction" { "a `fraction`" } else { "`folds`" };
                Err(Invalid::new(key, format!("a split has a `path` or {portion}, not both")))
            }
            key => split(own, &defaults, key.is_some(), train_is_plugin),
        };
        source.map(|source| (name.clone(), source)).map_err(|invalid| {
            let key = invalid.key.split(['.', '[']).next().unwrap_or_default();
            let is_inherited = !own.contains_key(key) && defaults.contains_key(key);
            invalid.within(&if is_inherited { "data".to_owned() } else { format!("data.{name}") })
        })
    };
    splits.iter().map(read).collect()
}

/// Each split of files that has a `collate`, its own or train's, as a table that names only that.
fn collates(data: &BTreeMap<String, SplitSource>) -> BTreeMap<String, PluginOptions> {
    let of = |name: &String| {
        let own = data[name].files()?.collate.as_ref();
        let function = own.or_else(|| data.get("train")?.files()?.collate.as_ref())?;
        let parameters = Table::from_iter([("collate".into(), function.0.clone().into())]);
        Some((name.clone(), PluginOptions { parameters, is_python: true, ..Default::default() }))
    };
    data.keys().filter_map(of).collect()
}

fn names_code(table: &Table) -> bool {
    table.contains_key("plugin") || python::is_named_in(table)
}

fn split(
    own: &Table,
    defaults: &Table,
    is_share: bool,
    train_is_plugin: bool,
) -> Result<SplitSource, Invalid> {
    let inherits = |key: &str| match (is_share, train_is_plugin) {
        (false, _) => true,
        (true, true) => ["split_seed", "limit"].contains(&key),
        (true, false) => !["path", "labels"].contains(&key),
    };
    let mut merged: Table = defaults.clone().into_iter().filter(|(key, _)| inherits(key)).collect();
    merged.extend(own.clone());
    if let Some(key) = held_out_by(&merged, defaults).filter(|_| !is_share) {
        return Err(Invalid::new(key, "belongs in the split that it makes"));
    }
    let mut section = Section::new("", merged);
    let source = if is_share && train_is_plugin {
        let share: Share = section.rest()?;
        Portion::validate(share.fraction, share.folds, share.fold)?;
        Invalid::unless(share.limit != Some(0), "limit", "must be at least 1")?;
        SplitSource::ShareOfPlugin(share)
    } else if names_code(&section.table) {
        let limit = section.take("limit")?;
        Invalid::unless(limit != Some(0), "limit", "must be at least 1")?;
        section.take::<u64>("split_seed")?;
        SplitSource::Plugin { plugin: plugin::<python::Dataset>(section)?, limit }
    } else {
        section.take::<PathBuf>("plugin")?;
        let options: SplitOptions = section.rest()?;
        options.validate()?;
        SplitSource::Files(Box::new(options))
    };
    Ok(source)
}

fn training(mut section: Section) -> Result<Training, Invalid> {
    let stages = section.table.get_mut("stages").and_then(Value::as_array_mut);
    stages.into_iter().flatten().for_each(|stage| expand(stage, "name"));
    let mut training: Training = section.rest()?;
    training.validate().map_err(|invalid| section.locate(invalid))?;
    if training.max_steps.is_none() && training.max_time.is_none() {
        training.epochs.get_or_insert(1);
    }
    Ok(training)
}

fn loss(name: &str, mut section: Section) -> Result<LossOptions, Invalid> {
    let scale: f64 = section.take("scale")?.unwrap_or(1.0);
    Invalid::unless(scale.is_finite(), "scale", "must be finite")
        .map_err(|invalid| section.locate(invalid))?;
    if section.table.is_empty() && !type_names::<LossKind>().iter().any(|known| known == name) {
        return Ok(LossOptions::new(None, scale));
    }
    let (stage, binding) = (section.take("stage")?, section.take_group(BINDING_KEYS)?);
    if python::is_named_in(&section.table) {
        let python = Some(plugin::<python::Callable>(section)?);
        return Ok(LossOptions { python, binding, stage, ..LossOptions::new(None, scale) });
    }
    let kind: String = section.take("type")?.unwrap_or_else(|| name.to_owned());
    let goes_by_classes =
        section.table.get("weight").is_some_and(|it| it.is_str() || it.is_table());
    let class_weights: Option<ClassWeights> =
        match ClassWeights::LOSSES.contains(&&*kind) && goes_by_classes {
            true => section.take("weight")?,
            false => None,
        };
    let kind: LossKind = section.rest_as("loss", &kind)?;
    let options =
        LossOptions { class_weights, binding, stage, ..LossOptions::new(Some(kind), scale) };
    (options.kind.iter().try_for_each(LossKind::validate))
        .and_then(|()| {
            options.class_weights.iter().try_for_each(|it| it.validate(&options.binding.target))
        })
        .map_err(|invalid| section.locate(invalid))?;
    Ok(options)
}

fn metric(name: &str, mut section: Section) -> Result<MetricOptions, Invalid> {
    let (phases, binding) = (section.take("phases")?, section.take_group(BINDING_KEYS)?);
    let kind: String = section.take("type")?.unwrap_or_else(|| name.to_owned());
    let options = MetricOptions { kind: section.rest_as("metric", &kind)?, binding, phases };
    options.kind.validate().map_err(|invalid| section.locate(invalid))?;
    Ok(options)
}

fn plot(pattern: &str, mut section: Section) -> Result<PlotOptions, Invalid> {
    let options: PlotOptions = section.rest()?;
    glob("", pattern)
        .and_then(|_| options.validate())
        .map_err(|invalid| section.locate(invalid))?;
    Ok(options)
}

fn optimizer(name: &str, mut section: Section) -> Result<OptimizerOptions, Invalid> {
    if let Some(pattern) = section.table.get_mut("match").filter(|pattern| pattern.is_str()) {
        *pattern = Value::Array(vec![pattern.clone()]);
    }
    let patterns: Vec<String> = section.take("match")?.unwrap_or_else(|| vec!["*".into()]);
    Invalid::unless(!patterns.is_empty(), "match", "lists no pattern")
        .map_err(|invalid| section.locate(invalid))?;
    for pattern in &patterns {
        glob("match", pattern).map_err(|invalid| section.locate(invalid))?;
    }
    section.table.get_mut("scheduler").into_iter().for_each(|scheduler| expand(scheduler, "type"));
    let (stage, scheduler_table) = (section.take("stage")?, section.take_section("scheduler")?);
    // A plugin may have a key of that name, from before the loop had one.
    let start = if section.table.contains_key("plugin") { None } else { section.take("start")? };
    if !matches!(start, None | Some(Period::Epochs(_) | Period::Steps(_))) {
        return Err(section
            .refuse("start", r#"must count epochs or steps, as "2 epochs" or "500 steps" do"#));
    }
    let rule = if names_code(&section.table) {
        let lr = section.take("lr")?.filter(|lr: &f64| lr.is_finite() && *lr >= 0.0);
        let what = if section.table.contains_key("plugin") { "plugin" } else { "in Python" };
        let message = format!("an optimizer {what} needs an `lr` of 0 or more");
        let lr = lr.ok_or_else(|| section.refuse("lr", message))?;
        UpdateRule::Plugin { plugin: plugin::<python::Callable>(section)?, lr }
    } else {
        let kind: String = section.take("type")?.unwrap_or_else(|| name.to_owned());
        let kind: crate::options::optimizer::OptimizerKind = section.rest_as("optimizer", &kind)?;
        kind.validate().map_err(|invalid| section.locate(invalid))?;
        UpdateRule::BuiltIn(kind)
    };
    let has_momentum = matches!(&rule, UpdateRule::BuiltIn(kind) if kind.has_momentum());
    let scheduler = scheduler_table.map(|table| scheduler(table, has_momentum)).transpose()?;
    Ok(OptimizerOptions { rule, patterns, stage, scheduler, start })
}

fn scheduler(mut section: Section, has_momentum: bool) -> Result<SchedulerOptions, Invalid> {
    let pacing = section.take_group(&["warmup", "interval"])?;
    let kind = match section.take::<String>("type")? {
        Some(kind) => Some(section.rest_as("scheduler", &kind)?),
        None if section.table.is_empty() => None,
        None => return Err(section.refuse("", "needs a `type`")),
    };
    let options = SchedulerOptions { pacing, kind };
    options.validate(has_momentum).map_err(|invalid| section.locate(invalid))?;
    Ok(options)
}
