//! Snippets that call on other programs.

use std::path::PathBuf;

use orchestrator_tests::{Lab, binary, block, repository, succeed};

use crate::manual::commands::dry_run;
use crate::manual::support::{digits, printed, write_experiment};
use crate::spine::support::tiny;

#[test]
#[ignore = "make test-system"]
fn the_readmes_module_learns_across_a_kill() {
    let lab = digits();
    lab.write("net.py", block("README.md", "# net.py"));
    lab.write("experiment.toml", block("README.md", "# experiment.toml"));
    let answers = printed(&lab, &block("README.md", "| jq"));
    assert_eq!(answers[0]["failure"]["signal"], 9, "{answers:#?}");
    assert!(answers[0]["failure"]["saved_step"].as_u64() > Some(0), "{answers:#?}");
    assert!(answers[1].as_f64().unwrap() >= 0.9, "{answers:#?}");
}

#[test]
#[ignore = "make test-system"]
fn a_checkpoint_loads_into_a_module_with_the_same_names() {
    let lab = tiny();
    write_experiment(&lab, &["training.max_steps = 230\ncheckpoint.every = 'never'"]);
    let run = lab.run(&["run", "experiment.toml", "--run-dir", "run"]).completed();
    let module = "from torch import nn
model = nn.ModuleDict({'layers': nn.ModuleList([nn.Linear(2, 3), nn.Linear(3, 2)])})";
    let load = block("docs/crashes.md", "load_file");
    lab.write("load.py", format!("{module}\n{load}print(model.layers[1].bias[0].item())"));
    let bias = printed(&lab, "cd run; python ../load.py")[0].as_f64().unwrap();
    assert_eq!(bias, run.weights()["layers.1.bias"].values()[0]);
}

#[test]
#[ignore = "make test-system"]
fn make_install_puts_it_in_the_home_folder() {
    let lab = Lab::new();
    let real_home = PathBuf::from(std::env::var_os("HOME").unwrap());
    let cache = std::env::var_os("XDG_CACHE_HOME").map_or(real_home.join(".cache"), Into::into);
    // `make` packs the binaries under test, since a build of its own would take minutes.
    let script = format!(
        "make() {{ command make --silent -C \"$CLONE\" \"$@\" >&2; }}
         PATH=~/.local/bin:$PATH
         {}
         command -v orchestrator",
        block("docs/install.md", "make install")
    );
    let mut shell = lab.shell(&script);
    shell.env("HOME", lab.path("home")).env("XDG_CACHE_HOME", cache).env_remove("PREFIX");
    shell.env_remove("MAKEFLAGS").env("CLONE", repository());
    let said = succeed(shell.env("BINARIES", binary().parent().unwrap()));
    assert!(said.contains(r#""status": "completed""#), "{said}");
    assert!(said.ends_with("/home/.local/bin/orchestrator\n"), "{said}");
}

#[test]
#[ignore = "make test-system"]
fn what_fine_tuning_installs_is_what_its_test_runs_with() {
    let (lab, script) = (Lab::new(), block("examples/fine-tuning/README.md", "pip install"));
    // With no index and a simulated apt, neither changes anything.
    let mut shell = lab.shell(&format!("sudo() {{ \"$@\" --simulate; }}\n{script}"));
    let said = succeed(shell.env("PIP_NO_INDEX", "1").env("LC_ALL", "C"));
    for words in ["already satisfied: torch==", "already satisfied: timm", "already the newest"] {
        assert!(said.contains(words), "{said}");
    }
}

/// They take minutes, so each script only reads its arguments.
#[test]
#[ignore = "make test-system"]
fn the_benchmarks_take_the_arguments_that_the_page_gives() {
    let lines = block("docs/performance.md", "make bench");
    let (make, scripts) = lines.split_once('\n').unwrap();
    assert!(dry_run(make).contains("benches/"));
    for line in scripts.lines() {
        let command = line.split('#').next().unwrap();
        let help = dry_run(&format!("PYTHONDONTWRITEBYTECODE=1 {command} --help"));
        for flag in line.split([' ', ',']).filter(|word| word.starts_with("--")) {
            assert!(help.contains(flag), "{flag} is not in:\n{help}");
        }
    }
}
