//! Writes `model.py`, from those parts in `templates/exported` that the run needs.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use orchestrator_config::options::parts::PluginOptions;

use super::preprocessing::{Items, Preprocessing};

/// A name, and its source.
type Part = (&'static str, &'static str);

macro_rules! part {
    ($name:literal) => {
        ($name, include_str!(concat!("../../templates/exported/", $name, ".py")))
    };
    (package $name:literal) => {
        ($name, include_str!(concat!("../../../../python/orchestrator/", $name, ".py")))
    };
}

#[derive(Clone, Copy, PartialEq)]
pub enum Network {
    Perceptron,
    TorchScript,
    Python,
}

impl Network {
    /// `None` for a native plugin.
    pub fn of(model: &PluginOptions) -> Option<Self> {
        match model.name.as_deref().filter(|_| model.path.is_none()) {
            _ if model.is_python => Some(Self::Python),
            Some("mlp" | "convnet") => Some(Self::Perceptron),
            Some("torchscript") => Some(Self::TorchScript),
            _ => None,
        }
    }
}

pub fn write(network: Network, settings: &Preprocessing, has_state: bool) -> String {
    let (mut parts, collates) = (vec![part!("settings")], settings.collate.is_some());
    let (items, reader) = match settings.items {
        Items::Rows => ("rows, each a dict by column", vec![part!("files"), part!("rows")]),
        Items::Images => ("images' paths, or arrays", vec![part!("files"), part!("arrays")]),
        Items::Arrays => ("arrays, one a sample", vec![part!("files"), part!("arrays")]),
        Items::Samples => ("samples, as the run's dataset gives them", vec![part!("samples")]),
    };
    parts.extend(reader);
    parts.extend((collates || network == Network::Python).then_some(part!("own_code")));
    parts.push(if collates { part!("collated") } else { part!("stacked") });
    if has_state {
        parts.extend([part!(package "_worker/decoding"), part!("state")]);
    }
    parts.extend(match network {
        Network::Perceptron => [part!(package "_first_party"), part!("first_party")],
        Network::TorchScript => [part!("calling"), part!("torchscript")],
        Network::Python => [part!("calling"), part!("module")],
    });
    parts.push(part!("predict"));
    format!(
        "\"\"\"A trained model. `predict(items)` gives its output for a list of {items}.\n\n\
         `prepare(items)` gives the batch alone, and `load()` the network. The settings, with the\n\
         `classes` in the order of the outputs, are in `preprocessing.json`.\n\"\"\"\n\n{}",
        join(&parts)
    )
}

/// As `templates/exported/__init__.py` says. Docstrings and imports must take a line each.
fn join(parts: &[Part]) -> String {
    let (mut imports, mut bodies) = (BTreeMap::<_, BTreeSet<&str>>::new(), Vec::new());
    for (_, source) in parts {
        let mut body = String::new();
        for line in source.lines().skip(1) {
            let (line, needed) = line.split_once("  # with ").unwrap_or((line, ""));
            match line.splitn(4, ' ').collect_vec()[..] {
                _ if !needed.is_empty() && parts.iter().all(|(name, _)| *name != needed) => {}
                ["from", module, ..] if module.starts_with('.') => {}
                ["from", module, ..] if module.starts_with("orchestrator") => {}
                ["import", module] => _ = imports.entry(place(module, false)).or_default(),
                ["from", module, "import", names] => {
                    imports.entry(place(module, true)).or_default().extend(names.split(", "));
                }
                _ => body += &format!("{line}\n"),
            }
        }
        bodies.push(body.trim().to_owned());
    }
    let line = |((_, is_from, module), names): (&(bool, bool, &str), &BTreeSet<&str>)| match is_from
    {
        true => format!("from {module} import {}", names.iter().join(", ")),
        false => format!("import {module}"),
    };
    let group = |is_package| imports.iter().filter(|it| it.0.0 == is_package).map(line).join("\n");
    format!("{}\n\n{}\n\n{}\n", group(false), group(true), bodies.join("\n\n\n"))
}

/// Sorts imports as is usual: the standard library first, and `import` before `from`.
fn place(module: &str, is_from: bool) -> (bool, bool, &str) {
    (module.starts_with("torch") || module.starts_with("safetensors"), is_from, module)
}
