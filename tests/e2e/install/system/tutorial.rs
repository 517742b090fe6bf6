//! The tutorial's every command, in its order, in an empty home folder.

use std::env;
use std::path::{Path, PathBuf};

use orchestrator_tests::{Finished, Lab, binary, block, repository, succeed};
use serde_json::Value;

/// The JSON that `script` prints. `make` packs the binaries under test, and the downloads and builds
/// of the real home folder are kept, since making them again would take minutes.
#[track_caller]
fn typed(lab: &Lab, script: &str) -> Vec<Value> {
    let home = PathBuf::from(env::var_os("HOME").unwrap());
    let mut shell = lab.shell(&format!(
        "make() {{ command make --silent -C \"$CLONE\" \"$@\" >&2; }}
         pip() {{ command pip \"$@\" --no-index >&2; }}
         PATH=~/.local/bin:$PATH
         [ ! -d ~/digits ] || cd ~/digits
         {script}"
    ));
    for (variable, usual) in
        [("XDG_CACHE_HOME", ".cache"), ("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")]
    {
        shell.env(variable, env::var_os(variable).map_or(home.join(usual), Into::into));
    }
    shell.env("HOME", lab.path("")).env_remove("PREFIX").env_remove("MAKEFLAGS");
    shell.env("CLONE", repository()).env("BINARIES", binary().parent().unwrap());
    shell.env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join("tutorial"));
    let output = succeed(shell.env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0"));
    serde_json::Deserializer::from_str(&output).into_iter().map(Result::unwrap).collect()
}

#[test]
#[ignore = "make test-system"]
fn the_tutorial_goes_from_installing_to_a_report() {
    let lab = Lab::new();
    let runs = |script: &str| {
        let finished = |json| Finished { code: 0, json, stderr: String::new() };
        Vec::from_iter(typed(&lab, script).into_iter().map(finished))
    };
    let learns = |script: &str| {
        let run = runs(script).pop().unwrap();
        assert!(run.metric("test", "accuracy") >= 0.92, "{:#}", run.json);
        run
    };
    typed(&lab, &block("docs/tutorial.md", "make install"));
    typed(&lab, &block("docs/tutorial.md", "mkdir"));
    let first = block("docs/tutorial.md", "[data]");
    lab.write("digits/experiment.toml", &first);
    learns(&block("docs/tutorial.md", "runs/first"));

    lab.write("digits/net.py", block("docs/tutorial.md", "class Net"));
    let in_python =
        block("docs/tutorial.md", "net.py:Net") + &first[first.find("[data]").unwrap()..];
    lab.write("digits/experiment.toml", &in_python);
    assert!(
        learns(&block("docs/tutorial.md", "--run-dir runs/python"))
            .weights()
            .contains_key("layers.0.bias")
    );
    assert!(learns(&block("docs/tutorial.md", "runs/rust")).weights().contains_key("hidden.bias"));

    let sharded = runs(&block("docs/tutorial.md", "runs/two"));
    assert_eq!(sharded[0].weights(), sharded[1].weights());
    assert!(
        sharded[2].json["metrics"].as_object().unwrap().values().all(|both| both[0] == both[1])
    );

    let killed = typed(&lab, &block("docs/tutorial.md", "pkill")).remove(0);
    assert_eq!(killed["failure"]["signal"], 9, "{killed:#}");
    assert_eq!(learns(&block("docs/tutorial.md", "orchestrator resume")).json["epochs"], 100);

    lab.write("digits/experiment.toml", in_python + &block("docs/tutorial.md", "[sweep]"));
    let sweep = typed(&lab, &block("docs/tutorial.md", "orchestrator sweep")).remove(0);
    assert_eq!(sweep["trials"].as_array().unwrap().len(), 6);
    let listed = typed(&lab, &block("docs/tutorial.md", "orchestrator report")).remove(0);
    assert_eq!(listed["runs"].as_array().unwrap().len(), 12);
    assert!(lab.read("digits/runs/search/report.html").contains("model.args.hidden"));
}
