//! What the worker offers to Python between calls.

use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;

use nix::sys::signal::Signal;
use orchestrator_engine::parts::Reporter;
use orchestrator_engine::worker::Link;
use orchestrator_protocol::status::{Activity, Cell};
use orchestrator_vocabulary::SampleId;
use pyo3::prelude::*;

#[pyclass(frozen)]
pub struct Host {
    pub link: Arc<Link>,
    /// Where this process and its loaders write their stacks.
    pub stacks: File,
    /// The id of the loader that the loop is waiting for, or 0.
    pub awaited: AtomicI32,
    /// `train`, `evaluate` or `predict`.
    #[pyo3(get)]
    pub job: &'static str,
    #[pyo3(get)]
    pub threads: u32,
}

#[pymethods]
impl Host {
    /// Said once, for all ranks.
    fn warn(&self, text: String) {
        self.link.warn_for_all(text);
    }

    fn progress(&self) {
        self.link.status().heartbeat();
    }

    /// Compiling takes as long as it takes.
    fn set_loading(&self, is_loading: bool) {
        let activity = if is_loading { Activity::Loading } else { Activity::Working };
        self.link.status().set(Cell::Activity, activity as u64);
    }

    /// Names the samples that are being read, by the loader with that process id unless it is 0.
    fn reading(&self, rows: Vec<u64>, loader: i32) {
        self.link.status().set_ids(&Vec::from_iter(rows.into_iter().map(SampleId::Row)));
        self.link.status().heartbeat();
        self.awaited.store(loader, SeqCst);
    }

    fn stacks_file(&self) -> RawFd {
        self.stacks.as_raw_fd()
    }

    /// For a process that was just forked.
    #[staticmethod]
    fn die_with_parent() -> PyResult<()> {
        Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL).map_err(std::io::Error::from)?)
    }
}
