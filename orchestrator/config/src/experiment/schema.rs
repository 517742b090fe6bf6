//! The experiment file's JSON Schema. The keys come from the option types; the way that tables are
//! put together follows `read`.

use orchestrator_vocabulary::Phase;
use orchestrator_vocabulary::loss::LossKind;
use orchestrator_vocabulary::metric::MetricKind;
use orchestrator_vocabulary::plot::PlotOptions;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use crate::options::class_weights::ClassWeights;
use crate::options::data::SplitOptions;
use crate::options::optimizer::OptimizerKind;
use crate::options::parts::{Binding, FIRST_PARTY_HANDLERS, FIRST_PARTY_MODELS, Weights};
use crate::options::python;
use crate::options::running::{Checkpointing, Launch, Objective};
use crate::options::scheduler::{Pacing, SchedulerKind};
use crate::options::sweep::{Range, Search};
use crate::options::training::{Stage, Training};

/// Draft 7, which editors' TOML support reads. A plugin's own keys are left open.
pub fn json_schema() -> Value {
    let mut definitions = Definitions::default();
    let (scheduler, optimizers) = (definitions.scheduler(), definitions.optimizers());
    definitions.0.insert("scheduler".into(), scheduler);
    definitions.0.insert("space".into(), space());
    definitions.0.insert("repeat".into(), repeat());
    // What these may hold depends on a `type` or a `plugin`, which an extended file may give.
    let typed = json!({
        "model": model(),
        "data": data(),
        "losses": definitions.losses(),
        "metrics": definitions.metrics(),
        "optimizers": optimizers,
        "handlers": handlers(),
    });
    let mut tables = json!({
        "extends": {
            "anyOf": [of::<String>(), of::<Vec<String>>()],
            "description": "The files that this one builds on; later ones override earlier ones.",
        },
        "name": { "type": "string", "description": "Default: the file's stem." },
        "seed": of::<u64>(),
        "base_dir": { "type": "string", "description": "Where relative paths start." },
        "training": training(),
        "objective": of::<Objective>(),
        "checkpoint": of::<Checkpointing>(),
        "launch": of::<Launch>(),
        "variables": { "type": "object", "description": "Free-form; every plugin can read them." },
        "plots": { "type": "object", "additionalProperties": of::<PlotOptions>() },
        "sweep": with(of::<Search>(), &json!({ "space": link("space"), "repeat": link("repeat") })),
    });
    for name in typed.as_object().into_iter().flat_map(Map::keys) {
        tables[name] = json!({ "type": "object" });
    }
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "An orchestrator experiment",
        "type": "object",
        "if": { "required": ["extends"] },
        "else": { "required": ["model", "data"], "properties": typed },
        "properties": tables,
        "additionalProperties": false,
        "definitions": definitions.0,
    })
}

fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07()
        .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None));
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    schema.to_value()
}

fn link(name: &str) -> Value {
    json!({ "$ref": format!("#/definitions/{name}") })
}

fn with(mut table: Value, more_keys: &Value) -> Value {
    for (key, schema) in more_keys.as_object().into_iter().flatten() {
        table["properties"][key] = schema.clone();
    }
    table
}

fn closed(keys: &Value) -> Value {
    json!({ "type": "object", "properties": keys, "additionalProperties": false })
}

fn if_it_has(key: &str, then: &Value, otherwise: &Value) -> Value {
    json!({ "type": "object", "if": { "required": [key] }, "then": then, "else": otherwise })
}

fn plugin(first_party: &Value) -> Value {
    let keys = json!({ "plugin": of::<String>(), "type": of::<String>() });
    with(if_it_has("plugin", &json!(true), first_party), &keys)
}

/// `keys` is the table if it names Python, with `shared` beside its own keys.
fn or_python(keys: Value, shared: &Value, otherwise: &Value) -> Value {
    let is_taken = json!({ "anyOf": [{ "required": ["plugin"] }, { "required": ["type"] }] });
    let is_python = json!({ "required": ["python"], "not": is_taken });
    json!({ "type": "object", "if": is_python, "then": with(keys, shared), "else": otherwise })
}

fn one_of_types(names: &[&str]) -> Value {
    json!({ "required": ["type"], "properties": { "type": { "enum": names } } })
}

fn model() -> Value {
    let weights = json!({ "weights": { "anyOf": [of::<String>(), of::<Weights>()] } });
    let native = or_python(of::<python::Model>(), &weights, &one_of_types(FIRST_PARTY_MODELS));
    with(plugin(&native), &weights)
}

fn handlers() -> Value {
    let plugin =
        |first_party| plugin(&or_python(of::<python::Callable>(), &json!({}), first_party));
    let by_name = json!({ "properties": { "type": { "enum": FIRST_PARTY_HANDLERS } } });
    let (by_type, named) = (one_of_types(FIRST_PARTY_HANDLERS), plugin(&by_name));
    let known: Map<_, _> =
        FIRST_PARTY_HANDLERS.iter().map(|name| (name.to_string(), named.clone())).collect();
    let other = plugin(&by_type);
    json!({ "type": "object", "properties": known, "additionalProperties": other })
}

fn data() -> Value {
    let mut files = of::<SplitOptions>();
    let limit = json!({ "limit": of::<u64>() });
    files["additionalProperties"] =
        plugin(&or_python(of::<python::Dataset>(), &limit, &of::<SplitOptions>()));
    let has_plugin = json!({ "anyOf": [{ "required": ["plugin"] }, { "required": ["python"] }] });
    let train_has = json!({ "required": ["train"], "properties": { "train": has_plugin } });
    json!({ "type": "object", "if": { "anyOf": [has_plugin, train_has] }, "else": files })
}

fn training() -> Value {
    let stages = json!({ "type": "array", "items": { "anyOf": [of::<String>(), of::<Stage>()] } });
    with(of::<Training>(), &json!({ "stages": stages }))
}

fn space() -> Value {
    let choices = closed(&json!({ "choices": { "type": "array", "minItems": 1 } }));
    let entry = json!({ "anyOf": [of::<Range>(), choices, link("space")] });
    json!({ "type": "object", "additionalProperties": entry })
}

fn repeat() -> Value {
    let entry = json!({ "anyOf": [{ "type": "array", "minItems": 1 }, link("repeat")] });
    json!({ "type": "object", "additionalProperties": entry })
}

#[derive(Default)]
struct Definitions(Map<String, Value>);

/// The tables of one enum: each by its name, and whichever a `type` picks.
struct Kinds {
    by_name: Vec<(String, Value)>,
    by_type: Value,
}

impl Definitions {
    /// `shared` are the keys that every variant takes.
    fn kinds<T: JsonSchema>(&mut self, family: &str, shared: &Value) -> Kinds {
        let mut by_name = Vec::new();
        for variant in of::<T>()["oneOf"].as_array().into_iter().flatten() {
            for (name, own) in variant["properties"].as_object().into_iter().flatten() {
                // PyTorch's `T_max` may be written `t_max`.
                let keys = own["properties"].as_object().into_iter().flatten();
                let aliases = keys.map(|(key, schema)| (key.to_lowercase(), schema.clone()));
                let mut table = with(with(own.clone(), &aliases.collect()), shared);
                table["properties"]["type"] = json!({ "const": name });
                self.0.insert(format!("{family}.{name}"), table);
                by_name.push((name.clone(), link(&format!("{family}.{name}"))));
            }
        }
        let names: Vec<_> = by_name.iter().map(|(name, _)| name.as_str()).collect();
        let case =
            |(name, table): &(String, Value)| json!({ "if": one_of_types(&[name]), "then": table });
        let mut by_type = one_of_types(&names);
        by_type["allOf"] = by_name.iter().map(case).collect();
        self.0.insert(format!("{family}-by-type"), by_type);
        Kinds { by_name, by_type: link(&format!("{family}-by-type")) }
    }

    fn losses(&mut self) -> Value {
        let own = json!({ "scale": of::<f64>(), "stage": of::<String>() });
        let shared = &with(of::<Binding>(), &own)["properties"];
        let kinds = self.kinds::<LossKind>("loss", shared);
        for name in ClassWeights::LOSSES {
            let weight = &mut self.0[&format!("loss.{name}")]["properties"]["weight"];
            *weight = json!({ "anyOf": [weight, of::<ClassWeights>()] });
        }
        self.0.insert("python-loss".into(), with(of::<python::Callable>(), shared));
        // Any other name is that of a loss which the model returns.
        kinds.named_tables(&closed(&json!({ "scale": of::<f64>() })), |table| {
            or_python(link("python-loss"), &json!({}), &table)
        })
    }

    fn metrics(&mut self) -> Value {
        let shared = with(of::<Binding>(), &json!({ "phases": of::<Vec<Phase>>() }));
        let kinds = self.kinds::<MetricKind>("metric", &shared["properties"]);
        kinds.named_tables(&kinds.by_type, |table| table)
    }

    fn optimizers(&mut self) -> Value {
        let shared = json!({
            "match": { "anyOf": [of::<String>(), of::<Vec<String>>()] },
            "stage": of::<String>(),
            "scheduler": link("scheduler"),
        });
        // A plugin's `start` is its own.
        let mut with_start = shared.clone();
        with_start["start"] = of::<String>();
        let kinds = self.kinds::<OptimizerKind>("optimizer", &with_start);
        let python = with(of::<python::Callable>(), &json!({ "lr": of::<f64>() }));
        self.0.insert("python-optimizer".into(), with(python, &with_start));
        let or_python = |table| or_python(link("python-optimizer"), &json!({}), &table);
        kinds.named_tables(&kinds.by_type, |table| with(plugin(&or_python(table)), &shared))
    }

    fn scheduler(&mut self) -> Value {
        let kinds = self.kinds::<SchedulerKind>("scheduler", &of::<Pacing>()["properties"]);
        let names: Vec<_> = kinds.by_name.iter().map(|(name, _)| name).collect();
        json!({ "anyOf": [{ "enum": names }, if_it_has("type", &kinds.by_type, &of::<Pacing>())] })
    }
}

impl Kinds {
    /// Tables whose `type` defaults to their name. `other` is one whose name is no type.
    fn named_tables(&self, other: &Value, finish: impl Fn(Value) -> Value) -> Value {
        let table = |untyped| finish(if_it_has("type", &self.by_type, untyped));
        let known: Map<_, _> =
            self.by_name.iter().map(|(name, own)| (name.clone(), table(own))).collect();
        json!({ "type": "object", "properties": known, "additionalProperties": table(other) })
    }
}
