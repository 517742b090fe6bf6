//! Which fields become `forward`'s arguments, and what its results are called.

use std::collections::{BTreeMap, BTreeSet};

use orchestrator_plugin::tch::Tensor;
use orchestrator_plugin::{DType, DataDescription, INPUT, Invalid, OUTPUT, listing, unknown_name};
use orchestrator_torch_script::{Argument, Returned};

/// In a list, stands for an argument or a result that is passed over.
const UNUSED: &str = "_";

#[derive(serde::Deserialize)]
#[serde(untagged, expecting = "expected a list of names, or a table of them")]
pub enum Names {
    InOrder(Vec<String>),
    /// Where a value goes, and where it comes from.
    Table(BTreeMap<String, String>),
}

/// The field for each argument; `None` for one that keeps its default.
pub fn fields(
    arguments: &[Argument],
    inputs: Option<Names>,
    data: &DataDescription,
) -> Result<Vec<Option<String>>, Invalid> {
    let refuse = |message| Invalid::new("inputs", message);
    let names: Vec<_> = arguments.iter().map(|argument| &argument.name).collect();
    let mut given: BTreeMap<String, String> = match inputs {
        Some(Names::InOrder(fields)) if fields.len() > names.len() => {
            let (count, names) = (fields.len(), listing(&names));
            return Err(refuse(format!("lists {count} fields, and `forward` takes {names}")));
        }
        Some(Names::InOrder(fields)) => names.iter().copied().cloned().zip(fields).collect(),
        Some(Names::Table(fields)) => fields,
        None => BTreeMap::new(),
    };
    if let Some(unknown) = given.keys().find(|name| !names.contains(name)) {
        return Err(refuse(unknown_name("argument of `forward`", unknown, &names)));
    }
    let is_input_given = given.values().any(|field| field == INPUT);
    let known: Vec<_> = data.fields.keys().collect();
    let choose = |(position, argument): (usize, &Argument)| {
        let Argument { name, type_name, has_default, .. } = argument;
        let takes_tensor = ["Tensor", "Optional[Tensor]"].contains(&type_name.as_str());
        // An optional argument is never filled by its name: `target` would leak into the model.
        let field = given.remove(name).or_else(|| match position {
            _ if !takes_tensor => None,
            0 if data.fields.contains_key(INPUT) && !is_input_given && !known.contains(&name) => {
                Some(INPUT.into())
            }
            _ => (known.contains(&name) && (position == 0 || !has_default)).then(|| name.clone()),
        });
        let message = match field.filter(|field| field != UNUSED) {
            None if *has_default => return Ok(None),
            _ if !takes_tensor => format!(
                "`forward` takes `{name}: {type_name}`, and a field can only fill a tensor; any \
                 other argument needs a default"
            ),
            None => format!(
                "nothing fills the argument `{name}` of `forward`; name its field, as in `inputs \
                 = {{ {name} = \"FIELD\" }}`. The data has {}",
                listing(&known)
            ),
            Some(field) => match data.fields.get(&field) {
                None => unknown_name("field", &field, &known),
                Some(found) if found.dtype == DType::Text => {
                    format!("the field `{field}` is text, and `{name}` takes a tensor")
                }
                Some(_) => return Ok(Some(field)),
            },
        };
        Err(refuse(message))
    };
    arguments.iter().enumerate().map(choose).collect()
}

fn own_names(returned: &[Returned]) -> Vec<String> {
    let own_name = |(position, each): (usize, &Returned)| match (&each.key, position) {
        (Some(key), _) => key.clone(),
        (None, 0) => OUTPUT.to_owned(),
        (None, _) => format!("{OUTPUT}_{position}"),
    };
    returned.iter().enumerate().map(own_name).collect()
}

/// Refuses `outputs` if it names a result that `forward` returns in none of these `modes`.
pub fn check_outputs(modes: &[&[Returned]], outputs: Option<&Names>) -> Result<(), Invalid> {
    let own = Vec::from_iter(BTreeSet::from_iter(modes.iter().flat_map(|mode| own_names(mode))));
    let is_keyed = modes.iter().copied().flatten().any(|each| each.key.is_some());
    let keys: Vec<_> = match outputs {
        Some(Names::Table(names)) => names.values().collect(),
        Some(Names::InOrder(keys)) if is_keyed => keys.iter().collect(),
        Some(Names::InOrder(names)) if names.len() > own.len() => {
            let (count, given) = (names.len(), own.len());
            let message = format!("lists {count} names, and `forward` returns {given}");
            return Err(Invalid::new("outputs", message));
        }
        _ => Vec::new(),
    };
    match keys.into_iter().find(|key| !own.contains(key)) {
        Some(key) => Err(Invalid::new("outputs", unknown_name("result of `forward`", key, &own))),
        None => Ok(()),
    }
}

/// The tensors that `forward` returned, under the names that losses and metrics know them by. A
/// result may come in one mode only.
pub fn named(
    returned: &[Returned],
    outputs: Option<&Names>,
) -> Result<Vec<(String, Tensor)>, Invalid> {
    let refuse = |message| Invalid::new("outputs", message);
    let own = own_names(returned);
    let find = |key: &String| own.iter().position(|each| each == key);
    let is_keyed = returned.iter().any(|each| each.key.is_some());
    let chosen: Vec<(&String, usize)> = match outputs {
        None => own.iter().zip(0..).collect(),
        Some(Names::Table(names)) => {
            // In `forward`'s order: the first output may be the one that is predicted from.
            let found = names.iter().filter_map(|(name, key)| Some((find(key)?, name)));
            BTreeSet::from_iter(found)
                .into_iter()
                .map(|(position, name)| (name, position))
                .collect()
        }
        Some(Names::InOrder(keys)) if is_keyed => {
            keys.iter().filter_map(|key| Some((key, find(key)?))).collect()
        }
        Some(Names::InOrder(names)) => {
            names.iter().zip(0..returned.len()).filter(|(name, _)| *name != UNUSED).collect()
        }
    };
    let mut named: Vec<(String, Tensor)> = Vec::new();
    for (name, position) in chosen {
        let Returned { tensor, type_name, .. } = &returned[position];
        match tensor {
            _ if named.iter().any(|(each, _)| each == name) => {
                return Err(refuse(format!("lists `{name}` twice")));
            }
            Some(tensor) => named.push((name.clone(), tensor.shallow_clone())),
            // Such as an auxiliary head's result in eval mode.
            None if type_name == "NoneType" => {}
            None => {
                return Err(refuse(format!(
                    "`forward` returns `{name}` as `{type_name}`, and an output must be a tensor; \
                     list those to keep in `outputs`"
                )));
            }
        }
    }
    Ok(named)
}
