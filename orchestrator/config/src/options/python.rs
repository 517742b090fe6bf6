//! The keys of the tables that name Python.

use std::collections::BTreeMap;
use std::path::Path;

use orchestrator_vocabulary::Invalid;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// For a handler, a loss or an optimizer.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Callable {
    /// A class or function, as `FILE.py:NAME` or `package.module:NAME`.
    pub python: Name,
    /// Its keyword arguments.
    #[serde(default)]
    pub args: Arguments,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Dataset {
    /// Gives anything with a length and items.
    pub python: Name,
    #[serde(default)]
    pub args: Arguments,
    /// Makes a batch of a list of items. Default: PyTorch's `default_collate`.
    pub collate: Option<Name>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Model {
    /// Gives an `nn.Module`.
    pub python: Name,
    #[serde(default)]
    pub args: Arguments,
    /// The batch's fields that `forward` gets.
    pub inputs: Option<Names>,
    /// Names and picks its results.
    pub outputs: Option<Names>,
    /// The results that are losses.
    #[serde(default)]
    pub losses: Vec<String>,
    /// The field that counts the terms of a loss that is one number.
    pub loss_weight: Option<String>,
    /// Globs over the submodules that never leave eval mode.
    #[serde(default)]
    pub eval_mode: Vec<String>,
    #[serde(default)]
    pub compile: bool,
}

type Arguments = BTreeMap<String, serde_json::Value>;

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a list of names, or a table of them")]
pub enum Names {
    InOrder(Vec<String>),
    Table(BTreeMap<String, String>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Name(pub String);

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_dotted = |text: &str| {
            let is_word = |c: char| c.is_alphanumeric() || c == '_';
            text.split('.').all(|word| !word.is_empty() && word.chars().all(is_word))
        };
        match text.rsplit_once(':') {
            Some((place, name)) if is_dotted(name) && (is_file(place) || is_dotted(place)) => {
                Ok(Self(text))
            }
            _ => Err("expected FILE.py:NAME or package.module:NAME, as in \"net.py:Net\""),
        }
    }
}

fn is_file(place: &str) -> bool {
    place.ends_with(".py")
}

/// The two parts of `FILE.py:NAME`.
pub fn split_file(name: &str) -> Option<(&str, &str)> {
    name.rsplit_once(':').filter(|(place, _)| is_file(place))
}

/// The keys that name a class or function.
pub const NAME_KEYS: [&str; 2] = ["python", "collate"];

/// The files that a table names, each with its key.
pub fn files(table: &toml::Table) -> impl Iterator<Item = (&'static str, &Path)> {
    let file = |key| Some((key, Path::new(split_file(table.get(key)?.as_str()?)?.0)));
    NAME_KEYS.into_iter().filter_map(file)
}

/// Whether a table names Python. Beside `plugin` or `type`, the key is that plugin's own.
pub fn is_named_in(table: &toml::Table) -> bool {
    table.contains_key("python") && !table.contains_key("plugin") && !table.contains_key("type")
}

pub fn check_files(table: &toml::Table) -> Result<(), Invalid> {
    match files(table).find(|(_, file)| !file.is_file()) {
        Some((key, file)) => Err(Invalid::new(key, format!("there is no file {}", file.display()))),
        None => Ok(()),
    }
}
