//! A `torch.optim.Optimizer`.

use orchestrator_config::schedule::Setting;
use orchestrator_engine::parts::{LazyState, Moment, Named, Optimizer, OptimizerState, Result};
use pyo3::intern;
use pyo3::prelude::*;
use tch::Tensor;

use crate::failure::{CONSTRUCTOR, Object};
use crate::tensors::{named_from_python, named_to_python, to_python};

impl Optimizer for Object {
    fn state(&self) -> Named {
        Named::new()
    }

    fn lazy_state(&self) -> Option<Box<dyn LazyState>> {
        Some(Box::new(self.share()))
    }

    fn is_plugin(&self) -> bool {
        true
    }

    fn update(&mut self, _: &Moment, gradients: &[Option<Tensor>], setting: Setting) -> Result<()> {
        self.call("update", |it| {
            let lend =
                |each: &Option<_>| each.as_ref().map(|each| to_python(it.py(), each)).transpose();
            let gradients = gradients.iter().map(lend).collect::<PyResult<Vec<_>>>()?;
            it.call_method1(intern!(it.py(), "update"), (gradients, setting.lr)).map(drop)
        })
    }
}

impl LazyState for Object {
    fn save(&self) -> Result<OptimizerState> {
        self.call("saving its state", |it| {
            let (text, tensors, rate): (String, Bound<PyAny>, _) =
                it.call_method0(intern!(it.py(), "save_state"))?.extract()?;
            Ok(OptimizerState { text: text.into(), tensors: named_from_python(&tensors)?, rate })
        })
    }

    fn load(&self, text: &str, tensors: Named) -> Result<()> {
        self.call(CONSTRUCTOR, |it| {
            it.call_method1("load_state", (text, named_to_python(it.py(), &tensors)?)).map(drop)
        })
    }
}
