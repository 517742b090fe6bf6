//! From `weight = "balanced"`, or weights by name, to one number for each of the model's outputs.

use std::collections::BTreeMap;

use orchestrator_config::options::class_weights::ClassWeights;
use orchestrator_store::checkpoint::Origin;
use orchestrator_vocabulary::{RunContext, TARGET};

use super::{Setup, classes};
use crate::input::class_of_each;
use crate::measure::Measurer;
use crate::parts::{Data, Forward, Result, Stop};

/// Opens `splits`. Where a loss is balanced, train's classes are counted too, unless `origin` has
/// them: it may be slow, and train needn't be there any more.
pub fn with_counts(
    Setup { experiment, parts, sync, reporter, .. }: Setup,
    splits: &[String],
    origin: Option<&Origin>,
    context: &RunContext,
) -> Result<Data> {
    let known = origin.map(|origin| origin.class_counts.clone()).unwrap_or_default();
    let mut losses = experiment.losses.iter();
    let balanced = losses.find(|(_, loss)| loss.class_weights == Some(ClassWeights::Balanced));
    let Some((name, _)) = balanced.filter(|_| known.is_empty()) else {
        return Ok(Data { class_counts: known, ..parts.data(splits, origin, context)? });
    };
    let message = format!("needs a `{TARGET}` that is one class for each training sample");
    let refusal = || Stop::invalid(format!("losses.{name}.weight"), &message);
    let extra = Some("train".to_owned()).filter(|train| !splits.contains(train));
    experiment.data.get("train").ok_or_else(refusal)?;
    let mut data = parts.data(&[splits, extra.as_slice()].concat(), origin, context)?;
    let classes = class_of_each(&*data.splits["train"], experiment.seed, sync, reporter)?;
    let mut counts = BTreeMap::new();
    classes
        .ok_or_else(refusal)?
        .into_iter()
        .for_each(|class| *counts.entry(class).or_default() += 1);
    data.class_counts = counts.into_iter().collect();
    extra.and_then(|train| data.splits.remove(&train)).map(|train| train.destroy()).transpose()?;
    Ok(data)
}

pub fn resolve(passes: &[(String, Forward)], measurer: &mut Measurer, data: &Data) -> Result<()> {
    let mut losses = measurer.losses.clone();
    for (name, loss) in &mut losses {
        let Some((weights, kind)) = loss.class_weights.as_ref().zip(loss.kind.as_mut()) else {
            continue;
        };
        let names = &data.description.classes;
        let width = passes.iter().find_map(|(_, it)| classes::width(measurer, &loss.binding, it));
        let ignored = kind.ignore_index();
        let counts = data.class_counts.iter().copied().filter(|(it, _)| Some(*it) != ignored);
        weights
            .for_outputs(width.unwrap_or(names.len()), names, counts)
            .and_then(|numbers| ClassWeights::put(kind, numbers))
            .map_err(|invalid| invalid.within(&format!("losses.{name}")))?;
    }
    measurer.losses = losses;
    Ok(())
}
