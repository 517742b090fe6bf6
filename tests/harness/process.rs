//! Commands that are running or have finished, and the processes that they started.

use std::fs::{self, File};
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{SigHandler, Signal, kill, killpg, signal};
use nix::unistd::Pid;
use serde_json::Value;

use crate::{Tensors, json_lines, read_tensors, wait_for};

/// An environment variable by which a lab knows its own processes.
pub const MARK: &str = "ORCHESTRATOR_TEST_LAB";

#[derive(Clone, Debug)]
pub struct Process {
    pub pid: u32,
    pub name: String,
    pub rank: Option<u32>,
}

pub fn marked(lab: &Path) -> Vec<Process> {
    let mark = format!("{MARK}={}", lab.display());
    let inspect = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let environment =
            String::from_utf8_lossy(&fs::read(entry.path().join("environ")).ok()?).into_owned();
        environment.split('\0').find(|variable| *variable == mark)?;
        let rank = environment
            .split('\0')
            .find_map(|variable| variable.strip_prefix("RANK=")?.parse().ok());
        let program = fs::read_link(entry.path().join("exe")).ok()?;
        Some(Process {
            pid,
            name: program.file_name()?.to_str()?.trim_end_matches(" (deleted)").into(),
            rank,
        })
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(inspect).collect()
}

/// Whether any process of the machine is half-way out. One in that state has given up its memory,
/// and with it the mark, but may still hold its files and their locks.
pub fn any_is_exiting() -> bool {
    const PF_EXITING: u32 = 4;
    let state_and_flags = |folder: PathBuf| {
        let stat = fs::read_to_string(folder.join("stat")).ok()?;
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        Some((fields.next()?.to_owned(), fields.nth(5)?.parse::<u32>().ok()?))
    };
    let folders =
        |of: PathBuf| fs::read_dir(of).into_iter().flatten().flatten().map(|it| it.path());
    folders("/proc".into())
        .filter(|it| state_and_flags(it.clone()).is_some_and(|(_, flags)| flags & PF_EXITING != 0))
        .flat_map(|process| folders(process.join("task")).filter_map(state_and_flags))
        .any(|(state, _)| state != "Z" && state != "X")
}

/// A process that is already gone is no error.
pub fn send(pid: u32, signal: Signal) {
    let _ = kill(Pid::from_raw(pid as i32), signal);
}

/// Its standard output. Builds and downloads may outlast the harness's patience, so this has none.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{command:?}\n{stdout}\n{stderr}");
    stdout
}

/// Leads a process group, as a shell's job does.
pub struct Running {
    child: Child,
    stdout: File,
    stderr: File,
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        // SAFETY: setting a signal's default action neither allocates nor locks. Under `nohup`, the
        // command would otherwise inherit an ignored SIGHUP.
        #[allow(unsafe_code)]
        unsafe {
            command.pre_exec(|| Ok(signal(Signal::SIGHUP, SigHandler::SigDfl).map(drop)?));
        }
        command
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(stdout.try_clone().unwrap())
            .stderr(stderr.try_clone().unwrap());
        Self { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        send(self.pid(), signal);
    }

    pub fn signal_group(&self, signal: Signal) {
        killpg(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// So far.
    pub fn stderr(&self) -> String {
        let path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&self.stderr));
        String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
    }

    /// Gives the exit code (none after a signal), standard output and standard error.
    #[track_caller]
    pub fn wait(mut self) -> (Option<i32>, String, String) {
        let status = wait_for("the command to end", || self.child.try_wait().unwrap());
        let mut stdout = String::new();
        self.stdout.rewind().and_then(|()| self.stdout.read_to_string(&mut stdout)).unwrap();
        (status.code(), stdout, self.stderr())
    }

    /// Holds the command to its promise of exactly one strict JSON object.
    #[track_caller]
    pub fn finish(self) -> Finished {
        let (code, stdout, stderr) = self.wait();
        match (code, serde_json::from_str(&stdout)) {
            (Some(code), Ok(json @ Value::Object(_))) => Finished { code, json, stderr },
            _ => panic!("exit {code:?} with no single JSON object:\n{stdout}\n{stderr}"),
        }
    }
}

#[derive(Debug)]
pub struct Finished {
    pub code: i32,
    pub json: Value,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn with_code(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}\n{:#}", self.stderr, self.json);
        self
    }

    #[track_caller]
    pub fn completed(self) -> Self {
        self.with_code(0)
    }

    /// Refused with exit 2, and a message that holds all of `words`.
    #[track_caller]
    pub fn refused(self, words: &[&str]) -> Self {
        let this = self.with_code(2);
        assert_eq!(this.json["status"], "invalid");
        for word in words {
            assert!(this.message().contains(word), "`{word}` is not in: {}", this.message());
        }
        this
    }

    pub fn message(&self) -> &str {
        self.json["failure"]["message"].as_str().unwrap_or_default()
    }

    #[track_caller]
    pub fn metric(&self, split: &str, name: &str) -> f64 {
        self.json["metrics"][split][name]
            .as_f64()
            .unwrap_or_else(|| panic!("no {split}.{name} in {:#}", self.json))
    }

    #[track_caller]
    pub fn run_dir(&self) -> PathBuf {
        self.json["run_dir"].as_str().expect("a run folder").into()
    }

    /// `which` is `last` or `best`.
    #[track_caller]
    pub fn checkpoint(&self, which: &str) -> PathBuf {
        self.json["checkpoints"][which]
            .as_str()
            .unwrap_or_else(|| panic!("no {which} checkpoint in {:#}", self.json))
            .into()
    }

    /// Those of the last checkpoint.
    #[track_caller]
    pub fn weights(&self) -> Tensors {
        read_tensors(self.checkpoint("last").join("model.safetensors"))
    }

    /// The lines of `metrics.jsonl`, without their times.
    pub fn records(&self) -> Vec<Value> {
        let mut records = json_lines(self.run_dir().join("metrics.jsonl"));
        records.iter_mut().for_each(|record| {
            drop(record.as_object_mut().unwrap().remove("time").expect("a time"))
        });
        records
    }
}
