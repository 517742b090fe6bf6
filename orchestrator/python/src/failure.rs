//! A part in Python, and its exceptions as causes.

use orchestrator_engine::parts::{Result, Stop};
use orchestrator_protocol::message::Cause;
use orchestrator_vocabulary::{FailureKind, Invalid};
use pyo3::prelude::*;

/// An object of `orchestrator._worker`, with the dotted key of the table that it serves.
pub struct Object {
    key: String,
    object: Py<PyAny>,
}

impl Object {
    pub fn new(key: &str, object: Py<PyAny>) -> Self {
        Self { key: key.to_owned(), object }
    }

    pub fn share(&self) -> Self {
        Python::attach(|py| Self::new(&self.key, self.object.clone_ref(py)))
    }

    /// `hook` says what it is asked for, in a failure's message.
    pub fn call<R>(
        &self,
        hook: &str,
        call: impl FnOnce(&Bound<PyAny>) -> PyResult<R>,
    ) -> Result<R> {
        self.call_for(&self.key, hook, call)
    }

    /// As `call`, on behalf of another table.
    pub fn call_for<R>(
        &self,
        key: &str,
        hook: &str,
        call: impl FnOnce(&Bound<PyAny>) -> PyResult<R>,
    ) -> Result<R> {
        Python::attach(|py| call(self.object.bind(py)).map_err(|error| cause(py, error, key, hook)))
    }
}

pub const CONSTRUCTOR: &str = "its constructor";

pub fn cause(py: Python, error: PyErr, key: &str, hook: &str) -> Stop {
    let describe = || -> PyResult<(Option<String>, String, String, bool)> {
        let failures = py.import("orchestrator._worker.failures")?;
        failures.call_method1("describe", (error.clone_ref(py).into_value(py),))?.extract()
    };
    let (at_fault, message, backtrace, is_signal) =
        describe().unwrap_or_else(|_| (None, error.to_string(), String::new(), false));
    let kind = if is_signal { FailureKind::Signal } else { FailureKind::Error };
    let cause = match at_fault {
        Some(inner) if hook == CONSTRUCTOR => Invalid::new(inner, message).within(key).into(),
        Some(inner) => Cause::new(kind, Invalid::new(inner, message).within(key).to_string()),
        None if hook == CONSTRUCTOR => Invalid::new(key, message).into(),
        None => Cause::new(kind, format!("{key} failed in {hook}: {message}")),
    };
    Cause { backtrace, ..cause }.into()
}
