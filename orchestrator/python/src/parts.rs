//! Each table's part: from Python if it names Python, and otherwise a native one.

use std::error::Error;
use std::rc::Rc;

use orchestrator_config::experiment::Experiment;
use orchestrator_config::options::parts::OptimizerOptions;
use orchestrator_engine::native::{Collate, Dataset, Native};
use orchestrator_engine::parts::{
    Data, Handler, Loss, Model, Named, Optimizer, OwnOptimizer, Parts, Reporter, Result, Stop,
    Weights,
};
use orchestrator_engine::worker::Worker;
use orchestrator_protocol::message::Job;
use orchestrator_protocol::status::Activity;
use orchestrator_store::checkpoint::Origin;
use orchestrator_vocabulary::{Declaration, RunContext};
use pyo3::prelude::*;
use serde_json::json;

use crate::dataset::{Loaded, collate};
use crate::failure::{CONSTRUCTOR, Object, cause};
use crate::handler::{Part, declaration_of};
use crate::host::Host;
use crate::model::weights_of;
use crate::stacks;
use crate::tensors::named_to_python;

pub struct Mixed<'a> {
    experiment: &'a Experiment,
    native: Native<'a>,
    host: Py<Host>,
    factory: Object,
}

impl<'a> Mixed<'a> {
    pub fn new(worker: &'a Worker, factory: &Py<PyAny>) -> Result<Self, Box<dyn Error>> {
        let Worker { experiment, assignment, link, .. } = worker;
        let host = Host {
            link: link.clone(),
            stacks: orchestrator_os::memory_file("orchestrator-stacks")?,
            awaited: 0.into(),
            job: match assignment.job {
                Job::Evaluate { .. } => "evaluate",
                Job::Predict { .. } => "predict",
                _ => "train",
            },
            threads: assignment.threads,
        };
        let (host, factory) = Python::attach(|py| {
            let host = Py::new(py, host)?;
            factory.call1(py, (&host,)).map(|factory| (host, Object::new("", factory)))
        })?;
        let native = Native::new(experiment, assignment, link.clone());
        Ok(Self { experiment, native, host, factory })
    }

    /// `None` unless the table names Python. `kind` tells the factory what to make of it.
    fn construct(
        &self,
        kind: &str,
        key: &str,
        context: &RunContext,
        parameters: &Named,
    ) -> Result<Option<Object>> {
        let Some(options) = self.experiment.plugins().remove(key).filter(|it| it.is_python) else {
            return Ok(None);
        };
        let name = key.split_once('.').map_or(key, |(_, name)| name).to_owned();
        let experiment = serde_json::to_value(self.experiment.to_table())?;
        let context = RunContext { name, experiment, ..context.clone() };
        let given = json!({ "kind": kind, "table": options.parameters, "context": context });
        let object = self.loading(&self.factory, key, |it| {
            let parameters = named_to_python(it.py(), parameters)?;
            it.call_method1("construct", (key, given.to_string(), parameters)).map(Bound::unbind)
        })?;
        Ok(Some(Object::new(key, object)))
    }

    /// Imports and downloads take as long as they take, and are no stall.
    fn loading<R>(
        &self,
        object: &Object,
        key: &str,
        call: impl FnOnce(&Bound<PyAny>) -> PyResult<R>,
    ) -> Result<R> {
        let status = self.host.get().link.status();
        status.during(Activity::Loading, || object.call_for(key, CONSTRUCTOR, call))
    }

    fn dataset(&self, key: &str, context: &RunContext) -> Result<(Box<dyn Dataset>, Declaration)> {
        let Some(object) = self.construct("dataset", key, context, &Named::new())? else {
            return self.native.dataset(key, context);
        };
        let declaration = declaration_of(&object)?;
        let (depth, host) = object.call(CONSTRUCTOR, |it| {
            Ok((it.getattr("depth")?.extract()?, self.host.clone_ref(it.py())))
        })?;
        Ok((Box::new(Loaded { object, host, depth }), declaration))
    }

    /// One that was constructed before.
    fn constructed(&self, key: &str) -> Result<Object> {
        let find = |it: &Bound<PyAny>| it.getattr("constructed")?.get_item(key).map(Bound::unbind);
        Ok(Object::new(key, self.factory.call_for(key, CONSTRUCTOR, find)?))
    }
}

impl Parts for Mixed<'_> {
    fn data(
        &self,
        splits: &[String],
        origin: Option<&Origin>,
        context: &RunContext,
    ) -> Result<Data> {
        let collate_of = |split: &str| {
            let object =
                self.construct("collate", &format!("data.{split}"), context, &Named::new())?;
            Ok(object.map(|it| Rc::new(move |batch, seed| collate(&it, batch, seed)) as Collate))
        };
        self.native.data_with(splits, origin, &|key| self.dataset(key, context), &collate_of)
    }

    fn model(&self, context: &RunContext) -> Result<(Box<dyn Model>, Weights)> {
        let Some(object) = self.construct("model", "model", context, &Named::new())? else {
            return self.native.model(context);
        };
        let weights = weights_of(&object)?;
        Ok((Box::new(Part::new(object)?), weights))
    }

    fn handler(&self, key: &str, context: &RunContext) -> Result<Option<Box<dyn Handler>>> {
        let kind = if key.starts_with("losses.") { "loss" } else { "handler" };
        match self.construct(kind, key, context, &Named::new())? {
            Some(object) => Ok(Some(Box::new(Part::new(object)?))),
            None => self.native.handler(key, context),
        }
    }

    fn optimizer(
        &self,
        key: &str,
        options: &OptimizerOptions,
        parameters: &Named,
        context: &RunContext,
    ) -> Result<Box<dyn Optimizer>> {
        match self.construct("optimizer", key, context, parameters)? {
            Some(object) => Ok(Box::new(object)),
            None => self.native.optimizer(key, options, parameters, context),
        }
    }

    fn optimizer_of_model(&self) -> Result<Option<OwnOptimizer>> {
        let model = self.constructed("model")?;
        let own: Option<(Py<PyAny>, Vec<String>)> =
            self.loading(&model, "model", |it| it.call_method0("own_optimizer")?.extract())?;
        Ok(own.map(|(object, names)| (Box::new(Object::new("model", object)) as _, names)))
    }

    fn loss(&self, key: &str) -> Result<Box<dyn Loss>> {
        Ok(Box::new(self.constructed(key)?))
    }

    /// An exception in a backward pass comes back as its bare message, and also stays pending.
    fn explain(&self, stop: Stop) -> Stop {
        let Stop::Failed(_) = stop else { return stop };
        Python::attach(|py| {
            PyErr::take(py).map_or(stop, |error| cause(py, error, "model", "backward"))
        })
    }

    fn stack(&self) -> Option<String> {
        stacks::take(self.host.get())
    }
}
