//! One small experiment, the ways to break it, and what must hold afterwards.

use std::fs;
use std::ops::Deref;
use std::process::Command;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use orchestrator_tests::{
    Finished, Lab, PATIENCE, Running, Signal, Tensors, json_lines, plugin, read_tensors, send,
    wait_for,
};
use serde_json::{Value, json};

pub const STEPS_PER_EPOCH: u64 = 6;
pub const STEPS: u64 = 48;
/// Long enough for a batch on a machine that is very busy.
pub const SHORT_STALL: &str = "launch.stall_timeout=3s";
/// The work that a rescue may lose, since a model this small is copied in under 10 ms.
pub const MOST_LOST_MS: u64 = 1000;
pub const SHARDS: &str = "training.shards=4";
/// With no handler to hear of them, they are written behind the loop.
pub const UNHEARD_SAVES: &str = "handlers.witness.ignores_saves=true";
pub const WITH_OBSERVER: &str = "[handlers.watcher]\ntype = 'background'\nplugin = 'HANDLERS'\n";

/// A fault, as `tests/plugins/faults` reads them.
pub fn fault(plugin: &str, hook: &str, action: &str) -> Value {
    json!({ "plugin": plugin, "hook": hook, "action": action })
}

pub fn in_phase(action: &str, phase: &str, step: u64, rank: u32) -> Value {
    fault("model", "step", action).with("phase", phase).with("step", step).with("rank", rank)
}

pub fn in_step(action: &str, step: u64, rank: u32) -> Value {
    in_phase(action, "train", step, rank)
}

/// Holds a rank in `step` until it is released. Later steps are slow, so that a run can't get far
/// in the time that a signal takes to be passed on.
pub fn held_in_step(step: u64, rank: u32) -> [Value; 2] {
    let slow = fault("model", "step", "sleep").with("after", step).with("amount", 500);
    [in_step("hold", step, rank), slow]
}

pub trait With {
    fn with(self, key: &str, value: impl Into<Value>) -> Self;
}

impl With for Value {
    fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self[key] = value.into();
        self
    }
}

/// Three classes. Every third label of `valid` is wrong, so its loss falls and then rises.
pub fn table(split: &str, rows: u64) -> String {
    let row = |row: u64| {
        let noise = |column: u64| ((row * 37 + column * 11 + rows) * 53 % 97) as f64 / 97.0;
        let feature = |column| format!("{:.3}", f64::from(row % 3 == column) + noise(column));
        let label = (row + u64::from(split == "valid" && row % 9 < 3)) % 3;
        format!("{split}{row},{},{label}\n", [0, 1, 2, 3].map(feature).join(","))
    };
    "name,a,b,c,d,label\n".to_owned() + &String::from_iter((0..rows).map(row))
}

pub struct Rig {
    lab: Lab,
    pub processes: u32,
}

impl Deref for Rig {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

impl Rig {
    pub fn new(processes: u32) -> Self {
        Self::with_tables(processes, "")
    }

    /// `HANDLERS` in the further tables stands for the library of the test handlers.
    pub fn with_tables(processes: u32, tables: &str) -> Self {
        let (lab, model) = (Lab::new(), plugin("test-faults"));
        for (split, rows) in [("train", 48), ("valid", 24), ("test", 16)] {
            lab.write(&format!("{split}.csv"), table(split, rows));
        }
        let experiment = format!(
            "[model]\nplugin = '{model}'\nwidth = 8\n[data]\ntarget = 'label'\nid = 'name'\ntrain \
             = {{ path = 'train.csv' }}\nvalid = {{ path = 'valid.csv' }}\ntest = {{ path = \
             'test.csv' }}\n[training]\nepochs = 8\nbatch_size = 8\nlog_every = \
             1\n[losses.cross_entropy]\n[metrics.accuracy]\n[optimizers.adam]\nlr = \
             0.03\n[launch]\nprocesses = {processes}\nthreads = 1\n[handlers.witness]\ntype = \
             'inline'\nplugin = 'HANDLERS'\n{tables}"
        );
        lab.write(
            "experiment.toml",
            experiment.replace("HANDLERS", &plugin("test-fault-handlers")),
        );
        Self { lab, processes }
    }

    /// Starts the run or continues it, with a fresh trace. `settings` hold for this command only.
    pub fn command_with(&self, faults: &[Value], settings: &[&str]) -> Command {
        for name in ["trace.jsonl", "held", "released"] {
            let _ = fs::remove_file(self.path(name));
        }
        let mut command = self.command(&["run", "experiment.toml", "--run-dir", "run", "--resume"]);
        command.args(settings.iter().flat_map(|setting| ["--set", setting]));
        command.env("TEST_FAULTS", Value::from(faults).to_string());
        command
    }

    pub fn begin(&self, faults: &[Value], settings: &[&str]) -> Running {
        Running::start(self.command_with(faults, settings))
    }

    #[track_caller]
    pub fn go(&self, faults: &[Value], settings: &[&str]) -> Finished {
        self.begin(faults, settings).finish()
    }

    /// Gives the command once a plugin is held, or hangs.
    #[track_caller]
    pub fn begin_until_held(&self, faults: &[Value], settings: &[&str]) -> Running {
        self.until_held(self.begin(faults, settings))
    }

    #[track_caller]
    pub fn until_held(&self, mut running: Running) -> Running {
        wait_for("a plugin to be held", || {
            assert!(!running.has_exited(), "{}", running.stderr());
            self.path("held").exists().then_some(())
        });
        running
    }

    pub fn release(&self) {
        self.write("released", "");
    }

    /// What a handler has heard during the last command, on any rank.
    pub fn heard(&self, handler: &str, event: &str) -> Vec<Value> {
        let mut lines = json_lines(self.path("trace.jsonl"));
        lines.retain(|line| line["handler"] == handler && (event == "*" || line["event"] == event));
        lines
    }

    pub fn last_step_heard(&self) -> Option<u64> {
        self.heard("witness", "step_end").iter().filter_map(|line| line["step"].as_u64()).max()
    }

    /// The handler heard `exception` once and then, in the same process, nothing but `run_end`.
    /// Gives the line of the first.
    #[track_caller]
    pub fn exception_seen_by(&self, handler: &str) -> Value {
        let (all, exceptions) = (self.heard(handler, "*"), self.heard(handler, "exception"));
        let [exception] = &exceptions[..] else { panic!("{handler} heard {exceptions:#?}") };
        let later = all.iter().skip_while(|line| *line != exception).skip(1);
        let own: Vec<_> = later.filter(|line| line["leader"] == true).collect();
        assert_eq!(Vec::from_iter(own.iter().map(|line| &line["event"])), ["run_end"], "{handler}");
        assert_eq!(own[0]["failure"], exception["failure"]);
        exception.clone()
    }

    /// The command's failure, which is also what the handler heard, with the checkpoint in place.
    #[track_caller]
    pub fn failure(&self, finished: &Finished, kind: &str) -> Value {
        let failure = &finished.json["failure"];
        assert_eq!(failure["kind"], kind, "{}", finished.stderr);
        let (status, code) = match failure["signal"].as_i64().filter(|_| kind == "interrupt") {
            Some(signal) => ("interrupted", 128 + signal as i32),
            None => ("failed", 1),
        };
        assert_eq!((finished.json["status"].as_str(), finished.code), (Some(status), code));
        let exception = self.exception_seen_by("witness");
        assert_eq!(exception["failure"], *failure);
        assert_eq!(exception["has_checkpoint"], true);
        assert_eq!(failure["saved_step"].as_u64(), self.saved_steps().pop());
        self.assert_tidy();
        failure.clone()
    }

    pub fn saved_steps(&self) -> Vec<u64> {
        let names = self.names("run/checkpoints");
        names.iter().filter_map(|name| name.strip_prefix("step-")?.parse().ok()).collect()
    }

    pub fn names(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten().flatten();
        let mut names =
            Vec::from_iter(entries.map(|entry| entry.file_name().display().to_string()));
        names.sort();
        names
    }

    /// No process and no temporary file is left.
    #[track_caller]
    pub fn assert_tidy(&self) {
        assert_eq!(format!("{:?}", self.lab.processes()), "[]");
        let mut hidden = [self.names("run"), self.names("run/checkpoints")].concat();
        hidden.retain(|name| name.starts_with('.') && !name.ends_with(".lock"));
        assert_eq!([hidden, self.names("tmp")].concat(), [""; 0]);
    }

    /// Resumes, and ends with the bits of a run that never stopped.
    #[track_caller]
    pub fn finish_as_if_unbroken(&self) -> Finished {
        let finished =
            self.run(&["resume", "run", "--set", "launch.stall_timeout=10m"]).completed();
        Bits::of(&finished).assert_same(unbroken(self.processes));
        self.assert_tidy();
        finished
    }

    pub fn is_saving(&self) -> bool {
        self.path("run/checkpoints/.unfinished").exists()
    }

    /// Leaves `pid` stopped in the middle of a save, unless `give_up` comes true first.
    pub fn catch_saving(&self, pid: u32, mut give_up: impl FnMut() -> bool) -> bool {
        let start = Instant::now();
        while !give_up() {
            assert!(start.elapsed() < PATIENCE, "nothing is saved");
            if self.is_saving() {
                stop(pid);
                if self.is_saving() {
                    return true;
                }
                send(pid, Signal::SIGCONT);
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        false
    }

    /// Saves after every step, and leaves rank 0 stopped in one of those saves, not the first two.
    #[track_caller]
    pub fn begin_until_saving(&self, settings: &[&str]) -> Running {
        let from = self.saved_steps().pop().unwrap_or(0);
        let settings = [&["checkpoint.every=1 step", "checkpoint.keep=all"], settings].concat();
        let mut running = self.begin_until_held(&[in_step("hold", from + 3, 0)], &settings);
        let saver = self.worker(0).pid;
        self.release();
        assert!(self.catch_saving(saver, || running.has_exited()), "no save was caught");
        running
    }
}

/// Returns once all its threads have stopped, or it is gone.
pub fn stop(pid: u32) {
    send(pid, Signal::SIGSTOP);
    let runs = |thread: fs::DirEntry| {
        let stat = fs::read_to_string(thread.path().join("stat")).unwrap_or_default();
        stat.rsplit_once(") ").is_some_and(|(_, rest)| !rest.starts_with(['T', 'Z', 'X']))
    };
    let threads = || fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    wait_for("a process to stop", || (!threads().any(runs)).then_some(()));
}

#[track_caller]
pub fn wait_to_say(running: &Running, words: &str) {
    wait_for(words, || running.stderr().contains(words).then_some(()));
}

#[track_caller]
pub fn assert_says(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "`{word}` is not in:\n{text}");
    }
}

/// All that a completed run has to show for itself.
pub struct Bits {
    pub weights: Tensors,
    optimizer: Tensors,
    best: Tensors,
    plugin_states: Value,
    records: Vec<Value>,
    pub result: Value,
}

impl Bits {
    #[track_caller]
    pub fn of(finished: &Finished) -> Self {
        let last = finished.checkpoint("last");
        let state: Value =
            serde_json::from_slice(&fs::read(last.join("state.json")).unwrap()).unwrap();
        let states =
            ["model", "handlers.witness"].map(|key| state["plugins"][key].as_str().unwrap());
        let keys = ["stop_reason", "epochs", "steps", "metrics", "objective"];
        Self {
            weights: finished.weights(),
            optimizer: read_tensors(last.join("optimizer.safetensors")),
            best: read_tensors(finished.checkpoint("best").join("model.safetensors")),
            plugin_states: json!(states),
            records: finished.records(),
            result: keys.into_iter().map(|key| (key, finished.json[key].clone())).collect(),
        }
    }

    #[track_caller]
    pub fn assert_same(&self, other: &Self) {
        for (line, (own, others)) in (1..).zip(self.records.iter().zip(&other.records)) {
            assert_eq!(own, others, "line {line} of metrics.jsonl");
        }
        assert_eq!(self.records.len(), other.records.len());
        assert_eq!(self.weights, other.weights);
        assert_eq!(self.optimizer, other.optimizer);
        assert_eq!(self.best, other.best);
        assert_eq!(self.plugin_states, other.plugin_states);
        assert_eq!(self.result, other.result);
    }
}

/// With [`SHARDS`], on one process.
pub fn unbroken_in_shards() -> &'static Bits {
    static RUN: OnceLock<Bits> = OnceLock::new();
    RUN.get_or_init(|| Bits::of(&Rig::new(1).go(&[], &[SHARDS]).completed()))
}

pub fn unbroken(processes: u32) -> &'static Bits {
    static RUNS: [OnceLock<Bits>; 5] = [const { OnceLock::new() }; 5];
    RUNS[processes as usize].get_or_init(|| {
        let rig = Rig::new(processes);
        let finished = rig.go(&[], &[]).completed();
        assert_eq!(rig.heard("witness", "exception").len(), 0);
        assert_eq!(rig.heard("witness", "run_end").len(), processes as usize);
        // A line a step, two an epoch, and the test's.
        assert_eq!(finished.records().len() as u64, STEPS + 2 * STEPS / STEPS_PER_EPOCH + 1);
        assert_ne!(finished.checkpoint("best"), finished.checkpoint("last"));
        Bits::of(&finished)
    })
}
