//! `orchestrator report`

use std::fmt::Write;
use std::fs;

use orchestrator_tests::{Finished, Lab, Signal, json_lines, wait_for};
use serde_json::{Value, json};

const HOSTILE: &str = "<img src=x onerror=document.title=1>";
const ESCAPED: &str = "&lt;img src=x onerror=document.title=1&gt;";

/// Eight 2×2 images whose ids and one of whose classes are markup.
fn lab() -> Lab {
    let lab = Lab::new();
    let rows: String = (0..8).fold(String::new(), |rows, n| {
        rows + &format!(
            "{HOSTILE}{n},{},0.5,0.{n},1,{}\n",
            n % 2,
            if n % 2 == 0 { HOSTILE } else { "plain" }
        )
    });
    lab.write("data.csv", format!("id,a,b,c,d,label\n{rows}"));
    let experiment = r#"
        model = { type = "mlp", hidden = [4] }
        data = { target = "label", id = "id", shape = [1, 2, 2], train.path = "data.csv", valid.path = "data.csv" }
        training = { epochs = 3, batch_size = 4, log_every = 1 }
        losses.cross_entropy = {}
        metrics = { accuracy = {}, confusion_matrix = {} }
        optimizers.sgd.lr = 0.1
        handlers.hard_examples.k = 2
        plots.accuracy.options.title = "How often right"
    "#;
    lab.write("experiment.toml", experiment);
    lab
}

fn train(lab: &Lab, folder: &str, more: &[&str]) -> Finished {
    lab.run(&[&["run", "experiment.toml", "--run-dir", folder], more].concat())
}

fn report(lab: &Lab, arguments: &[&str]) -> String {
    let written = lab.run(&[&["report"], arguments].concat()).completed();
    let page = lab.read(written.json["report"].as_str().unwrap());
    assert!(
        !page.contains(HOSTILE) && !page.contains("http:") && !page.contains("https:"),
        "{page}"
    );
    page
}

fn sweep(lab: &Lab) -> Finished {
    let space = r#"sweep = { sampler = "grid", space = { "optimizers.sgd.lr".choices = [0.5, 0.001, 0.02] } }"#;
    lab.write("sweep.toml", lab.read("experiment.toml") + space);
    lab.run(&["sweep", "sweep.toml", "--run-dir", "sweep"]).completed()
}

#[test]
fn a_run_shows_its_curves_matrix_hard_examples_and_configuration() {
    let lab = lab();
    train(&lab, "run", &["--set=variables.db=postgres://me:hunter2@db"]).completed();
    let page = report(&lab, &["run"]);
    assert_eq!(page, lab.read("run/report.html"));
    assert!(page.contains("postgres://me:") && !page.contains("hunter2"));
    for caption in ["loss", "How often right", "lr"] {
        assert!(page.contains(&format!("<figcaption>{caption}</figcaption>")), "{caption}");
    }
    // Three epochs of two steps: the steps' line, and those of train and valid by epoch.
    let loss = page.split("<figure").find(|figure| figure.contains("<figcaption>loss<")).unwrap();
    let points = |line: &str| line.split('"').nth(1).unwrap().split_whitespace().count();
    assert_eq!(Vec::from_iter(loss.split("points=").skip(1).map(points)), [6, 3, 3]);
    assert!(
        page.contains("valid confusion_matrix") && page.contains(&format!("<th>{ESCAPED}</th>"))
    );
    let worst = json_lines(lab.path("run/hard_examples.jsonl")).pop().unwrap();
    assert!(page.contains(&worst["id"].as_str().unwrap().replace(HOSTILE, ESCAPED)));
    assert_eq!(page.matches("<img src=\"data:image/png;base64,").count(), 4);
    assert!(page.contains("[optimizers.sgd]") && !page.contains("log scale"));
    assert!(page.contains("<details><summary><h2>Configuration"), "it is folded away");
}

#[test]
fn a_resumed_run_shows_its_best_step_its_history_and_its_time() {
    let lab = lab();
    train(&lab, "run", &[]).completed();
    // At this rate the later epochs are far worse.
    let changes = ["--set=optimizers.sgd.lr=1000", "--set=training.epochs=5"];
    let note = format!("--set=variables.note={HOSTILE}");
    let resumed = lab.run(&[&["resume", "run", &note][..], &changes].concat()).completed();
    let is_best = |record: &&Value| {
        record["phase"] == "valid"
            && record["metrics"]["loss"] == resumed.json["objective"]["value"]
    };
    let step = resumed.records().iter().find(is_best).unwrap()["step"].as_u64().unwrap();
    assert!(step <= 6);
    let mut result = resumed.json;
    result["timing"] = json!({
        "total_s": 200, "train_s": 150, "snapshot_s": 0, "snapshots": 0,
        "data_s": 90, "sync_s": 20, "save_s": 10,
    });
    lab.write("run/result.json", result.to_string());
    let page = report(&lab, &["run"]);
    for words in [
        &format!("at step <b>{step}</b>"),
        "<path class=\"diamond\"",
        "<line class=\"rule\"",
        "log scale",
        "<td class=\"number\">6</td><td class=\"long\"><code>orchestrator resume run",
        "<code>optimizers.sgd.lr</code> 0.1 → 1000",
        ESCAPED,
        "training 2.5 min (75%)",
        "waiting for data 90.0 s (45%)",
        "not waiting for these 80.0 s (40%)",
    ] {
        assert!(page.contains(words), "`{words}` is not in {page}");
    }

    fs::remove_dir_all(lab.path("run/checkpoints")).unwrap();
    fs::remove_file(lab.path("run/provenance.json")).unwrap();
    let bare = report(&lab, &["run"]);
    assert!(bare.contains(&format!("at step <b>{step}</b>")) && !bare.contains("History"));
}

#[test]
fn the_lists_of_several_handlers_are_all_shown_and_kept_from_predict() {
    let lab = lab();
    train(&lab, "run", &["--set=handlers.worst={ type = 'hard_examples', k = 1 }"]).completed();
    let page = report(&lab, &["run"]);
    assert!(page.contains("Hard examples: valid in worst.jsonl"), "{page}");
    // In each of train and valid, two from one handler and one from the other.
    assert_eq!(page.matches("<img src=\"data:image/png;base64,").count(), 6);
    lab.run(&["predict", "run", "--split=train", "--output=run/worst.jsonl"])
        .refused(&["the run needs"]);
}

#[test]
fn several_runs_show_what_differs_and_who_failed() {
    let lab = lab();
    let tested = "--set=data.test.path=data.csv";
    train(&lab, "calm", &[tested]).completed();
    train(&lab, "still", &[tested, "--set=optimizers.sgd.lr=0"]).completed();
    let failed = train(&lab, "wild", &[tested, "--set=optimizers.sgd.lr=1e38"]).with_code(1);
    let page = report(&lab, &["calm", "wild", "still", "--output", "pages/all.html"]);
    assert!(page.contains("<tr class=\"best\"><td class=\"legend\"><span class=\"c0\">calm<"));
    let columns = ["train", "valid", "test"].map(|it| page.find(&format!(">{it}.loss<")).unwrap());
    assert!(columns.is_sorted(), "{page}");
    let differences =
        page.split("id=\"differences\"").nth(1).unwrap().split("</table>").next().unwrap();
    assert_eq!(differences.matches("<tr>").count(), 2, "{differences}");
    assert!(differences.contains("<th>optimizers.sgd.lr</th><td>0.1</td>"));
    assert!(page.contains(failed.message()) && page.contains(ESCAPED));
    assert!(report(&lab, &["wild"]).contains(failed.message()));
    lab.run(&["report", "calm", "--output=calm/metrics.jsonl"]).refused(&["must end in .html"]);
    lab.run(&["report", "calm", "tmp"]).refused(&["tmp", "holds no run"]);
}

#[test]
fn a_second_list_of_hard_examples_has_a_file_of_its_own() {
    let lab = lab();
    let second = "--set=handlers.more={ type = 'hard_examples', k = 5, phases = ['train'] }";
    train(&lab, "run", &[second]).completed();
    let lines = |name| json_lines(lab.path(format!("run/{name}.jsonl"))).len();
    assert_eq!([lines("hard_examples"), lines("more")], [3 * 2 * 2, 3 * 5]);
}

#[test]
fn a_run_that_is_going_can_be_reported() {
    let lab = lab();
    let running =
        lab.start(&["run", "experiment.toml", "--run-dir=run", "--set=training.epochs=1000000"]);
    wait_for("some epochs", || (json_lines(lab.path("run/metrics.jsonl")).len() > 8).then_some(()));
    let page = report(&lab, &["run"]);
    assert!(page.contains(">unfinished<") && page.contains("<polyline"));
    running.signal(Signal::SIGTERM);
    running.finish().with_code(143);
}

#[test]
fn a_long_log_with_a_torn_end_makes_a_small_page() {
    let lab = lab();
    train(&lab, "run", &[]).completed();
    let mut log = String::new();
    for step in 1..=100_000 {
        let loss = if step == 77_777 { 500.0 } else { f64::from(step % 10) };
        writeln!(log, r#"{{"phase":"train","epoch":1,"step":{step},"scope":"step","time":0,"metrics":{{"loss":{loss}}}}}"#).unwrap();
    }
    lab.write("run/metrics.jsonl", log + r#"{"phase":"tr"#);
    let page = report(&lab, &["run"]);
    assert!(page.len() < 40_000, "{} bytes", page.len());
    assert!(
        page.contains(">100000<") && page.contains(">500</text>") && page.contains("log scale"),
        "the axes reach the end and the spike"
    );
}

#[test]
fn a_sweep_lists_its_best_trial_first() {
    let lab = lab();
    let best = sweep(&lab).json["best"]["number"].clone();
    let page = report(&lab, &["sweep"]);
    assert!(
        page.contains(&format!(
            "<tbody><tr class=\"best\"><td class=\"number\" data-value=\"{best}\">"
        )),
        "{page}"
    );
    assert_eq!(page.matches("<circle").count(), 3);
}

mod system {
    use std::os::unix::fs::MetadataExt;

    use orchestrator_tests::Running;

    use super::*;

    /// The page's DOM in headless Chromium, after `script` has run in it.
    fn in_browser(lab: &Lab, page: &str, script: &str) -> String {
        let file = lab.write(
            "opened.html",
            format!("{page}<script>addEventListener('load', () => {{ {script} }})</script>"),
        );
        let mut chromium = lab.program("chromium");
        chromium.args([
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-sync",
            "--dump-dom",
        ]);
        chromium.args(["--disable-background-networking", "--disable-component-update"]);
        let is_root = fs::metadata("/proc/self").unwrap().uid() == 0;
        chromium
            .args(is_root.then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}", lab.path("profile").display()))
            .arg(file);
        let (code, dom, stderr) = Running::start(chromium).wait();
        assert_eq!(code, Some(0), "{stderr}");
        dom
    }

    #[test]
    #[ignore = "make test-system"]
    fn a_browser_shows_the_images_and_runs_none_of_the_text() {
        let lab = lab();
        train(&lab, "run", &[]).completed();
        let script = "document.body.dataset.widths = [...document.images].map((image) => \
                      image.naturalWidth)";
        let dom = in_browser(&lab, &report(&lab, &["run"]), script);
        assert!(
            dom.contains("data-widths=\"2,2,2,2\"") && dom.contains("<title>experiment</title>"),
            "{dom}"
        );
    }

    #[test]
    #[ignore = "make test-system"]
    fn a_click_sorts_the_leaderboard() {
        let lab = lab();
        sweep(&lab);
        let script = "const table = document.getElementById('leaderboard');
            const sorted = () => (table.rows[0].cells[3].click(), \
                      [...table.tBodies[0].rows].map((row) => row.cells[3].textContent));
            document.body.dataset.orders = sorted() + ' ' + sorted();";
        let dom = in_browser(&lab, &report(&lab, &["sweep"]), script);
        assert!(dom.contains("data-orders=\"0.001,0.02,0.5 0.5,0.02,0.001\""), "{dom}");
    }
}
