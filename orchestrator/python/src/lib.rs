//! The worker as an extension module. The user's interpreter imports torch, loads this, and calls
//! `serve`; the loop then runs without the interpreter's lock, and takes it for each call into a
//! part. What those parts do is in `python/orchestrator/_worker`.

mod call;
mod dataset;
mod failure;
mod handler;
mod host;
mod model;
mod optimizer;
mod parts;
mod stacks;
mod tensors;

use std::convert::Infallible;
use std::error::Error;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use orchestrator_engine::worker::Worker;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

/// For the functions that were registered with `atexit`, after a run that succeeded.
const EXIT_PATIENCE: Duration = Duration::from_secs(10);

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(serve, module)?)
}

/// `factory` is called with a [`host::Host`], and gives what constructs the parts. It returns only
/// if the worker can't start.
#[pyfunction]
fn serve(py: Python, factory: Py<PyAny>) -> PyResult<()> {
    let Err(error) = py.detach(|| work(&factory).map_err(|error| error.to_string()));
    Err(PyRuntimeError::new_err(error))
}

fn work(factory: &Py<PyAny>) -> Result<Infallible, Box<dyn Error>> {
    // An extension module can't replace `malloc`, as the native worker does.
    orchestrator_os::keep_freed_memory();
    let (worker, inbox) = Worker::of_this_process()?;
    let parts = parts::Mixed::new(&worker, factory)?;
    worker.run(inbox, &parts, exit)
}

/// The interpreter is never finalized: the loop's thread may be anywhere in it.
fn exit(code: i32) -> ! {
    if code == 0 {
        let (done, is_done) = mpsc::channel();
        let wind_up = |py: Python| py.import("atexit")?.call_method0("_run_exitfuncs").map(drop);
        let _ = thread::Builder::new().spawn(move || done.send(Python::attach(wind_up).is_ok()));
        let _ = is_done.recv_timeout(EXIT_PATIENCE);
    }
    orchestrator_os::exit_with_children(code)
}
