//! What cargo must be told to build a plugin crate on this machine.

use std::env;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use tempfile::NamedTempFile;
use toml::{Table, Value};

use crate::home::{SETUP_SCRIPT, digest, path_in};
use crate::installation::Installation;
use crate::libtorch;

/// No such registry exists. A manifest that names it holds no path of this machine, and no package
/// of crates.io can take the API's place.
const REGISTRY: &str = "orchestrator";
const FIRST_LINE: &str =
    "# Written by the orchestrator for this machine, whenever it builds this crate.";

/// Makes plain cargo commands work in a crate that takes the API from the orchestrator's
/// registry. Gives `false` for any other, and where the configuration is the user's own.
pub fn configure_crate(installation: &Installation, folder: &Path) -> io::Result<bool> {
    let Some((root, _)) = api_dependencies(folder) else { return Ok(false) };
    let (text, path) = (cargo_config(installation, folder)?, root.join(".cargo/config.toml"));
    match fs::read_to_string(&path) {
        Ok(old) if old == text => Ok(true),
        Ok(old) if !old.starts_with(FIRST_LINE) => Ok(false),
        _ => {
            fs::create_dir_all(root.join(".cargo"))?;
            // A sweep's trials may all be here at once.
            let mut beside = tempfile::Builder::new();
            beside.permissions(fs::Permissions::from_mode(0o666));
            let mut beside = beside.tempfile_in(root.join(".cargo"))?;
            beside.write_all(text.as_bytes())?;
            Ok(beside.persist(path).map(|_| true)?)
        }
    }
}

/// The command that builds the crate in `folder`, and a file that must outlive it.
pub fn cargo_build(
    installation: &Installation,
    folder: &Path,
) -> io::Result<(Command, NamedTempFile)> {
    let folder = &folder.canonicalize()?;
    let mut config = tempfile::Builder::new().suffix(".toml").tempfile()?;
    if !configure_crate(installation, folder).unwrap_or(false) {
        config.write_all(cargo_config(installation, folder)?.as_bytes())?;
    }
    // So that a backtrace has the author's lines, without the cost of having them for tch.
    if let Some(name) = manifest(folder).get("package").and_then(|package| package.get("name")) {
        writeln!(config, "[profile.release.package.{name}]\ndebug = 'line-tables-only'")?;
    }
    // Shared by all plugin crates, so that tch is compiled once.
    let target =
        path_in("CARGO_TARGET_DIR").unwrap_or(installation.home.cache.join("plugin-target"));
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    command.args(["rustc", "--release", "--lib", "--message-format=json-render-diagnostics"]);
    command.arg("--config").arg(config.path()).arg("--target-dir").arg(&target);

    // Cargo knows a workspace's crates by their relative paths, and would take one project's
    // build for that of another with the same names. A wrapper's path tells the members apart,
    // and a flag the library itself, whose file has no hash in its name.
    let (name, variable) = (digest(folder), "RUSTC_WORKSPACE_WRAPPER");
    let wrapper = target.join("wrappers").join(&name);
    fs::create_dir_all(&wrapper)?;
    let _ = symlink("/usr/bin/env", wrapper.join("env"));
    if env::var_os(variable).is_none() && wrapper.join("env").exists() {
        command.env(variable, wrapper.join("env"));
    }
    command.arg("--").arg(format!("-Cmetadata={name}")).current_dir(folder);
    Ok((command, config))
}

/// Replaces torch-sys's build script, which would compile the C++ again for every profile.
fn cargo_config(installation: &Installation, folder: &Path) -> io::Result<String> {
    let quoted = |start: &str, path: &Path| Value::from(format!("{start}{}", path.display()));
    let lib = installation.libtorch.path.join("lib");
    let searched = [Some(lib.clone()), installation.tch_folder()];
    let searched = Value::from(Vec::from_iter(
        searched.iter().flatten().map(|folder| quoted("native=", folder)),
    ));
    let (rpath, lib) = (quoted("-Clink-arg=-rpath=", &lib), quoted("", &lib));
    let triple = format!("{}-unknown-linux-gnu", env::consts::ARCH);
    let mut text = format!(
        r#"{FIRST_LINE}
[target.{triple}]
rustflags = ["-Clink-arg=-Xlinker", {rpath}]

[target.{triple}.tch]
rustc-link-search = {searched}
rustc-link-lib = ["static=tch", "torch_cpu", "c10", "stdc++"]
libtorch_lib = {lib}
"#
    );
    let Some((_, wanted)) = api_dependencies(folder) else { return Ok(text) };
    let sources = installation.home.sources().map_err(io::Error::other)?;
    text += &format!(
        r#"
# A registry with no packages, and the installed API in their place.
[registries.{REGISTRY}]
index = "file:///{REGISTRY}"

[source]
{REGISTRY} = {{ registry = "file:///{REGISTRY}", replace-with = "{REGISTRY}-empty" }}
{REGISTRY}-empty = {{ directory = {} }}

[patch.{REGISTRY}]
"#,
        quoted("", &sources.join(SETUP_SCRIPT))
    );
    for each in libtorch::entries(&sources.join("plugin-api")) {
        let manifest = manifest(&each);
        let name = manifest.get("package").and_then(|package| package.get("name")?.as_str());
        if let Some(name) = name.filter(|name| wanted.iter().any(|wanted| wanted == name)) {
            text += &format!("{name} = {{ path = {} }}\n", quoted("", &each));
        }
    }
    Ok(text)
}

/// Cargo will say what is wrong with one that can't be read.
fn manifest(folder: &Path) -> Table {
    let text = fs::read_to_string(folder.join("Cargo.toml"));
    text.ok().and_then(|text| text.parse().ok()).unwrap_or_default()
}

/// The packages that a crate, or its workspace, takes from [`REGISTRY`], and which folder says so.
fn api_dependencies(folder: &Path) -> Option<(&Path, Vec<String>)> {
    folder.ancestors().find_map(|folder| {
        let manifest = manifest(folder);
        let shared = manifest.get("workspace").and_then(|workspace| workspace.get("dependencies"));
        let tables = [manifest.get("dependencies"), manifest.get("dev-dependencies"), shared];
        let all = tables.into_iter().flatten().filter_map(Value::as_table).flatten();
        let ours =
            all.filter(|(_, how)| how.get("registry").and_then(Value::as_str) == Some(REGISTRY));
        let names =
            ours.map(|(name, how)| how.get("package").and_then(Value::as_str).unwrap_or(name));
        Some((folder, Vec::from_iter(names.map(Into::into)))).filter(|(_, names)| !names.is_empty())
    })
}
