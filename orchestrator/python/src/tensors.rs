//! Tensors cross as they are: the same memory, the same graph and the same Python object.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;

use orchestrator_engine::parts::{Field, Named};
use orchestrator_toolbox::loss::Terms;
use pyo3::exceptions::{PyRuntimeError, PyTypeError};
use pyo3::prelude::*;
use tch::Tensor;

// From libtorch's stable C interface, whose handle is an `at::Tensor*`, as tch's is.
unsafe extern "C" {
    fn torch_tensor_from_pyobject(object: *mut c_void, tensor: *mut *mut c_void) -> i32;
    fn torch_tensor_to_pyobject(
        tensor: *const c_void,
        class: *mut c_void,
        object: *mut *mut c_void,
    ) -> i32;
}

pub fn from_python(object: &Bound<PyAny>) -> PyResult<Tensor> {
    let mut handle = ptr::null_mut();
    // SAFETY: `Bound` holds the interpreter's lock, and the call checks the object's type.
    match unsafe { torch_tensor_from_pyobject(object.as_ptr().cast(), &mut handle) } {
        // SAFETY: it was made with `new`, and is ours.
        0 => Ok(unsafe { Tensor::from_ptr(handle.cast()) }),
        _ => Err(PyTypeError::new_err(format!("expected a tensor, not {}", object.get_type()))),
    }
}

pub fn to_python<'py>(py: Python<'py>, tensor: &Tensor) -> PyResult<Bound<'py, PyAny>> {
    let mut object = ptr::null_mut();
    // SAFETY: `py` holds the interpreter's lock, and the tensor is live.
    match unsafe { torch_tensor_to_pyobject(tensor.as_ptr().cast(), ptr::null_mut(), &mut object) }
    {
        // SAFETY: it is a new reference.
        0 => Ok(unsafe { Bound::from_owned_ptr(py, object.cast()) }),
        _ => Err(PyRuntimeError::new_err("a tensor can't be handed to Python")),
    }
}

/// From a list of pairs.
pub fn named_from_python(pairs: &Bound<PyAny>) -> PyResult<Named> {
    let pairs: Vec<(String, Bound<PyAny>)> = pairs.extract()?;
    pairs.into_iter().map(|(name, each)| Ok((name, from_python(&each)?))).collect()
}

pub fn named_to_python<'a, 'py>(
    py: Python<'py>,
    named: &'a Named,
) -> PyResult<Vec<(&'a str, Bound<'py, PyAny>)>> {
    named.iter().map(|(name, each)| Ok((name.as_str(), to_python(py, each)?))).collect()
}

/// From a tensor, or a list of texts.
pub fn field_from_python(object: &Bound<PyAny>) -> PyResult<Field> {
    match object.is_instance_of::<pyo3::types::PyList>() {
        true => object.extract().map(Field::Texts),
        false => from_python(object).map(Field::Tensor),
    }
}

pub fn field_to_python<'py>(py: Python<'py>, field: &Field) -> PyResult<Bound<'py, PyAny>> {
    match field {
        Field::Tensor(tensor) => to_python(py, tensor),
        Field::Texts(texts) => texts.into_pyobject(py),
    }
}

/// From a pair of values and weights, which may be `None`.
pub fn terms_from_python(pair: &Bound<PyAny>) -> PyResult<Terms> {
    let (values, weights): (Bound<PyAny>, Option<Bound<PyAny>>) = pair.extract()?;
    let weights = weights.as_ref().map(from_python).transpose()?;
    Ok(Terms { values: from_python(&values)?, weights })
}
