//! The per-sample fields that plugins and `predict` ask for.

use std::collections::BTreeSet;

use orchestrator_store::rows::{Block, LENGTH_SUFFIX, PREDICTION};
use orchestrator_vocabulary::loss::LossKind;
use orchestrator_vocabulary::{LOSS, OUTPUT, SampleId, TARGET, Task};
use tch::{Kind, Tensor};

use super::Measurer;
use crate::parts::{Field, Forward, Outputs, Result};

impl Measurer {
    /// A field that an earlier stage gave stays as it is.
    pub(super) fn fill_block(
        &self,
        wanted: &BTreeSet<String>,
        Forward { batch, outputs: given, .. }: &Forward,
        losses: Option<Tensor>,
        block: &mut Block,
    ) -> Result<()> {
        let outputs = &given.fields;
        block.ids = batch.id_texts();
        block.ids_are_rows = matches!(batch.ids.first(), Some(SampleId::Row(_)));
        let is_main =
            |field: &Field| self.main_output(outputs).is_some_and(|main| std::ptr::eq(main, field));
        let find = |name: &str| outputs.get(name).or(batch.fields.get(name));
        let mut keep = |name: &str, source: &str| -> Result<()> {
            let derived = match find(source) {
                _ if source == LOSS => losses.as_ref().map(Tensor::shallow_clone),
                None if source == PREDICTION => self.prediction(given),
                Some(field @ Field::Tensor(tensor)) if source == TARGET || is_main(field) => {
                    Some(self.as_given(tensor))
                }
                _ => None,
            };
            if let Some(field) = derived.map(Field::Tensor).as_ref().or(find(source))
                && !block.fields.contains_key(name)
            {
                block.fields.insert(name.to_owned(), field.to_column()?);
            }
            Ok(())
        };
        wanted.iter().try_for_each(|name| keep(name, name))?;
        if self.keeps_outputs {
            let named = outputs.iter().map(|(source, field)| {
                (if is_main(field) { OUTPUT } else { source.as_str() }, source.as_str())
            });
            for (name, source) in named.chain([(TARGET, TARGET)]) {
                keep(name, source)?;
                keep(&format!("{name}{LENGTH_SUFFIX}"), &format!("{source}{LENGTH_SUFFIX}"))?;
            }
            self.texts.iter().try_for_each(|name| keep(name, name))?;
            if !outputs.contains_key(PREDICTION) {
                keep(&format!("{PREDICTION}{LENGTH_SUFFIX}"), &format!("{TARGET}{LENGTH_SUFFIX}"))?;
            }
        }
        Ok(())
    }

    /// In the user's units, with no more digits than the model has.
    fn as_given(&self, values: &Tensor) -> Tensor {
        let unscaled = self.in_users_units(values);
        if unscaled.kind() == values.kind() { unscaled } else { unscaled.to_kind(Kind::Float) }
    }

    /// Read off an output that a loss compares with the target: the main one, or else the one that
    /// the model gave first. With no such loss, off the main one.
    fn prediction(&self, Outputs { fields, order, .. }: &Outputs) -> Option<Tensor> {
        let main = self.main_output(fields).and_then(Field::tensor);
        let is =
            |one: Option<&Tensor>, other: &Tensor| one.is_some_and(|one| std::ptr::eq(one, other));
        let losses = self.losses.values().filter(|loss| loss.binding.target == TARGET);
        let losses = losses.filter_map(|loss| {
            Some((
                loss.kind.as_ref()?,
                self.bound_output(&loss.binding, fields)?,
                loss.binding.class_dim,
            ))
        });
        let (embedding, direct): (Vec<_>, Vec<_>) =
            losses.partition(|(kind, ..)| kind.compares_embeddings());
        let chosen = direct.into_iter().min_by_key(|(kind, output, _)| {
            let place = order.iter().position(|name| is(fields[name].tensor(), output));
            (
                !is(main, output),
                place,
                kind.implied_task() != self.data.task,
                !matches!(kind, LossKind::Bce(_)),
                kind.ignore_index().is_none(),
            )
        });
        let (kind, output, class_dim) = match chosen {
            Some((kind, output, class_dim)) => (Some(kind), output, class_dim),
            None if embedding.is_empty() => (None, main?, 1),
            None => return None,
        };
        let mut in_python =
            self.losses.values().filter(|it| it.binding.target == TARGET && it.python.is_some());
        let is_bce = kind
            .map_or_else(|| in_python.any(|it| it.is_bce()), |it| matches!(it, LossKind::Bce(_)));
        let threshold = if is_bce { 0.5 } else { 0.0 };
        let (output, classes) = (output.detach(), self.data.classes.len() as i64);
        let is_set = |output: &Tensor| output.gt(threshold).to_kind(Kind::Int64);
        match self.data.task.or(kind.and_then(LossKind::implied_task))? {
            Task::Regression => Some(self.as_given(&output)),
            Task::Multilabel => Some(is_set(&output)),
            Task::Classification => {
                let axis =
                    usize::try_from(class_dim + i64::from(class_dim < 0) * output.dim() as i64);
                match *output.size().get(axis.ok()?)? {
                    1 if classes == 2 => Some(is_set(&output.squeeze_dim(class_dim))),
                    size if size == classes || kind.is_some() => best_class(
                        &output,
                        class_dim,
                        classes,
                        kind.and_then(LossKind::ignore_index),
                    )
                    .ok(),
                    _ => None,
                }
            }
            _ => None,
        }
    }
}

/// Never an output that stands for no class: one past the data's `classes`, or the ignored one.
fn best_class(
    output: &Tensor,
    class_dim: i64,
    classes: i64,
    ignored: Option<i64>,
) -> Result<Tensor> {
    let mut scores = output.f_movedim(class_dim, -1)?;
    if classes > 0 {
        scores = scores.f_slice(-1, 0, classes, 1)?;
    }
    if let Some(ignored) =
        ignored.filter(|ignored| (0..scores.size()[scores.dim() - 1]).contains(ignored))
    {
        let index = Tensor::f_from_slice(&[ignored])?.f_to_device(scores.device())?;
        scores = scores.f_index_fill(-1, &index, f64::NEG_INFINITY)?;
    }
    Ok(scores.f_argmax(-1, false)?)
}
