//! Anything with a length and items, and the `collate` of a split from files.

use std::sync::atomic::Ordering::SeqCst;

use orchestrator_engine::native::{Dataset, Samples};
use orchestrator_engine::parts::{Batch, Draw, Reporter, Result};
use orchestrator_vocabulary::{Phase, SampleId};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::failure::Object;
use crate::host::Host;
use crate::tensors::{field_from_python, field_to_python};

pub struct Loaded {
    pub object: Object,
    pub host: Py<Host>,
    /// How many batches it reads ahead.
    pub depth: u64,
}

/// Its fields, its ids if it names them, and what else it holds.
type Collated<'py> = (Members<'py>, Option<Vec<String>>, Py<PyAny>);
type Members<'py> = Vec<(String, Bound<'py, PyAny>)>;

fn with_collated(mut batch: Batch, fields: Members, whole: Py<PyAny>) -> PyResult<Batch> {
    for (name, field) in fields {
        let field = field_from_python(&field)?.of_samples(&name, batch.ids.len());
        batch.fields.insert(name, field.map_err(PyValueError::new_err)?);
    }
    Ok(Batch { attachment: Some(Box::new(whole)), ..batch })
}

/// Texts stay among the fields, for handlers and predictions.
pub fn collate(object: &Object, mut batch: Batch, seed: u64) -> Result<Batch> {
    object.call("collate", |it| {
        let fields =
            batch.fields.iter().map(|(name, field)| Ok((name, field_to_python(it.py(), field)?)));
        let fields: Vec<_> = fields.collect::<PyResult<_>>()?;
        let (fields, whole) =
            it.call_method1("collate", (fields, batch.id_texts(), seed))?.extract()?;
        batch.fields.retain(|_, field| field.tensor().is_none());
        with_collated(batch, fields, whole)
    })
}

impl Dataset for Loaded {
    fn read(
        &mut self,
        samples: Samples,
        ids: Vec<SampleId>,
        draw: Draw,
        upcoming: &dyn Fn(u64) -> Samples,
    ) -> Result<Batch> {
        let upcoming = (1..=self.depth).map(upcoming).filter(|samples| !samples.rows.is_empty());
        let requests = [samples].into_iter().chain(upcoming).map(|it| (it.rows, it.seeds));
        let requests = Vec::from_iter(requests);
        let batch = self.object.call("sample", |it| {
            let is_training = draw.phase == Phase::Train;
            let (fields, names, rest): Collated =
                it.call_method1("read", (requests, is_training))?.extract()?;
            let ids = names.map_or(ids, |names| names.into_iter().map(SampleId::Name).collect());
            with_collated(Batch { ids, ..Batch::default() }, fields, rest)
        })?;
        // While it was read, the status named a single sample.
        let host = self.host.get();
        host.link.status().set_ids(&batch.ids);
        host.awaited.store(0, SeqCst);
        Ok(batch)
    }

    fn destroy(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
