//! `preprocessing.json`, whose keys `docs/outputs.md` lists: how `predict --data` reads a sample.

use std::io;

use orchestrator_config::experiment::Experiment;
use orchestrator_config::options::data::{
    InputType, Layout, MISSING_VALUES, Missing, UnknownCategory,
};
use orchestrator_config::options::images::Size;
use orchestrator_config::options::training::Precision;
use orchestrator_config::seed;
use orchestrator_store::checkpoint::Origin;
use orchestrator_vocabulary::{TARGET, Task};
use serde::{Deserialize, Serialize};
use toml::Table;

use super::own_code::{collate, exported_name};

/// Those of `[model]` that `model.py` reads.
const MODEL_KEYS: &[&str] = &["type", "python", "args", "inputs", "outputs", "losses"];

/// What `predict(items)` takes.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Items {
    Rows,
    Images,
    Arrays,
    Samples,
}

#[derive(Serialize)]
pub struct Preprocessing {
    format: u32,
    pub items: Items,
    task: Option<Task>,
    classes: Vec<String>,
    targets: Vec<String>,

    columns: Vec<String>,
    categorical: Vec<Categorical>,
    text: Vec<String>,
    id: Option<String>,
    decimal: Option<char>,
    missing_values: Vec<String>,
    missing: Missing,
    fill: Option<Vec<f64>>,
    unknown_category: UnknownCategory,

    image: Option<String>,
    layout: Option<Layout>,
    refuses_colour: bool,
    resize: Option<Size>,
    resizes_bytes: bool,

    dtype: InputType,
    sample_shape: Vec<usize>,
    mean: Option<Vec<f64>>,
    std: Option<Vec<f64>>,
    shape: Vec<usize>,
    crop: Option<[usize; 2]>,
    crop_padding: u32,
    pub collate: Option<String>,

    model: serde_json::Value,
    seed: u64,
    batch_size: u64,
    precision: Precision,
    output: Option<String>,
    target_mean: Option<Vec<f64>>,
    target_std: Option<Vec<f64>>,
}

#[derive(Serialize)]
struct Categorical {
    column: String,
    values: Vec<String>,
    numeric: bool,
    frequencies: Vec<f64>,
}

/// `orchestrator_data::Fitted`, as checkpoints of every release hold it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Fitted {
    columns: Vec<String>,
    categories: Vec<Category>,
    texts: Vec<String>,
    dtype: InputType,
    decoding: Decoding,
    statistics: Option<Statistics>,
    medians: Option<Vec<f64>>,
    normalize: bool,
    given_statistics: Option<Statistics>,
    shape: Vec<usize>,
    crop: Option<[usize; 2]>,
    target_names: Vec<String>,
    target_statistics: Option<Statistics>,
}

#[derive(Deserialize)]
struct Category {
    column: String,
    values: Vocabulary,
    shares: Vec<f64>,
}

#[derive(Deserialize)]
struct Vocabulary {
    names: Vec<String>,
    numeric: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Decoding {
    shape: Vec<usize>,
    resize: Option<Size>,
    assumes_grey: bool,
    has_fast_resizer: bool,
}

#[derive(Clone, Deserialize)]
struct Statistics {
    mean: Vec<f64>,
    std: Vec<f64>,
}

impl Fitted {
    fn items(&self) -> Items {
        let Decoding { shape, resize, .. } = &self.decoding;
        match shape[..] {
            [] => Items::Samples,
            [0] => Items::Rows,
            _ if !self.columns.is_empty() || !self.categories.is_empty() => Items::Rows,
            [channels, _, _] if matches!(channels, 1 | 3) || resize.is_some() => Items::Images,
            _ => Items::Arrays,
        }
    }
}

impl Preprocessing {
    pub fn new(experiment: &Experiment, origin: &Origin) -> io::Result<Self> {
        let fitted = Option::<Fitted>::deserialize(&origin.fitted)?.unwrap_or_default();
        let train = experiment.data.get("train").and_then(|it| it.files());
        let (train, items) = (train.cloned().unwrap_or_default(), fitted.items());
        let learnt = fitted.statistics.clone().filter(|_| fitted.normalize);
        let parts = |statistics: Option<Statistics>| {
            statistics.filter(|it| !it.mean.is_empty()).map(|it| (it.mean, it.std)).unzip()
        };
        let (mean, std) = parts(fitted.given_statistics.or(learnt));
        let (target_mean, target_std) = parts(fitted.target_statistics);
        let categorical = fitted.categories.into_iter().map(|it| Categorical {
            column: it.column,
            values: it.values.names,
            numeric: it.values.numeric,
            frequencies: it.shares,
        });
        let usual_marks = || MISSING_VALUES.iter().map(|it| it.to_string()).collect();
        let mut bindings = experiment.losses.values().map(|loss| &loss.binding);
        let training = &experiment.training;
        Ok(Self {
            format: 1,
            items,
            task: origin.data.task,
            classes: origin.data.classes.clone(),
            targets: fitted.target_names,
            columns: fitted.columns,
            categorical: categorical.collect(),
            text: fitted.texts,
            id: train.id,
            decimal: train.decimal,
            missing_values: train.missing_values.unwrap_or_else(usual_marks),
            missing: train.missing,
            fill: match train.missing {
                Missing::Median => fitted.medians,
                _ => fitted.statistics.map(|it| it.mean),
            },
            unknown_category: train.unknown_category,
            image: train.image,
            layout: train.layout,
            refuses_colour: fitted.decoding.assumes_grey,
            resize: fitted.decoding.resize,
            resizes_bytes: fitted.decoding.has_fast_resizer,
            dtype: fitted.dtype,
            sample_shape: fitted.decoding.shape,
            mean,
            std,
            shape: fitted.shape,
            crop: fitted.crop,
            crop_padding: train.crop_padding,
            collate: collate(experiment).map(exported_name),
            model: serde_json::to_value(model_table(experiment))?,
            seed: seed::derive(experiment.seed, "model", &[]),
            batch_size: training.eval_batch_size.unwrap_or(training.batch_size),
            precision: training.precision,
            output: bindings.find_map(|it| it.output.clone().filter(|_| it.target == TARGET)),
            target_mean,
            target_std,
        })
    }
}

/// Without this machine's paths. A native plugin keeps all its keys, for whoever writes its code.
fn model_table(experiment: &Experiment) -> Table {
    let model = &experiment.model.plugin;
    let mut table = model.parameters.clone();
    table.extend(model.name.clone().map(|name| ("type".into(), name.into())));
    table.retain(|key, _| model.path.is_some() || MODEL_KEYS.contains(&key));
    if let Some(toml::Value::String(name)) = table.get_mut("python").filter(|_| model.is_python) {
        *name = exported_name(name);
    }
    table
}
