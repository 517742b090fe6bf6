//! An `nn.Module`.

use orchestrator_abi::topic;
use orchestrator_engine::native::Collector;
use orchestrator_engine::parts::{Model, ModelStep, Result, Stop, Weights};
use orchestrator_loader::HostCallbacks;
use orchestrator_plugin::boundary::lend;
use orchestrator_store::sums::Mean;
use orchestrator_vocabulary::Phase;
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat};

use crate::failure::{CONSTRUCTOR, Object};
use crate::handler::Part;
use crate::tensors::{
    field_from_python, field_to_python, from_python, named_from_python, terms_from_python,
};

type Pairs<'py> = Vec<(String, Bound<'py, PyAny>)>;
/// Each with its name, its sum and its weight.
type Records<'py> = Vec<(String, Bound<'py, PyAny>, f64)>;

pub fn weights_of(model: &Object) -> Result<Weights> {
    let mut collector = Collector::default();
    for (topic, method) in [(topic::PARAMETER, "parameters"), (topic::BUFFER, "buffers")] {
        let named = model.call(CONSTRUCTOR, |it| named_from_python(&it.call_method0(method)?))?;
        for (name, tensor) in named {
            collector
                .put(topic, &name, lend(&tensor))
                .map_err(|why| Stop::invalid("model", why))?;
        }
    }
    Ok(collector.into_weights())
}

impl Model for Part {
    fn step(&mut self, step: &mut ModelStep) -> Result<()> {
        self.object.call("step", |it| {
            let (py, batch, moment) = (it.py(), step.batch, step.moment);
            let fields = PyDict::new(py);
            for (name, field) in &batch.fields {
                fields.set_item(name, field_to_python(py, field)?)?;
            }
            let rest = batch.attachment.as_ref().and_then(|any| any.downcast_ref::<Py<PyAny>>());
            let place = (moment.phase.map(Phase::name), moment.epoch, moment.step, moment.batch);
            let given =
                it.call_method1(intern!(py, "step"), (place, batch.ids.len(), fields, rest))?;

            let (outputs, losses, records): (Pairs, Pairs, Records) = given.extract()?;
            for (name, output) in outputs {
                step.output(&name, field_from_python(&output)?).map_err(PyValueError::new_err)?;
            }
            for (name, terms) in losses {
                // All that have weights have those of `loss_weight`, and share a backward pass.
                let terms = terms_from_python(&terms)?;
                step.loss(&name, terms, Some("loss_weight")).map_err(PyValueError::new_err)?;
            }
            for (name, sum, weight) in records {
                match sum.is_instance_of::<PyFloat>() {
                    true => step.record(&name, Mean::new(sum.extract()?, weight)),
                    false => step.record_later(&name, from_python(&sum)?, weight),
                }
                .map_err(PyValueError::new_err)?;
            }
            Ok(())
        })
    }

    fn after_backward(&mut self) -> Result<()> {
        self.object.call("step", |it| it.call_method0(intern!(it.py(), "settle")).map(drop))
    }

    fn has_state_per_shard(&self) -> bool {
        true
    }

    fn load_shard(&mut self, lines: &str, shard: u32, shards: u32) -> Result<()> {
        self.object.call("loading its state", |it| {
            it.call_method1(intern!(it.py(), "load_state"), (lines, shard, shards)).map(drop)
        })
    }
}
