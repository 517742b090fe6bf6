//! Visdom's HTTP interface.

use std::path::{Path, PathBuf};
use std::time::Duration;

use orchestrator_plugin_base::{Invalid, Result, ensure, without_secrets};
use serde_json::{Value, json};
use ureq::Agent;
use ureq::http::Uri;

use crate::dashboard::{Request, STATUS};
use crate::follower::Mirror;
use crate::text::text_window;

#[derive(Clone)]
pub struct Server {
    url: String,
    agent: Agent,
    log: PathBuf,
}

impl Server {
    pub fn new(address: &str, timeout: Duration, log: &Path) -> Result<Self, Invalid> {
        let scheme = if address.contains("://") { "" } else { "http://" };
        let url = format!("{scheme}{}", address.trim_end_matches('/'));
        let is_usable = url.parse::<Uri>().is_ok_and(|uri| {
            let (host, authority) = (uri.host().unwrap_or_default(), uri.authority());
            // `Uri` takes a port that is no number for none, and the request would go to port 80.
            let has_port = authority.is_some_and(|all| !all.as_str().ends_with(host));
            uri.scheme_str() == Some("http") && !host.is_empty() && has_port == uri.port().is_some()
        });
        let wanted = "must be like `http://localhost:8097`; https is not supported";
        Invalid::unless(is_usable, "server", wanted)?;
        // The run's data goes to the named server and nowhere else. Connections aren't kept, since
        // one that a restart has closed would look like a failure.
        let config = Agent::config_builder()
            .timeout_global(Some(timeout))
            .proxy(None)
            .max_redirects(0)
            .max_idle_connections(0);
        Ok(Self { url, agent: config.build().into(), log: log.to_owned() })
    }

    fn post(&self, endpoint: &str, message: &Value) -> Result<String, ureq::Error> {
        let request = self.agent.post(format!("{}/{endpoint}", self.url));
        request
            .content_type("application/json")
            .send(message.to_string())?
            .body_mut()
            .read_to_string()
    }
}

impl Mirror for Server {
    /// A server that was restarted between two batches has lost windows, or has older ones.
    fn is_intact(&mut self, env: &str, status: &str) -> Result<bool> {
        let window: Value = match self.post("win_data", &json!({"eid": env, "win": STATUS})) {
            Err(ureq::Error::StatusCode(_)) => return Ok(false),
            answer => serde_json::from_str(&answer?).unwrap_or_default(),
        };
        Ok(window["content"] == text_window(STATUS, status)["data"][0]["content"])
    }

    fn take(&mut self, requests: &[Request], _is_whole: bool) -> Result<()> {
        for (endpoint, message) in requests {
            let answer = self.post(endpoint, message)?;
            let is_taken = message["win"].as_str().is_none_or(|id| id == answer);
            ensure!(is_taken, "it doesn't answer as Visdom does");
        }
        Ok(())
    }

    fn advice(&self) -> String {
        format!(
            "can't reach Visdom at {}; the run goes on and will catch up if it can, and {} keeps \
             the plots for `replay_log`",
            without_secrets(&self.url),
            self.log.display()
        )
    }
}
