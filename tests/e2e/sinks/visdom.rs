//! The `visdom` handler against a stand-in for the server; `system` has the real one.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use orchestrator_tests::{Lab, json_lines, wait_for};
use serde_json::{Value, json};

use super::support::{lab, logged, lose_checkpoints_after, run, start};

pub const WARNING: &str = "can't reach Visdom";

/// One environment, as requests leave it.
#[derive(Debug, Default, PartialEq)]
struct Env {
    windows: BTreeMap<String, Value>,
    is_saved: bool,
}

impl Env {
    fn of_log(lab: &Lab) -> Self {
        let mut env = Self::default();
        for line in json_lines(lab.path("run/visdom.log")) {
            env.answer(line[0].as_str().unwrap(), &line[1]).unwrap();
        }
        env
    }

    fn answer(&mut self, endpoint: &str, message: &Value) -> Option<String> {
        let id = message["win"].as_str().unwrap_or_default().to_owned();
        self.is_saved = endpoint == "save";
        match endpoint {
            "update" if self.windows.contains_key(&id) => {
                let mut traces = self.windows.get_mut(&id)?["data"].as_array_mut()?.iter_mut();
                let trace = traces.find(|trace| trace["name"] == message["name"])?;
                for axis in ["x", "y"] {
                    trace[axis]
                        .as_array_mut()?
                        .extend(message["data"][0][axis].as_array()?.clone());
                }
            }
            "events" | "update" => drop(self.windows.insert(id.clone(), message.clone())),
            "win_data" => return Some(self.windows.get(&id)?["data"][0].to_string()),
            _ => {}
        }
        Some(id)
    }

    fn curve(&self, name: &str, series: &str) -> Vec<(u64, f64)> {
        self.windows
            .get(&format!("line/{name}"))
            .map_or_else(Vec::new, |window| curve(&window["data"], series))
    }

    fn content(&self, id: &str) -> &str {
        self.windows[id]["data"][0]["content"].as_str().unwrap()
    }
}

pub fn curve(traces: &Value, series: &str) -> Vec<(u64, f64)> {
    let own = traces.as_array().unwrap().iter().filter(|trace| trace["name"] == series);
    let points = own.flat_map(|trace| {
        trace["x"].as_array().unwrap().iter().zip(trace["y"].as_array().unwrap())
    });
    points.map(|(x, y)| (x.as_u64().unwrap(), y.as_f64().unwrap())).collect()
}

#[track_caller]
fn assert_shows_the_whole_run(env: &Env, lab: &Lab) {
    for (series, points) in [("step", 6), ("train", 3), ("valid", 3), ("test", 1)] {
        assert_eq!(env.curve("loss", series), logged(lab, series, "loss"), "{series}");
        assert_eq!(env.curve("loss", series).len(), points, "{series}");
    }
    assert!(env.is_saved);
}

#[derive(Default)]
struct State {
    env: Env,
    /// It hangs up on every request.
    is_down: bool,
    hung_up: usize,
    /// It forgets everything before the next batch, with no request failing.
    restarts: bool,
    requests: usize,
}

/// The port stays the test's own until the process ends, also while the server is "down".
fn serve() -> (String, Arc<Mutex<State>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (table, state) = (table(&listener), Arc::<Mutex<State>>::default());
    let shared = state.clone();
    thread::spawn(move || {
        listener.incoming().flatten().filter_map(|stream| respond(stream, &shared)).count()
    });
    (table, state)
}

pub fn table(listener: &TcpListener) -> String {
    format!(
        "[handlers.visdom]\nserver = 'http://{}'\ntimeout = 60\n",
        listener.local_addr().unwrap()
    )
}

fn respond(mut stream: TcpStream, state: &Mutex<State>) -> Option<()> {
    let mut reader = BufReader::new(&stream);
    let head = Vec::from_iter(
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
    );
    let length = head
        .iter()
        .find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    let message = serde_json::from_reader(reader.take(length?)).ok()?;
    let mut state = state.lock().unwrap();
    state.requests += 1;
    if state.is_down {
        state.hung_up += 1;
        return None;
    }
    let endpoint = &head[0].split(' ').nth(1)?[1..];
    if state.restarts && endpoint == "win_data" {
        *state = State::default();
    }
    let answer = state.env.answer(endpoint, &message);
    let (status, body) = answer.map_or((500, String::new()), |body| (200, body));
    let response = format!("HTTP/1.1 {status} -\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    stream.write_all(response.as_bytes()).ok()
}

#[test]
fn every_kind_of_window_is_shown_as_plots_say() {
    let (visdom, state) = serve();
    let plots = "
        [plots.'norm.*']
        kind = 'bar'
        options = { title = 'Norms <i>', ylabel = 'size', layout = { showlegend = false } }
        [plots.count]
        every = 3
        [plots.lr]
        kind = 'text'
        [plots.spread]
        options.bins = 4";
    let lab = lab(&format!("{visdom}{plots}"));
    lab.run(&["check", "paint.toml"]).completed();
    assert_eq!(state.lock().unwrap().requests, 0);
    let run = run(&lab, &[]).completed();
    assert!(!run.stderr.contains(WARNING), "{}", run.stderr);

    let env = &state.lock().unwrap().env;
    assert_shows_the_whole_run(env, &lab);
    assert_eq!(env.curve("count", "step"), [(3, 3.0), (6, 6.0), (9, 9.0), (12, 12.0)]);
    let bars = &env.windows["group/step/norm.*"];
    assert_eq!(
        bars["data"],
        json!([{"type": "bar", "x": ["norm.a", "norm.b"], "y": [12.0, 24.0]}])
    );
    let layout = &bars["layout"];
    assert_eq!(
        json!([layout["title"], layout["yaxis"]["title"], layout["showlegend"]]),
        json!(["Norms &lt;i&gt; (step)", "size", false])
    );
    assert_eq!(
        env.windows["media/train/spread"]["data"],
        json!([{"type": "bar", "x": [0.5, 1.5, 2.5, 3.5], "y": [2, 1, 0, 1]}])
    );
    let map = &env.windows["matrix/test/confusion_matrix"]["data"][0];
    assert_eq!(map["z"], run.json["metrics"]["test"]["confusion_matrix"]);
    assert_eq!(json!([map["type"], map["x"]]), json!(["heatmap", ["&lt;cat&gt;", "dog"]]));
    assert_eq!(env.windows["media/valid/picture"]["data"][0]["type"], "image");
    assert_eq!(env.content("media/test/note"), "<pre>&lt;b&gt;rank 0&lt;/b&gt;\nbatch 1</pre>");
    assert_eq!(env.content("group/step/lr"), "<pre>lr = 0.01</pre>");
    let experiment = lab.read("run/experiment.toml").replace("<i>", "&lt;i&gt;");
    assert_eq!(env.content("experiment"), format!("<pre>{experiment}</pre>"));
    assert_eq!(*env, Env::of_log(&lab));
    let name = bars["eid"].as_str().unwrap();
    assert!(name.starts_with("paint_") && name.ends_with("_run"), "{name}");
}

#[test]
fn a_server_that_is_absent_lost_or_restarted_is_caught_up_with_one_warning() {
    let (visdom, state) = serve();
    let lab = lab(&visdom);
    let until = |what, holds: &dyn Fn(&State) -> bool| {
        wait_for(what, || holds(&state.lock().unwrap()).then_some(()))
    };
    let points = |state: &State| state.env.curve("loss", "step").len();
    let lose = |is_down| *state.lock().unwrap() = State { is_down, ..State::default() };

    lose(true);
    let running = start(&lab, &["model.wait_at=[5,9,11]"]);
    until("a first try", &|state| state.hung_up > 0);
    wait_for("the log", || (Env::of_log(&lab).curve("loss", "step").len() == 2).then_some(()));
    lose(false);
    until("the first points", &|state| points(state) == 2);
    lose(true);
    lab.write("go-5", "");
    until("another try", &|state| state.hung_up > 0);
    lose(false);
    until("the later points", &|state| points(state) == 4);
    state.lock().unwrap().restarts = true;
    lab.write("go-9", "");
    until("all points after a restart", &|state| !state.restarts && points(state) == 5);
    lab.write("go-11", "");

    assert_eq!(running.finish().completed().stderr.matches(WARNING).count(), 1);
    assert_shows_the_whole_run(&state.lock().unwrap().env, &lab);
    assert_shows_the_whole_run(&Env::of_log(&lab), &lab);
}

#[test]
fn a_server_that_never_answers_holds_up_nothing() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let lab = lab(&table(&silent));
    let run = run(&lab, &["handlers.visdom.timeout=2"]).completed();
    assert_eq!(run.stderr.matches(WARNING).count(), 1, "{}", run.stderr);
    assert_shows_the_whole_run(&Env::of_log(&lab), &lab);
}

#[test]
fn a_crash_is_saved_and_a_resumed_run_continues_its_curves() {
    let (visdom, state) = serve();
    let lab = lab(&visdom);
    run(&lab, &["model.panic_at=11"]).with_code(1);
    let crashed = std::mem::take(&mut state.lock().unwrap().env);
    assert!(crashed.is_saved && crashed.content("status").contains("the &lt;paint&gt; ran out"));
    assert_eq!(crashed.curve("loss", "step").len(), 5);

    lose_checkpoints_after(&lab, 4);
    lab.write("run/visdom.log", lab.read("run/visdom.log") + "[\"upd");
    // Another rate, so that a point left from the lost steps would show.
    run(&lab, &["optimizers.sgd.lr=0.02"]).completed();
    assert_shows_the_whole_run(&state.lock().unwrap().env, &lab);
    assert_shows_the_whole_run(&Env::of_log(&lab), &lab);
}

#[test]
fn wrong_parameters_are_refused() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let lab = lab(&table(&listener));
    let secure = format!("server='https://{}'", listener.local_addr().unwrap());
    for (setting, word) in [(&*secure, "https"), ("env='a/b'", "env"), ("timeout=0", "timeout")] {
        run(&lab, &[&format!("handlers.visdom.{setting}")]).refused(&[word]);
    }
}

#[test]
#[ignore = "slow; make test-system"]
fn each_run_of_a_repeated_trial_has_its_own_environment() {
    let (visdom, _state) = serve();
    let lab = lab(&format!("{visdom}env = 'paint'\n[sweep.repeat]\nseed = [0, 1]"));
    lab.run(&["sweep", "paint.toml", "--run-dir", "sweep"]).completed();
    for run in ["run-1", "run-2"] {
        let log = json_lines(lab.path(format!("sweep/trials/0001/{run}/visdom.log")));
        assert_eq!(log[0][1]["eid"], format!("paint-0001-{run}"));
    }
}
