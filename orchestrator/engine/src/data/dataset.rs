//! Splits that come from dataset plugins.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use orchestrator_abi::{ArrayRef, Value, topic};
use orchestrator_config::options::parts::SplitSource;
use orchestrator_config::seed;
use orchestrator_loader::{HostCallbacks, Instance, Kind, Moment, NoCallbacks, PluginSpec};
use orchestrator_plugin::boundary::{LIBTORCH, dtype_of};
use orchestrator_vocabulary::{
    DType, DataDescription, FieldDescription, Phase, RunContext, SampleId,
};

use super::{Batch, Draw, Field, Fields};
use crate::process::Worker;
use crate::stop::{Result, Stop};

pub struct PluginSplit {
    /// Shared with the splits that are held out of it. `None` once destroyed.
    instance: Rc<RefCell<Option<Instance>>>,
    /// The plugin's index of each sample, where they aren't simply its first ones.
    indices: Option<Vec<u64>>,
    pub len: u64,
    declared: DataDescription,
}

pub fn open(
    worker: &Worker,
    wanted: &[String],
    run_context: &RunContext,
) -> Result<BTreeMap<String, PluginSplit>> {
    let sources = &worker.experiment.data;
    let shares = sources.iter().filter_map(|(name, source)| match source {
        SplitSource::ShareOfPlugin(share) => Some((name.clone(), share)),
        _ => None,
    });
    let shares: BTreeMap<_, _> = shares.collect();
    let mut splits = BTreeMap::new();
    for (name, source) in sources {
        let feeds_a_share = name == "train" && wanted.iter().any(|name| shares.contains_key(name));
        if matches!(source, SplitSource::Plugin { .. }) && (wanted.contains(name) || feeds_a_share)
        {
            let recipe = PluginSpec::new(
                &format!("data.{name}"),
                Kind::Dataset,
                &worker.experiment,
                &worker.assignment,
                run_context,
            );
            let (instance, declaration) =
                recipe.construct(recipe.load(Some(LIBTORCH))?, &mut NoCallbacks)?;
            let instance = Rc::new(RefCell::new(Some(instance)));
            splits.insert(
                name.clone(),
                PluginSplit {
                    instance,
                    indices: None,
                    len: declaration.length,
                    declared: declaration.data,
                },
            );
        }
    }
    if let Some((train, first)) = splits.get("train").zip(shares.values().next()) {
        let fractions = shares.iter().map(|(name, share)| (name.clone(), share.fraction)).collect();
        let part = |(name, indices): (String, Vec<u64>)| {
            let (instance, declared) = (train.instance.clone(), train.declared.clone());
            (
                name,
                PluginSplit {
                    instance,
                    len: indices.len() as u64,
                    indices: Some(indices),
                    declared,
                },
            )
        };
        let parts: Vec<_> = orchestrator_data::hold_out(train.len, &fractions, first.split_seed)?
            .into_iter()
            .map(part)
            .collect();
        splits.extend(parts);
    }
    for (name, split) in &mut splits {
        let (SplitSource::Plugin { limit, .. }
        | SplitSource::ShareOfPlugin(orchestrator_config::options::parts::Share {
            limit, ..
        })) = sources[name]
        else {
            continue;
        };
        split.len = split.len.min(limit.unwrap_or(u64::MAX));
        if split.len == 0 {
            return Err(Stop::invalid(format!("data.{name}"), "has no samples"));
        }
    }
    Ok(splits)
}

impl PluginSplit {
    /// The plugin's own index of this split's `index`th sample.
    pub fn row(&self, index: u64) -> u64 {
        self.indices.as_ref().map_or(index, |indices| indices[index as usize])
    }

    /// All that can be known of its samples without reading them.
    pub fn fingerprint(&self) -> u64 {
        seed::derive(
            self.len,
            &self.declared.classes.join("\n"),
            self.indices.as_deref().unwrap_or_default(),
        )
    }

    pub fn describe(&self, seed: u64) -> Result<DataDescription> {
        let first = self.fetch(&[0], Draw { phase: Phase::Test, epoch: 0, seed })?;
        let describe = |(name, field): (String, Field)| {
            let description = match field {
                Field::Tensor(tensor) => {
                    FieldDescription::new(dtype_of(tensor.kind())?, tensor.size()[1..].to_vec())
                }
                Field::Texts(_) => FieldDescription::new(DType::Text, Vec::new()),
            };
            Some((name, description))
        };
        let mut description = self.declared.clone();
        description.fields = first.fields.into_iter().filter_map(describe).collect();
        Ok(description)
    }

    pub fn fetch(&self, indices: &[u64], draw: Draw) -> Result<Batch> {
        let rows: Vec<u64> = indices.iter().map(|index| self.row(*index)).collect();
        // Evaluation sees the same samples in every epoch.
        let epoch = if draw.phase == Phase::Train { draw.epoch } else { 0 };
        let mut request = Request {
            shape: [rows.len() as i64],
            indices: rows.iter().flat_map(|row| row.to_le_bytes()).collect(),
            seeds: rows
                .iter()
                .flat_map(|row| seed::derive(draw.seed, "sample", &[epoch, *row]).to_le_bytes())
                .collect(),
            ids: rows.iter().copied().map(SampleId::Row).collect(),
            fields: Fields::new(),
        };
        if let Some(instance) = &mut *self.instance.borrow_mut() {
            instance.work(
                &Moment { phase: Some(draw.phase), epoch: draw.epoch, ..Moment::default() },
                &mut request,
            )?;
        }
        Ok(Batch::new(request.ids, request.fields))
    }

    pub fn destroy(&self) -> Result<()> {
        Ok(self.instance.take().map_or(Ok(()), Instance::destroy)?)
    }
}

struct Request {
    shape: [i64; 1],
    indices: Vec<u8>,
    seeds: Vec<u8>,
    ids: Vec<SampleId>,
    fields: Fields,
}

impl HostCallbacks for Request {
    fn get(&mut self, topic: u32, name: &str, _index: u64) -> Option<Value<'_>> {
        let bytes = match (topic, name) {
            (topic::SAMPLES, "index") => &self.indices,
            (topic::SAMPLES, "seed") => &self.seeds,
            _ => return None,
        };
        Some(Value::array(ArrayRef { dtype: DType::I64 as u32, shape: &self.shape, bytes }))
    }

    fn put(&mut self, topic: u32, name: &str, value: Value) -> Result<(), String> {
        match topic {
            topic::FIELD => drop(
                self.fields.insert(name.to_owned(), Field::adopt(name, value, self.ids.len())?),
            ),
            topic::SAMPLES => {
                if let Field::Texts(ids) = Field::adopt(name, value, self.ids.len())? {
                    self.ids = ids.into_iter().map(SampleId::Name).collect();
                }
            }
            _ => {}
        }
        Ok(())
    }
}
