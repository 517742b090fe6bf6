//! An event for Python, which reads and answers it by the same topics as a native plugin.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::{Mutex, PoisonError};
use std::thread::{self, ThreadId};

use orchestrator_abi::{ArrayRef, Value};
use orchestrator_loader::{HostCallbacks, Moment};
use orchestrator_plugin::boundary::{adopt, lend, tensor_from};
use orchestrator_vocabulary::{DType, EventKind, Phase};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::tensors::{from_python, to_python};

struct Callbacks(NonNull<dyn HostCallbacks>, ThreadId);

// SAFETY: the pointer is followed only on the thread that it names.
unsafe impl Send for Callbacks {}

#[pyclass(frozen)]
pub struct Call {
    /// `None` once the call has returned, since Python may keep this object.
    callbacks: Mutex<Option<Callbacks>>,
    #[pyo3(get)]
    kind: Option<&'static str>,
    #[pyo3(get)]
    phase: Option<&'static str>,
    #[pyo3(get)]
    epoch: u64,
    #[pyo3(get)]
    step: u64,
    #[pyo3(get)]
    batch: u64,
    #[pyo3(get)]
    stage: Option<String>,
    #[pyo3(get)]
    is_leader: bool,
}

/// Calls the method `on_event` of `object`.
pub fn deliver(
    object: &Bound<PyAny>,
    moment: &Moment,
    callbacks: &mut dyn HostCallbacks,
) -> PyResult<()> {
    struct Revoke<'py>(Bound<'py, Call>);
    impl Drop for Revoke<'_> {
        fn drop(&mut self) {
            *self.0.get().callbacks.lock().unwrap_or_else(PoisonError::into_inner) = None;
        }
    }
    // SAFETY: this only forgets the lifetime, and `Revoke` takes the pointer back within it.
    let callbacks: NonNull<dyn HostCallbacks + 'static> =
        unsafe { std::mem::transmute(NonNull::from(callbacks)) };
    let call = Call {
        callbacks: Mutex::new(Some(Callbacks(callbacks, thread::current().id()))),
        kind: moment.event.map(EventKind::name),
        phase: moment.phase.map(Phase::name),
        epoch: moment.epoch,
        step: moment.step,
        batch: moment.batch,
        stage: moment.stage.map(Into::into),
        is_leader: moment.leader,
    };
    let call = Revoke(Bound::new(object.py(), call)?);
    object.call_method1(pyo3::intern!(object.py(), "on_event"), (&call.0,)).map(drop)
}

impl Call {
    fn with<R>(&self, work: impl FnOnce(&mut dyn HostCallbacks) -> PyResult<R>) -> PyResult<R> {
        match self.callbacks.try_lock().as_deref_mut() {
            Ok(Some(Callbacks(callbacks, owner))) if *owner == thread::current().id() => {
                // SAFETY: `deliver` is still borrowing them, and the lock keeps this use the only one.
                work(unsafe { callbacks.as_mut() })
            }
            _ => Err(PyRuntimeError::new_err(
                "an event can be used only in the method that got it, and on that thread",
            )),
        }
    }
}

#[pymethods]
impl Call {
    /// Gives a tensor, a list of texts, a text, a number or `None`.
    #[pyo3(signature = (topic, name, index = 0))]
    fn get(&self, py: Python, topic: u32, name: &str, index: u64) -> PyResult<Py<PyAny>> {
        self.with(|callbacks| {
            let Some(value) = callbacks.get(topic, name, index) else { return Ok(py.None()) };
            match (value.tensor.map(adopt).or(value.array.and_then(tensor_from)), value.texts) {
                (Some(tensor), _) => to_python(py, &tensor).map(Bound::unbind),
                (_, Some(texts)) => texts.into_py_any(py),
                _ if !value.text.is_empty() => value.text.into_py_any(py),
                _ => value.number.into_py_any(py),
            }
        })
    }

    #[pyo3(signature = (topic, name, *, number = 0.0, weight = 1.0, text = "", tensor = None, floats = None))]
    #[allow(clippy::too_many_arguments, reason = "they are keywords in Python")]
    fn put(
        &self,
        topic: u32,
        name: &str,
        number: f64,
        weight: f64,
        text: &str,
        tensor: Option<Bound<PyAny>>,
        floats: Option<Vec<f32>>,
    ) -> PyResult<()> {
        let tensor = tensor.as_ref().map(from_python).transpose()?;
        let bytes = Vec::from_iter(floats.iter().flatten().flat_map(|float| float.to_le_bytes()));
        let shape = [bytes.len() as i64 / 4];
        let array =
            floats.map(|_| ArrayRef { dtype: DType::F32 as u32, shape: &shape, bytes: &bytes });
        let value =
            Value { number, weight, text, array, ..tensor.as_ref().map(lend).unwrap_or_default() };
        self.with(|callbacks| callbacks.put(topic, name, value).map_err(PyValueError::new_err))
    }
}
