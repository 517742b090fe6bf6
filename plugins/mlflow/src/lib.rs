//! `type = "mlflow"`: the run as an entry on an MLflow tracking server.
//!
//! The handler hears only of the run's start and end. In between, a thread compares the run's
//! folder with what the server has and sends the rest, so that a first start, a resume and a
//! server that is back after a while are all the same case.

mod address;
mod artifacts;
mod entry;
mod identity;
mod limits;
mod points;
mod sender;
mod server;
mod sweep;
mod tls;

use std::path::PathBuf;
use std::time::Duration;

use address::Address;
use entry::Description;
use orchestrator_plugin_base::{Event, EventKind, Handler, Invalid, Result, Setup, export};
use sender::Sender;
use server::Server;
use smart_default::SmartDefault;

#[derive(SmartDefault, serde::Deserialize)]
#[serde(default)]
struct Parameters {
    uri: Option<String>,
    experiment: Option<String>,
    #[default(["experiment.toml", "provenance.json", "metrics.jsonl"].map(PathBuf::from).into())]
    artifacts: Vec<PathBuf>,
    /// Seconds that the run's end waits for the server.
    #[default(5.0)]
    timeout: f64,
}

struct Mlflow {
    /// Until the run starts: `check` must touch neither the folder nor the server.
    waiting: Option<(Server, Description)>,
    sender: Option<Sender>,
    timeout: Duration,
}

impl Handler for Mlflow {
    type Parameters = Parameters;
    const BACKGROUND: bool = true;

    fn new(parameters: Parameters, setup: &mut Setup) -> Result<Self> {
        let Parameters { uri, experiment, artifacts, timeout } = parameters;
        let is_timeout = timeout > 0.0 && timeout <= 3600.0;
        Invalid::unless(is_timeout, "timeout", "must be above 0 and at most 3600 seconds")?;
        let timeout = Duration::from_secs_f64(timeout);
        let advice = "must hold no login, since the experiment is stored with the run; set \
                      MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD instead";
        Invalid::unless(uri.as_ref().is_none_or(|uri| !uri.contains('@')), "uri", advice)?;
        let mut handler = Self { waiting: None, sender: None, timeout };
        // `predict` must work on a machine that knows of no server.
        if setup.trains() {
            let description = Description::new(setup, experiment, artifacts)?;
            handler.waiting = Some((Server::new(Address::new(uri)?, timeout)?, description));
            setup.subscribe(EventKind::RunStart);
            setup.subscribe(EventKind::RunEnd);
        }
        Ok(handler)
    }

    fn on_event(&mut self, event: &mut Event) -> Result<()> {
        if event.kind() == EventKind::RunStart {
            self.sender = self.waiting.take().map(|(server, run)| Sender::start(server, run));
        } else if let Some(sender) = self.sender.take() {
            sender.finish(event.failure(), self.timeout);
        }
        Ok(())
    }
}

export!(handler "mlflow" => Mlflow);
