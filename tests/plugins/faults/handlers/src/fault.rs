//! Faults on demand. They come as a JSON list in `TEST_FAULTS`, so that a broken run and an
//! unbroken one have the same experiment. Marker files go in the working directory.

#![allow(unsafe_code)]

use std::ffi::c_char;
use std::fs::File;
use std::path::Path;
use std::process::{self, Command};
use std::time::{Duration, Instant};
use std::{hint, ptr, thread};

use serde::Deserialize;

use super::{Phase, Result, Setup, bail, progress};

/// What a fault leaves out matches anything.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fault {
    /// The name of the plugin's table.
    plugin: String,
    /// An event's name or `new`; for the model, `step`, or `samples` to have it write down its
    /// ids.
    hook: String,
    action: String,
    phase: Option<Phase>,
    step: Option<u64>,
    /// Only in later steps than this.
    after: Option<u64>,
    rank: Option<u32>,
    /// Milliseconds or bytes, for the actions that take them.
    #[serde(default)]
    amount: u64,
    /// A file that keeps the fault from striking twice.
    once: Option<String>,
}

pub struct Faults(Vec<Fault>);

impl Faults {
    pub fn new(setup: &Setup) -> Result<Self> {
        let all: Vec<Fault> =
            serde_json::from_str(&std::env::var("TEST_FAULTS").unwrap_or("[]".into()))?;
        let is_own = |fault: &Fault| {
            fault.plugin == setup.name() && fault.rank.is_none_or(|rank| rank == setup.rank())
        };
        let own = Self(all.into_iter().filter(is_own).collect());
        own.strike("new", None, 0)?;
        Ok(own)
    }

    /// Gives the action that only the plugin itself can take, if one is due.
    pub fn strike(&self, hook: &str, phase: Option<Phase>, step: u64) -> Result<Option<&str>> {
        let is_due = |fault: &&Fault| {
            fault.hook == hook
                && fault.phase.is_none_or(|own| Some(own) == phase)
                && fault.step.is_none_or(|own| own == step)
                && fault.after.is_none_or(|own| own < step)
                && fault.once.as_ref().is_none_or(|marker| File::create_new(marker).is_ok())
        };
        for fault in self.0.iter().filter(is_due) {
            let span = Duration::from_millis(fault.amount);
            match fault.action.as_str() {
                "error" => bail!("an injected error"),
                "panic" => panic!("an injected panic"),
                "segfault" => segfault(),
                "throw" => throw(),
                "abort" => process::abort(),
                "exit" => process::exit(7),
                "kill" => run_out_of_memory(fault.amount),
                "hang" => hold(|| false)?,
                "hold" => hold(|| Path::new("released").exists())?,
                "sleep" => thread::sleep(span),
                "toil" => toil(span),
                "spawn" => drop(Command::new("sleep").arg("600").spawn()?),
                "limit_files" => limit_files(fault.amount),
                own => return Ok(Some(own)),
            }
        }
        Ok(None)
    }
}

fn hold(is_released: impl Fn() -> bool) -> Result<()> {
    File::create("held")?;
    while !is_released() {
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

fn toil(span: Duration) {
    let start = Instant::now();
    while start.elapsed() < span {
        thread::sleep(Duration::from_millis(20));
        progress();
    }
}

fn segfault() {
    eprintln!("last words before the segfault");
    // SAFETY: none; the first page is never mapped, and the crash is the point.
    unsafe { ptr::without_provenance_mut::<u64>(8).write_volatile(1) };
}

/// A C++ exception that no wrapper catches.
fn throw() {
    // SAFETY: this is libstdc++'s `std::__throw_runtime_error(const char*)`, which libtorch loads.
    unsafe {
        let symbol = libc::dlsym(libc::RTLD_DEFAULT, c"_ZSt21__throw_runtime_errorPKc".as_ptr());
        assert!(!symbol.is_null());
        let throw: extern "C-unwind" fn(*const c_char) = std::mem::transmute(symbol);
        throw(c"an injected exception".as_ptr());
    }
}

/// As the kernel's out-of-memory killer ends a process that has touched `bytes`.
fn run_out_of_memory(bytes: u64) {
    let _hoard = hint::black_box(vec![1u8; bytes as usize]);
    // SAFETY: raising a signal touches no memory.
    unsafe { libc::raise(libc::SIGKILL) };
}

fn limit_files(bytes: u64) {
    let limit = libc::rlimit { rlim_cur: bytes, rlim_max: bytes };
    // SAFETY: `limit` is a live `rlimit`.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) }, 0);
}
