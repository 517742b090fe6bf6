//! The per-sample fields that plugins and `predict` ask for.

use std::collections::BTreeSet;

use orchestrator_core::rows::{Block, LENGTH_SUFFIX, PREDICTION};
use orchestrator_vocabulary::loss::LossKind;
use orchestrator_vocabulary::{LOSS, OUTPUT, SampleId, TARGET, Task};
use tch::{Kind, Tensor};

use super::{Measurer, bound_output, main_output};
use crate::data::{Batch, Field, Fields};
use crate::stop::Result;

impl Measurer {
    /// A field that an earlier stage gave stays as it is.
    pub(super) fn fill_block(
        &self,
        wanted: &BTreeSet<String>,
        (batch, outputs): (&Batch, &Fields),
        losses: Option<Tensor>,
        block: &mut Block,
    ) -> Result<()> {
        block.ids = batch.id_texts().to_vec();
        block.ids_are_rows = matches!(batch.ids.first(), Some(SampleId::Row(_)));
        let is_main =
            |field: &Field| main_output(outputs).is_some_and(|main| std::ptr::eq(main, field));
        let find = |name: &str| outputs.get(name).or(batch.fields.get(name));
        let mut keep = |name: &str, source: &str| -> Result<()> {
            let derived = match find(source) {
                _ if source == LOSS => losses.as_ref().map(Tensor::shallow_clone),
                None if source == PREDICTION => self.prediction(outputs),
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

    /// Read off the output that a loss compares with the target, or else off the main one.
    fn prediction(&self, outputs: &Fields) -> Option<Tensor> {
        let losses = self.losses.values().filter(|loss| loss.binding.target == TARGET);
        let (embedding, direct): (Vec<_>, Vec<_>) = losses
            .filter_map(|loss| Some((loss.kind.as_ref()?, &loss.binding)))
            .partition(|(kind, _)| kind.is_batch_coupled());
        let (kind, output, class_dim) = match direct.first() {
            Some((kind, binding)) => {
                (Some(*kind), bound_output(binding, outputs)?, binding.class_dim)
            }
            None if embedding.is_empty() => (None, main_output(outputs)?.tensor()?, 1),
            None => return None,
        };
        let threshold = if matches!(kind, Some(LossKind::Bce(_))) { 0.5 } else { 0.0 };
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
                    size if size == classes || kind.is_some() => {
                        output.f_argmax(class_dim, false).ok()
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }
}
