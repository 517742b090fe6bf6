//! MLflow's REST API.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use orchestrator_plugin_base::{Error, Invalid, Result, anyhow::anyhow};
use serde_json::Value;
use ureq::http::Response;
use ureq::{Agent, AsSendBody, Body, Proxy, RequestBuilder};

use crate::address::Address;
use crate::{limits, tls};

/// That of MLflow's own client. No run waits for it.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
/// The statuses after which MLflow's client tries again.
const TRANSIENT: &[u16] = &[408, 429, 500, 502, 503, 504];
/// Those of them that say that nothing was done.
const NOT_TAKEN: &[u16] = &[429, 503];
const RETRY_PAUSES_MS: [u64; 3] = [100, 300, 900];

#[derive(Clone)]
pub struct Server {
    address: Arc<Address>,
    agent: Agent,
    /// When the request in progress was made.
    asked: Arc<Mutex<Option<Instant>>>,
}

/// An answer other than success.
#[derive(Debug)]
pub struct Refusal {
    status: u16,
    /// MLflow's `error_code` and `message`.
    detail: Option<String>,
}

impl Refusal {
    pub fn is(error: &Error, status: u16) -> bool {
        error.downcast_ref::<Self>().is_some_and(|refusal| refusal.status == status)
    }
}

impl std::error::Error for Refusal {}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "HTTP {}", self.status)?;
        match (self.status, &self.detail) {
            (401 | 403, _) => formatter.write_str(
                ": check MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and \
                 MLFLOW_TRACKING_PASSWORD, and that the server allows this host name",
            ),
            (300..=399, _) => formatter.write_str(": redirects aren't followed"),
            (_, Some(detail)) => write!(formatter, ", {detail}"),
            (_, None) => Ok(()),
        }
    }
}

impl Server {
    pub fn new(address: Address, timeout: Duration) -> Result<Self, Invalid> {
        // Connections aren't kept for long, since one that the server closes looks like a failure.
        let mut config = Agent::config_builder()
            .timeout_global(Some(REQUEST_TIMEOUT.max(timeout)))
            .http_status_as_error(false)
            .proxy(None)
            .max_redirects(0)
            .max_idle_age(Duration::from_millis(500));
        if address.url.starts_with("https:") {
            config = config.tls_config(tls::configuration()?).proxy(Proxy::try_from_env());
        }
        Ok(Self { address: Arc::new(address), agent: config.build().into(), asked: Arc::default() })
    }

    pub fn name(&self) -> &str {
        &self.address.shown
    }

    pub fn silent_since(&self) -> Option<Instant> {
        *self.asked()
    }

    pub fn get(&self, endpoint: &str, key: &str, value: &str) -> Result<Value> {
        let request = || self.signed(self.agent.get(self.url("mlflow", endpoint)));
        self.ask(TRANSIENT, || request().query(key, value).call())
    }

    pub fn post(&self, endpoint: &str, message: &Value) -> Result<Value> {
        // Every other request can be made twice.
        let retried = if endpoint == "runs/create" { NOT_TAKEN } else { TRANSIENT };
        let request = || self.signed(self.agent.post(self.url("mlflow", endpoint)));
        self.ask(retried, || request().content_type("application/json").send(message.to_string()))
    }

    /// `path` is already percent-encoded.
    pub fn upload<B: AsSendBody>(
        &self,
        path: &str,
        body: impl Fn() -> std::io::Result<B>,
    ) -> Result<()> {
        let url = self.url("mlflow-artifacts/artifacts", path);
        self.ask(TRANSIENT, || self.signed(self.agent.put(&url)).send(body()?)).map(drop)
    }

    fn url(&self, service: &str, path: &str) -> String {
        format!("{}/api/2.0/{service}/{path}", self.address.url)
    }

    fn signed<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        match &self.address.authorization {
            Some(value) => request.header("Authorization", value),
            None => request,
        }
    }

    fn asked(&self) -> MutexGuard<'_, Option<Instant>> {
        self.asked.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn ask(
        &self,
        retried: &[u16],
        send: impl Fn() -> Result<Response<Body>, ureq::Error>,
    ) -> Result<Value> {
        *self.asked() = Some(Instant::now());
        let mut response = send();
        for pause in RETRY_PAUSES_MS.map(Duration::from_millis) {
            match &response {
                Ok(busy) if retried.contains(&busy.status().as_u16()) => {
                    thread::sleep(retry_after(busy).unwrap_or(pause))
                }
                _ => break,
            }
            response = send();
        }
        let answer = response.and_then(|mut it| Ok((it.status(), it.body_mut().read_to_vec()?)));
        *self.asked() = None;

        let (status, body) = answer.map_err(|error| anyhow!(self.showable(&error.to_string())))?;
        let body = serde_json::from_slice(&body).ok().filter(Value::is_object);
        if status.is_success() {
            return body.ok_or_else(|| anyhow!("it doesn't answer as MLflow does"));
        }
        let detail = body.and_then(|body| {
            let (code, message) = body["error_code"].as_str().zip(body["message"].as_str())?;
            Some(self.showable(&format!("{code}: {message}")))
        });
        Err(Refusal { status: status.as_u16(), detail }.into())
    }

    fn showable(&self, text: &str) -> String {
        limits::cut(&self.address.without_secrets(text).replace(char::is_control, " "), 300)
    }
}

fn retry_after(response: &Response<Body>) -> Option<Duration> {
    let seconds = response.headers().get("Retry-After")?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds).min(REQUEST_TIMEOUT))
}
