//! `orchestrator new`

mod files;

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};

use orchestrator_config::experiment::Refusal;
use orchestrator_install::{self as install, Installation, Needs, Preference};
use orchestrator_store::files::naming;
use orchestrator_store::result::{SCHEMA, Status};
use serde_json::json;

use crate::Answer;
use crate::console::say_unless;
use crate::setup::with_console;

/// Rust's own, and those of the crate's dependencies.
const TAKEN: &str = "alloc core crate proc_macro self std super test serde orchestrator_plugin";

#[derive(clap::Args)]
pub struct Arguments {
    kind: Kind,
    /// The folder to make, whose last part names the crate and the plugin
    #[arg(value_name = "NAME")]
    folder: PathBuf,
    /// Write a Python file, and no crate
    #[arg(long)]
    python: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Kind {
    Model,
    Handler,
    Dataset,
    Optimizer,
}

pub fn execute(Arguments { kind, folder: given, python }: &Arguments, quiet: bool) -> Answer {
    with_console(quiet, |host| {
        let name = name_of(given)?;
        let folder = path::absolute(given).map_err(Refusal::because)?;
        let is_empty = fs::read_dir(&folder).is_ok_and(|mut entries| entries.next().is_none());
        if folder.symlink_metadata().is_ok() && !is_empty {
            return Err(Refusal::new(format!("{} already exists", folder.display())).into());
        }
        let files =
            if *python { files::in_python(*kind, name) } else { files::in_rust(*kind, name) };
        let written = if *python {
            write(&folder, &files, |_| Ok(()))
        } else {
            // The libtorch that its first run will use, so that only one is fetched.
            let needs = Needs { cuda: install::gpus::any_visible(), nccl: false };
            let installation = install::set_up(host, needs, &Preference::Any)?;
            let lock = installation.source_file("Cargo.lock")?;
            write(&folder, &files, |draft| configure(draft, &lock, &installation))
        };
        written.map_err(naming(&folder)).map_err(Refusal::because)?;
        let (source, file) = (given.join(files[0].0), "experiment.toml");
        let (source, experiment) = (source.display(), given.join(file));
        say_unless(
            quiet,
            &format!("wrote {source}; try `orchestrator run {}`", experiment.display()),
        );
        let answer = json!({
            "schema": SCHEMA,
            "status": Status::Completed,
            "crate": (!python).then(|| folder.to_string_lossy()),
            "experiment": folder.join(file).to_string_lossy(),
        });
        Ok(Answer::new(&answer, 0))
    })
}

/// It is written into Rust and TOML as it is, so only plain names pass.
fn name_of(folder: &Path) -> Result<&str, Refusal> {
    let name = folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let is_plain = |c: char| matches!(c, 'a'..='z' | '0'..='9' | '-' | '_');
    let starts_well = name.starts_with(|c: char| c.is_ascii_lowercase());
    if !starts_well || !name.chars().all(is_plain) || name.len() > 64 {
        return Err(Refusal::new(format!(
            "{folder:?} can't name a crate: use up to 64 small letters, digits, `-` and `_`, \
             starting with a letter"
        )));
    }
    match TAKEN.split(' ').any(|taken| taken == name.replace('-', "_")) {
        true => Err(Refusal::new(format!("`{name}` can't name a crate: the name is taken"))),
        false => Ok(name),
    }
}

/// The whole folder appears at once, or nothing does.
fn write(
    folder: &Path,
    files: &files::Files,
    finish: impl FnOnce(&Path) -> io::Result<()>,
) -> io::Result<()> {
    let parent = folder.parent().unwrap_or(folder);
    fs::create_dir_all(parent)?;
    let mut beside = tempfile::Builder::new();
    let beside = beside.permissions(fs::Permissions::from_mode(0o777)).tempdir_in(parent)?;
    for (file, text) in files {
        let file = beside.path().join(file);
        file.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(file, text)?;
    }
    finish(beside.path())?;
    fs::rename(beside.path(), folder)
}

fn configure(folder: &Path, lock: &Path, installation: &Installation) -> io::Result<()> {
    // The versions that the API was tested with. Cargo drops those that the crate doesn't use.
    fs::write(folder.join("Cargo.lock"), fs::read(lock).map_err(naming(lock))?)?;
    install::configure_crate(installation, folder).map(drop)
}
