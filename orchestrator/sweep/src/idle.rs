//! The keys of a space whose values all make the same trial.

use orchestrator_config::experiment::Experiment;
use toml::Value;

use crate::Point;
use crate::definition::Definition;

/// A warning for each key that has no effect at any of `points`. One that counts only beside some
/// values of the others is worth searching.
pub fn warnings(definition: &Definition, points: &[Point]) -> Vec<String> {
    let space = &definition.varied;
    let warning = |(index, key): (usize, &String)| {
        let landmarks = space.axes[index].landmarks();
        let (first, others) = landmarks.split_first().filter(|(_, others)| !others.is_empty())?;
        let is_constant = |view: fn(&Experiment) -> String| {
            points.iter().all(|point| {
                let at = |landmark: &f64| {
                    let mut moved = point.clone();
                    moved[index] = *landmark;
                    definition.experiment_at(&moved).ok().as_ref().map(view)
                };
                let expected = at(first);
                others.iter().all(|landmark| at(landmark) == expected)
            })
        };
        is_constant(without_scheduled).then(|| {
            let why = match is_constant(Experiment::to_toml) {
                true => "all its values give the same experiment; is it overridden?",
                false => "the scheduler sets that itself; search the scheduler's own keys",
            };
            let doing = if index < definition.space.keys.len() { "searching" } else { "varying" };
            format!("{doing} {key} changes nothing: {why}")
        })
    };
    space.keys.iter().enumerate().filter_map(warning).collect()
}

/// The experiment as text, less the optimizers' values that their schedulers replace.
fn without_scheduled(experiment: &Experiment) -> String {
    let mut table = experiment.to_table();
    for (name, optimizer) in &experiment.optimizers {
        let keys = table.get_mut("optimizers").and_then(|all| all.get_mut(name)?.as_table_mut());
        let Some((scheduler, keys)) = optimizer.scheduler.as_ref().zip(keys) else { continue };
        if scheduler.ignores_base_lr() {
            keys.remove("lr");
        }
        if scheduler.sets_momentum() {
            keys.remove("momentum");
            if let Some(first) = keys.get_mut("betas").and_then(|betas| betas.get_mut(0)) {
                *first = Value::Float(0.0);
            }
        }
    }
    table.to_string()
}
