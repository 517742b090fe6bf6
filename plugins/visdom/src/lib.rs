//! `type = "visdom"`: windows on a Visdom server, and a log that can replay them.
//!
//! Events only change the [`Dashboard`]. One thread keeps the log up with it and another the
//! server, so a server that is slow or gone holds up nothing, and catching up is sending it whole.

mod dashboard;
mod follower;
mod log;
mod server;
mod text;
mod windows;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use dashboard::Dashboard;
use follower::{Follower, lock};
use log::Log;
use orchestrator_plugin_base::{Event, EventKind, Handler, Invalid, Result, Setup, export};
use server::Server;
use smart_default::SmartDefault;
use windows::Painter;

#[derive(SmartDefault, serde::Deserialize)]
#[serde(default)]
struct Parameters {
    #[default("http://localhost:8097")]
    server: String,
    env: Option<String>,
    /// Seconds for each request, and for the last batch as a whole.
    #[default(5.0)]
    timeout: f64,
}

struct Visdom {
    painter: Painter,
    dashboard: Arc<Mutex<Dashboard>>,
    log: PathBuf,
    server: Server,
    timeout: Duration,
    /// None before the run starts: `check` must touch neither the log nor the server.
    followers: Vec<Follower>,
}

impl Handler for Visdom {
    type Parameters = Parameters;
    const BACKGROUND: bool = true;

    fn new(Parameters { server, env, timeout }: Parameters, setup: &mut Setup) -> Result<Self> {
        let is_timeout = timeout > 0.0 && timeout <= 3600.0;
        Invalid::unless(is_timeout, "timeout", "must be above 0 and at most 3600 seconds")?;
        let timeout = Duration::from_secs_f64(timeout);
        // The trials of a sweep share their settings, and must not share their windows.
        let suffix = String::from_iter(trial_folders(setup).iter().map(|name| format!("-{name}")));
        let env = env.map_or_else(|| env_of_run(setup), |env| env + &suffix);
        let is_env = !env.is_empty() && env.chars().all(suits_env);
        Invalid::unless(is_env, "env", "must be made of letters, digits, `-`, `_` and `.`")?;
        let log = setup.run_dir().join(format!("{}.log", setup.name()));
        Ok(Self {
            painter: Painter::new(setup),
            dashboard: Arc::new(Mutex::new(Dashboard::new(env))),
            server: Server::new(&server, timeout, &log)?,
            log,
            timeout,
            followers: Vec::new(),
        })
    }

    fn on_event(&mut self, event: &mut Event) -> Result<()> {
        let mut dashboard = lock(&self.dashboard);
        if event.kind() == EventKind::RunStart {
            dashboard.restore(log::read(&self.log), event.step());
            self.followers = vec![
                Follower::start(Log::new(&self.log), &self.dashboard),
                Follower::start(self.server.clone(), &self.dashboard),
            ];
        }
        self.painter.paint(event, &mut dashboard);
        drop(dashboard);
        if event.kind() == EventKind::RunEnd {
            let deadline = Instant::now() + self.timeout;
            self.followers.iter().for_each(Follower::end);
            self.followers.drain(..).for_each(|follower| follower.wait_until(deadline));
        }
        Ok(())
    }
}

/// The server names a file after it.
fn suits_env(character: char) -> bool {
    character.is_alphanumeric() || "-_.".contains(character)
}

/// Of a run in a sweep, the names of its folders below `trials`: its trial's, and its own if the
/// trial is repeated.
fn trial_folders(setup: &Setup) -> Vec<String> {
    let names = Vec::from_iter(setup.run_dir().iter().map(|name| name.display().to_string()));
    match &names[..] {
        [.., trials, trial] if trials == "trials" => vec![trial.clone()],
        [.., trials, trial, run] if trials == "trials" && run.starts_with("run-") => {
            vec![trial.clone(), run.clone()]
        }
        _ => Vec::new(),
    }
}

/// Visdom groups environments by what comes before the first `_`.
fn env_of_run(setup: &Setup) -> String {
    // It takes three to tell one sweep's `trials/0001` from another's.
    let count = trial_folders(setup).len().max(1) + 2;
    let folders = setup.run_dir().iter().rev().take(count).filter_map(|folder| folder.to_str());
    let folders = folders.filter(|folder| !["/", "runs"].contains(folder));
    let mut parts = Vec::from_iter(folders.chain(setup.experiment()["name"].as_str()));
    parts.reverse();
    parts.dedup();
    parts.join("_").replace(|character| !suits_env(character), "-")
}

export!(handler "visdom" => Visdom);
