//! The windows as they should be, and the requests that bring a copy up to date with them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::text::text_window;

/// The window that says where the run is. It ends every batch.
pub const STATUS: &str = "status";

/// An endpoint and its message: also a line of the log.
pub type Request = (String, Value);

pub struct Dashboard {
    pub env: String,
    pub status: String,
    windows: BTreeMap<String, Window>,
}

#[derive(Default)]
struct Window {
    /// Counts the changes that appending points can't make.
    revision: u64,
    /// What creates it, but for its curves.
    message: Value,
    /// Steps and values, by the trace's name.
    curves: BTreeMap<String, Vec<(u64, f64)>>,
}

/// How much of the dashboard a copy has.
#[derive(Default)]
pub struct Cursor {
    /// Each window's revision, and the lengths of its curves.
    windows: BTreeMap<String, (u64, Vec<usize>)>,
    pub status: String,
}

impl Dashboard {
    pub fn new(env: String) -> Self {
        Self { env, status: String::new(), windows: BTreeMap::new() }
    }

    pub fn show(&mut self, id: &str, message: Value) {
        let window = self.windows.entry(id.to_owned()).or_default();
        if window.message != message {
            (window.message, window.revision) = (message, window.revision + 1);
        }
    }

    /// A step that comes again replaces its earlier point, and all after it.
    pub fn extend(&mut self, id: &str, trace: &str, step: u64, value: f64) {
        let Some(window) = self.windows.get_mut(id) else { return };
        let curve = window.curves.entry(trace.to_owned()).or_default();
        let kept = curve.partition_point(|(earlier, _)| *earlier < step);
        window.revision += u64::from(curve.is_empty() || kept < curve.len());
        curve.truncate(kept);
        curve.push((step, value));
    }

    /// Takes back what the log shows, with its curves up to `step`.
    pub fn restore(&mut self, requests: impl Iterator<Item = Request>, step: u64) {
        for (endpoint, mut message) in requests {
            let id = message["win"].as_str().filter(|id| *id != STATUS).map(str::to_owned);
            let Some(id) = id else { continue };
            let has_curves = message["data"][0]["type"] == "scatter";
            let traces = if has_curves { message["data"].take() } else { Value::Null };
            if endpoint == "events" {
                self.windows.insert(id.clone(), Window { message, ..Window::default() });
            }
            for trace in items(&traces) {
                let name = trace["name"].as_str().unwrap_or_default();
                for (x, y) in items(&trace["x"]).zip(items(&trace["y"])) {
                    if let Some(x) = x.as_u64().filter(|x| *x <= step) {
                        self.extend(&id, name, x, y.as_f64().unwrap_or(f64::NAN));
                    }
                }
            }
        }
        self.windows
            .retain(|_, window| !window.curves.is_empty() || window.message["data"].is_array());
    }

    /// Moves `cursor` to the present.
    pub fn changes(&self, cursor: &mut Cursor) -> Vec<Request> {
        let mut requests = Vec::new();
        for (id, window) in &self.windows {
            let now = (window.revision, window.curves.values().map(Vec::len).collect());
            match cursor.windows.insert(id.clone(), now) {
                Some((revision, lengths)) if revision == window.revision => {
                    let curves = window.curves.iter().zip(lengths);
                    for ((name, curve), had) in curves.filter(|((_, all), had)| all.len() > *had) {
                        let data = [trace(name, &curve[had..])];
                        let message =
                            json!({"data": data, "name": name, "append": true, "layout": {}});
                        requests.push(self.request("update", id, message));
                    }
                }
                _ => {
                    let mut message = window.message.clone();
                    if !window.curves.is_empty() {
                        message["data"] =
                            window.curves.iter().map(|(name, curve)| trace(name, curve)).collect();
                    }
                    requests.push(self.request("events", id, message));
                }
            }
        }
        if !requests.is_empty() || cursor.status != self.status {
            cursor.status.clone_from(&self.status);
            requests.push(self.request("events", STATUS, text_window(STATUS, &self.status)));
        }
        requests
    }

    pub fn save(&self) -> Request {
        ("save".into(), json!({"data": [self.env], "eid": self.env}))
    }

    fn request(&self, endpoint: &str, id: &str, mut message: Value) -> Request {
        (message["win"], message["eid"]) = (id.into(), self.env.as_str().into());
        (endpoint.to_owned(), message)
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// What isn't finite becomes null, which Plotly draws as a gap.
fn trace(name: &str, points: &[(u64, f64)]) -> Value {
    let (x, y): (Vec<u64>, Vec<f64>) = points.iter().copied().unzip();
    let mode = if name == "step" { "lines" } else { "lines+markers" };
    json!({"type": "scatter", "mode": mode, "name": name, "x": x, "y": y})
}
