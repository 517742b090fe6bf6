//! `type = "torchscript"`: a module that `torch.jit.save` wrote. `docs/torchscript.md` is the guide.

mod file;
mod signature;

use std::collections::HashSet;
use std::path::PathBuf;

use orchestrator_plugin::prelude::*;
use orchestrator_plugin::{listing, unknown_name};
use orchestrator_torch_script::{Contents, Returned, Script};

use signature::Names;

#[derive(serde::Deserialize)]
struct Parameters {
    path: PathBuf,
    inputs: Option<Names>,
    outputs: Option<Names>,
    /// The outputs that are losses, one value a sample.
    #[serde(default)]
    losses: Vec<String>,
    /// Globs over the submodules that never leave eval mode.
    #[serde(default)]
    eval_mode: Vec<String>,
}

struct TorchScript {
    script: Script,
    /// For each argument of `forward`, the batch's field; `None` leaves it its default.
    fields: Vec<Option<String>>,
    outputs: Option<Names>,
    losses: Vec<String>,
    always_in_eval: HashSet<String>,
    /// `None` while the modes are those that it was saved in.
    is_training: Option<bool>,
}

impl Model for TorchScript {
    type Parameters = Parameters;

    fn new(parameters: Parameters, vars: &nn::Path, setup: &mut Setup) -> Result<Self> {
        let Parameters { path, inputs, outputs, losses, eval_mode } = parameters;
        let path = setup.resolve(path);
        let refuse = |why: String| Invalid::new("path", format!("{} {why}", path.display()));
        file::check(&path).map_err(refuse)?;
        let script = Script::load(&path, vars.device())
            .map_err(|error| refuse(format!("can't be loaded: {error}")))?;
        let contents = script.contents();
        let fields = signature::fields(&contents.arguments, inputs, setup.data())?;
        let always_in_eval = matching(&eval_mode, &contents.submodules)?;
        register(contents, vars)?;
        if setup.rank() == 0 {
            warn_of_limits(contents, setup);
        }
        Ok(Self { script, fields, outputs, losses, always_in_eval, is_training: None })
    }

    fn step(&mut self, step: &mut Step) -> Result<()> {
        let is_training = step.is_training();
        let tensor = |field: &Option<String>| field.as_ref().map(|f| step.tensor(f)).transpose();
        let arguments = self.fields.iter().map(tensor).collect::<Result<Vec<_>>>()?;
        let returned = self.forward_in(is_training, &arguments)?;
        // Only the dry run may call it twice, since what that changes is put back.
        if step.batch() == 0
            && let Err(unknown) = signature::check_outputs(&[&returned], self.outputs.as_ref())
        {
            let other = self.forward_in(!is_training, &arguments).map_err(|_| unknown)?;
            signature::check_outputs(&[&returned, &other], self.outputs.as_ref())?;
        }
        let outputs = signature::named(&returned, self.outputs.as_ref())?;
        if is_training {
            let names: Vec<_> = outputs.iter().map(|(name, _)| name).collect();
            if let Some(loss) = self.losses.iter().find(|loss| !names.contains(loss)) {
                return Err(Invalid::new("losses", unknown_name("output", loss, &names)).into());
            }
        }
        for (name, values) in outputs {
            match self.losses.contains(&name) {
                true => step.loss(&name, values),
                false => step.output(&name, &values),
            }
        }
        Ok(())
    }
}

impl TorchScript {
    fn forward_in(
        &mut self,
        is_training: bool,
        arguments: &[Option<Tensor>],
    ) -> Result<Vec<Returned>> {
        if self.is_training != Some(is_training) {
            self.script.set_training(|name| is_training && !self.always_in_eval.contains(name))?;
            self.is_training = Some(is_training);
        }
        Ok(self.script.call(arguments)?)
    }
}

/// Hands over the module's own tensors, so that what the engine does to them is done to it.
fn register(contents: &Contents, vars: &nn::Path) -> Result<()> {
    let parameters = contents.parameters.iter().map(|each| (each, true));
    let buffers = contents.buffers.iter().map(|each| (each, false));
    for ((name, tensor), is_parameter) in parameters.chain(buffers) {
        let mut parts = name.split('.');
        let last = parts.next_back().unwrap_or(name);
        let path = parts.fold(vars.clone(), |path, part| path.sub(part));
        // tch makes every parameter require a gradient, which whole numbers can't.
        let is_parameter = is_parameter && tensor.is_floating_point();
        let requires_grad = is_parameter && tensor.requires_grad();
        let added = path.add(last, tensor.shallow_clone(), is_parameter);
        let _ = added.f_set_requires_grad(requires_grad)?;
    }
    Ok(())
}

/// The submodules that match, and all that they contain.
fn matching(patterns: &[String], submodules: &[String]) -> Result<HashSet<String>, Invalid> {
    let mut matched = HashSet::new();
    for pattern in patterns {
        let refuse = |message| Invalid::new("eval_mode", message);
        let glob = globset::Glob::new(pattern).map_err(|error| refuse(error.to_string()))?;
        let glob = glob.compile_matcher();
        let is_within = |name: &&String| {
            glob.is_match(name)
                || name.match_indices('.').any(|(end, _)| glob.is_match(&name[..end]))
        };
        let mut found = submodules.iter().filter(is_within).cloned().peekable();
        if found.peek().is_none() {
            let known = listing(&submodules[1..]);
            return Err(refuse(format!("`{pattern}` matches no submodule; there are {known}")));
        }
        matched.extend(found);
    }
    Ok(matched)
}

fn warn_of_limits(contents: &Contents, setup: &Setup) {
    if contents.is_traced {
        tracing::warn!(
            "the module was traced, wholly or in part, and traced code ignores train and eval \
             mode: dropout and batch norm act as they did during the trace. Export it with \
             `torch.jit.script`"
        );
    }
    if contents.has_autocast_block && setup.experiment()["training"]["precision"] != "fp32" {
        tracing::warn!(
            "`training.precision` also applies within the module's `with autocast(…)` blocks: \
             TorchScript can't switch it off there"
        );
    }
    if contents.parameters.is_empty() {
        tracing::warn!(
            "the module has no parameters to train; `torch.jit.freeze` and \
             `optimize_for_inference` turn them into constants"
        );
    }
    if !contents.assigned_attributes.is_empty() {
        tracing::warn!(
            "the module assigns to {}, which checkpoints don't keep, so a resumed run may differ. \
             Keep such state in a buffer, with `register_buffer`",
            listing(&contents.assigned_attributes)
        );
    }
}

export!(model "torchscript" => TorchScript);
