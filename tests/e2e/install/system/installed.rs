//! Both ways to install, each used from a home folder from which the checkout can't be seen.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use orchestrator_tests::{Finished, Lab, binary, block, repository};

use crate::install::{assert_holds, check, succeed};

/// With a space and a quote, which every file that holds the path must bear.
const PREFIX: &str = "ann's tools";
const COMMAND: &str = "ann's tools/bin/orchestrator";
const DIGITS: &str = "ann's tools/share/orchestrator/examples/digits/experiment.toml";

/// Runs `make` in a copy of what a clone has, and deletes the copy. It packs the binaries under
/// test, since a build of its own would take minutes.
fn make(lab: &Lab, arguments: &[&str]) {
    let list = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"];
    let names = succeed(lab.program("git").args(list).current_dir(repository()));
    for name in names.split('\0').filter(|name| repository().join(name).is_file()) {
        lab.write(&format!("clone/{name}"), fs::read(repository().join(name)).unwrap());
    }
    let binaries = format!("BINARIES={}", binary().parent().unwrap().display());
    succeed(lab.program("make").args(["-C", "clone", "setup", &binaries]).args(arguments));
    fs::remove_dir_all(lab.path("clone")).unwrap();
}

/// In a mount namespace in which the checkout is empty. Builds are kept for the next time.
fn away(lab: &Lab, folder: &str, program: impl AsRef<Path>) -> Command {
    let builds = Path::new(env!("CARGO_TARGET_TMPDIR")).join("scaffolds");
    [&builds, &lab.path("builds")].iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    let script = r#"mount --bind "$1" "$2" && mount -t tmpfs none "$3" && shift 3 && exec "$@""#;
    let mut command = lab.program("unshare");
    command.args(["--mount", "sh", "-c", script, "sh"]);
    command.args([&builds, &lab.path("builds"), repository(), program.as_ref()]);
    command.current_dir(lab.path(folder)).env("CARGO_TARGET_DIR", lab.path("builds"));
    // Optimising tch would take minutes.
    command.env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0").env("CUDA_VISIBLE_DEVICES", "");
    command
}

#[track_caller]
fn finish(command: &mut Command) -> Finished {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    let json = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{stderr}"));
    Finished { code: output.status.code().unwrap(), json, stderr }
}

#[test]
#[ignore = "make test-system"]
fn an_archive_fetches_libtorch_and_runs_digits_with_no_compiler() {
    let lab = Lab::new();
    make(&lab, &["dist", &format!("DIST={}", lab.path("dist").display())]);
    fs::create_dir(lab.path(PREFIX)).unwrap();
    symlink(PREFIX, lab.path(".local")).unwrap();
    let mut unpack = lab.shell(&block("docs/install.md", "tar -xf"));
    succeed(unpack.current_dir(lab.path("dist")).env("HOME", lab.path("")));
    assert!(lab.path(PREFIX).join("lib/orchestrator/liborchestrator_nccl.so").exists());

    // A PATH with these alone, and a Python whose own PyTorch is hidden.
    lab.write("bare/torch/__init__.py", "");
    let python = succeed(lab.program("python3").args(["-c", "import sys; print(sys.executable)"]));
    let script = lab.write("bare/python3", format!("#!/bin/sh\nexec '{}' \"$@\"\n", python.trim()));
    succeed(lab.program("chmod").arg("+x").arg(script));
    for name in ["sync", "ldd"] {
        let found = succeed(lab.program("sh").args(["-c", "command -v $0", name]));
        symlink(found.trim(), lab.path("bare").join(name)).unwrap();
    }
    let orchestrator = |arguments: &[&str]| {
        let mut command = away(&lab, "", "env");
        command.arg(format!("PATH={}", lab.path("bare").display())).arg(lab.path(COMMAND));
        command.env("XDG_CACHE_HOME", lab.path("cache")).env("PYTHONPATH", lab.path("bare"));
        finish(command.args(arguments))
    };
    let before = orchestrator(&["doctor"]).with_code(1);
    assert_holds(&check(&before, "libtorch")["fix"], "orchestrator setup");
    let first = orchestrator(&["run", DIGITS, "--processes", "2"]).completed();
    assert!(first.stderr.contains("fetching libtorch"), "{}", first.stderr);
    assert!(first.metric("test", "accuracy") >= 0.95, "{:#}", first.json);

    let after = orchestrator(&["doctor"]).completed();
    assert_holds(&check(&after, "compilers")["found"], "cargo is not installed");
    let cut = lab.path("cache/orchestrator/libtorch-2.15.0-cpu/lib/libc10.so");
    fs::File::options().write(true).open(cut).unwrap().set_len(100).unwrap();
    let damaged = orchestrator(&["doctor"]).with_code(1);
    assert_holds(&check(&damaged, "libraries")["fix"], "delete ");
}

#[test]
#[ignore = "make test-system"]
fn an_installed_clone_runs_digits_and_a_new_plugin_of_each_kind() {
    let lab = Lab::new();
    let prefix = format!("PREFIX={}", lab.path(PREFIX).display());
    make(&lab, &["install", &prefix]);
    let orchestrator = |words: &[&str]| finish(away(&lab, "", lab.path(COMMAND)).args(words));
    assert!(orchestrator(&["run", DIGITS]).completed().metric("test", "accuracy") >= 0.95);

    for kind in ["handler", "dataset", "optimizer", "model"] {
        let folder = format!("my plugins/my-{kind}");
        let new = orchestrator(&["new", kind, &folder]).completed();
        let experiment = new.json["experiment"].as_str().unwrap();
        // Before any run, so that `new` alone has made plain cargo work.
        let tested = succeed(away(&lab, &folder, "cargo").args(["test", "--release"]));
        assert!(tested.contains("1 passed; 0 failed"), "{tested}");
        succeed(away(&lab, &folder, "cargo").args(["fmt", "--check"]));
        let run = orchestrator(&["run", experiment, "--processes", "2"]).completed();
        assert!(run.metric("valid", "accuracy") >= 0.9, "{}", run.stderr);
        assert_eq!(run.json["stop_reason"] == "handler", kind == "handler", "{}", run.stderr);
        assert!(!run.stderr.contains("warning"), "{}", run.stderr);
        assert_eq!(run.stderr.matches("Compiling").count(), 1, "{}", run.stderr);
    }

    // As a colleague's clone has it: without the file that names this machine's paths.
    fs::remove_dir_all(lab.path("my plugins/my-model/.cargo")).unwrap();
    let (file, run) =
        ("my plugins/my-model/src/lib.rs", ["run", "my plugins/my-model/experiment.toml"]);
    let source = lab.read(file);
    lab.write(file, source.replace("\"head\"", "\"edited\""));
    let edited = orchestrator(&run).completed();
    assert!(edited.weights().contains_key("edited.weight"));
    assert_eq!(edited.stderr.matches("Compiling").count(), 1, "{}", edited.stderr);
    lab.write(file, source.replace(".relu()", ".rellu()"));
    let broken = orchestrator(&run).refused(&["doesn't build"]);
    for words in ["error[E0599]: no method named `rellu`", "--> src/lib.rs:"] {
        assert!(broken.stderr.contains(words), "{}", broken.stderr);
    }

    let first_plugin = block("docs/install.md", "orchestrator new");
    let script = format!("PATH=$0:$PATH\n{first_plugin}");
    let said =
        succeed(away(&lab, "", "sh").args(["-ec", &script]).arg(lab.path(PREFIX).join("bin")));
    assert!(said.contains(r#""stop_reason": "epochs""#), "{said}");

    let examples = lab.path(PREFIX).join("share/orchestrator/examples");
    succeed(lab.program("cp").arg("-r").arg(examples.join("custom-schedule")).arg("copied"));
    orchestrator(&["check", "copied/experiment.toml"]).completed();

    lab.write(&format!("{PREFIX}/bin/another"), "");
    make(&lab, &["install", "uninstall", &prefix]);
    let left = succeed(lab.program("find").args([PREFIX, "-not", "-type", "d"]));
    assert_eq!(PathBuf::from(left.trim()), Path::new(PREFIX).join("bin/another"));
}

#[test]
#[ignore = "make test-system"]
fn two_projects_with_the_same_names_never_get_each_others_build() {
    let lab = Lab::new();
    let package = |name: &str| format!("[package]\nname = '{name}'\nedition = '2024'\n");
    let library = "[lib]\ncrate-type = ['cdylib']\n[workspace]\n";
    let function = |name: &str| format!("#[unsafe(no_mangle)] pub fn {name}() {{}}\n");
    for project in ["first", "second"] {
        let write = |name: &str, text: String| lab.write(&format!("{project}/{name}"), text);
        write("alone/Cargo.toml", package("alone") + library);
        write("alone/src/lib.rs", function(&format!("alone_of_{project}")));
        write("net/Cargo.toml", package("net") + library + "[dependencies]\npart.path = 'part'");
        write("net/src/lib.rs", "pub use part::*;".into());
        write("net/part/Cargo.toml", package("part"));
        write("net/part/src/lib.rs", function(&format!("net_of_{project}")));
    }
    for name in ["alone", "net"] {
        for project in ["first", "second", "first"] {
            let model = format!("--set=model={{ plugin = '{project}/{name}' }}");
            let mut check =
                lab.command(&["check", &Lab::example("digits/experiment.toml"), &model]);
            finish(check.env("CARGO_TARGET_DIR", lab.path("builds"))).refused(&["not a plugin"]);
            let built = format!("builds/release/lib{name}.so");
            let symbols = succeed(lab.program("nm").args(["-D", &built]));
            assert!(symbols.contains(&format!("{name}_of_{project}")), "{name} of {project}");
        }
    }
}
