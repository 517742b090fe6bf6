//! `provenance.json`

use orchestrator_tests::{Lab, Running, succeed};
use serde_json::{Value, json};

use crate::crashes::rig::assert_says;
use crate::spine::support::{TINY, names_in, read_json, tiny};

#[track_caller]
pub fn invocations(lab: &Lab, run_dir: &str) -> Vec<Value> {
    let json = read_json(lab.path(run_dir).join("provenance.json"));
    json["invocations"].as_array().unwrap().clone()
}

#[track_caller]
fn git(lab: &Lab, line: &str) -> String {
    let mut git = lab.program("git");
    git.env("GIT_CONFIG_GLOBAL", "/dev/null").args(["-C", "project"]);
    git.args(["-c", "user.name=Ada", "-c", "user.email=ada@example.org"]);
    succeed(git.args(line.split(' '))).trim().to_owned()
}

#[test]
fn each_command_is_recorded_with_its_changes_and_a_refused_one_is_not() {
    let lab = tiny();
    let mut without_git = lab.command(&["run", "tiny.toml", "--run-dir=run", "--processes=2"]);
    without_git.env("PATH", "");
    let run = Running::start(without_git).finish().completed();
    let before = lab.read("run/provenance.json");
    lab.run(&["resume", "run", "--set=model.hidden=[4]"]).refused(&[]);
    assert_eq!(lab.read("run/provenance.json"), before);
    lab.run(&["resume", "run", "--set=optimizers.sgd.lr=0.01", "--set=training.epochs=3"])
        .completed();

    let [first, second] = &invocations(&lab, "run")[..] else { panic!("not two invocations") };
    assert_eq!(first["command"].as_array().unwrap()[1..3], ["run", "tiny.toml"]);
    assert_eq!(
        (&first["step"], &first["changes"], &first["git"]),
        (&json!(0), &json!([]), &json!(null))
    );
    assert_eq!((&first["devices"], &first["world_size"]), (&json!(["cpu", "cpu"]), &json!(2)));
    assert_eq!(first["versions"]["orchestrator"], env!("CARGO_PKG_VERSION"));
    assert!(first["versions"]["libtorch"].as_str().unwrap().starts_with("2."));
    let state = read_json(run.checkpoint("last").join("state.json"));
    assert_eq!(first["fingerprints"], state["origin"]["fingerprints"]);
    assert!(first["time"].as_str().unwrap() <= second["time"].as_str().unwrap());
    let changes = json!([
        { "key": "optimizers.sgd.lr", "old": 0.1, "new": 0.01 },
        { "key": "training.epochs", "old": 2, "new": 3 },
    ]);
    assert_eq!((&second["step"], &second["changes"]), (&json!(4), &changes));

    lab.run(&["evaluate", "run", "--checkpoint=last", "--run-dir=scored"]).completed();
    assert_eq!(invocations(&lab, "scored")[0]["step"], 6);
    lab.write("run/provenance.json", &before[..50]);
    assert_says(&lab.run(&["resume", "run"]).completed().stderr, &["damaged-1-provenance.json"]);
    assert_eq!(lab.read("run/damaged-1-provenance.json"), before[..50]);
    assert_eq!(invocations(&lab, "run").len(), 1);
}

#[test]
fn the_experiments_commit_and_changes_are_recorded_without_secrets() {
    let lab = tiny();
    lab.write("project/e.toml", TINY.replace("path = \"", "path = \"../"));
    lab.write("project/notes.txt", "one\n");
    lab.write("project/.env", "A=old-secret\n");
    for line in
        ["init -q", "add .", "commit -qm first", "remote add origin https://a:r-secret@host/x"]
    {
        git(&lab, line);
    }
    lab.run(&["run", "project/e.toml", "--run-dir=run"]).completed();
    let (commit, clean) = (git(&lab, "rev-parse HEAD"), &invocations(&lab, "run")[0]["git"]);
    assert_eq!(
        [&clean["commit"], &clean["dirty"], &clean["patch"]],
        [&json!(commit), &json!(false), &json!(null)]
    );

    lab.write("project/notes.txt", "one\ns3://ada:url-secret@host and env-secret\n");
    lab.write("project/.env", "A=new-secret\n");
    lab.run(&["run", "project/e.toml", "--run-dir=refused/run", "--set=data.target=x"])
        .refused(&[]);
    assert!(!lab.path("refused").exists());
    let url = "--set=variables.db=postgres://ada:set-secret@host/db";
    let mut resume = lab.command(&["resume", "run", url, "--set=variables.token=env-secret"]);
    resume.env("HF_TOKEN", "env-secret").env("ANY_VARIABLE", "plain-secret");
    Running::start(resume).finish().completed();

    let second = &invocations(&lab, "run")[1];
    assert_eq!(second["changes"][0]["new"], "postgres://ada:***@host/db");
    let recorded = ["commit", "dirty", "patch_is_partial"].map(|key| second["git"][key].clone());
    assert_eq!(recorded, [json!(commit), json!(true), json!(true)]);
    let patch = format!("run/{}", second["git"]["patch"].as_str().unwrap());
    assert_eq!(names_in(lab.path("run/patches")).len(), 1);
    for file in ["run/provenance.json", &patch] {
        assert!(!lab.read(file).contains("secret"), "{}", lab.read(file));
    }
    git(&lab, "checkout -q .");
    git(&lab, &format!("apply ../{patch}"));
    assert_eq!(lab.read("project/notes.txt"), "one\ns3://ada:***@host and ***\n");
}
