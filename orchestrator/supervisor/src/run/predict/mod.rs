//! `predict`: workers leave every sample's row in a scratch folder, and the rows are then streamed
//! into the output, which appears whole or not at all.

mod csv;
mod jsonl;
mod probabilities;
mod safetensors;
mod table;

use std::cell::{Cell, RefCell};
use std::fs::{self, File};
use std::io;
use std::path::{self, Path, PathBuf};

use orchestrator_config::experiment::{Experiment, Refusal, Source};
use orchestrator_config::options::parts::{SplitSource, hard_example_files};
use orchestrator_install::Host;
use orchestrator_protocol::message::Job;
use orchestrator_store::checkpoint::Origin;
use orchestrator_store::files::naming;
use orchestrator_store::result::Status;
use orchestrator_store::rows::{Block, RowLog};
use orchestrator_store::run_dir::RunDir;
use orchestrator_vocabulary::media::MEDIA_FILE;
use orchestrator_vocabulary::{Failure, FailureKind};
use probabilities::Probabilities;
use table::Table;

use super::attempts::supervise;
use super::choose::{Which, choose};
use super::context::Context;
use super::digests;
use super::model_file::ModelFile;
use super::session::{Session, Work, check_split};
use crate::cluster::Head;
use crate::failure;
use crate::update::Outcome;

type Writer = fn(&Table, &File) -> io::Result<()>;

/// What to predict, with which weights, and where to.
pub struct Prediction<'a> {
    pub run: &'a Path,
    pub split: &'a str,
    pub checkpoint: Option<Which>,
    pub output: &'a Path,
    pub probabilities: bool,
}

impl Prediction<'_> {
    /// The file that a prediction would load a first-party model from. It gives that one's warnings
    /// about changed code too, for the commands that start no worker.
    pub fn model_file(
        host: &mut dyn Host,
        source: &Source,
        experiment: &Experiment,
        origin: Option<&Origin>,
    ) -> Option<PathBuf> {
        let file = ModelFile::find(source, experiment, |text| host.warn(text));
        let now = digests::of_plugins(experiment, file.as_ref().map(|file| file.digest));
        let now = now.unwrap_or_default();
        let changed = origin.into_iter().flat_map(|origin| origin.changed_code(&now));
        for key in changed.filter(|key| ["model", "data.train"].contains(&key.as_str())) {
            let subject = digests::subject(experiment, key);
            host.warn(format!("{subject} has changed since the checkpoint was saved"));
        }
        file.map(|file| file.path()).or(experiment.model_file())
    }
}

pub fn predict(
    context: &mut Context,
    head: Option<&mut Head>,
    source: &Source,
    request: &Prediction,
) -> Result<Outcome, Refusal> {
    let Prediction { run, split, output, .. } = *request;
    let write = writer_for(output)?;
    let mut experiment = source.experiment()?;
    check_split(source, &experiment, split)?;
    let lists = hard_example_files(&experiment.handlers);
    experiment.handlers.clear();
    experiment.metrics.clear();
    experiment.training.max_batches = None;
    let checkpoint = choose(context, &mut experiment, Some(run), request.checkpoint.clone())?;
    let checkpoint = checkpoint.map(|each| (each.path, Box::new(each.manifest.origin)));
    let (checkpoint, origin) = checkpoint.unzip();
    if let Some(origin) = origin.as_ref().filter(|_| request.probabilities) {
        Probabilities::check(&experiment, &origin.data)?;
    }

    let output = resolved(output).map_err(Refusal::because)?;
    if is_needed(&output, &experiment, run, &lists, checkpoint.as_deref()) {
        let shown = output.display();
        return Err(Refusal::new(format!("--output {shown} is a file that the run needs")));
    }
    let scratch = scratch_beside(&output).map_err(Refusal::because)?;
    let rows = scratch.path().join("rows");
    let job = Job::Predict { split: split.to_owned(), checkpoint, rows: rows.clone() };
    let run_dir = RunDir::at(scratch.path()).map_err(Refusal::because)?;
    let work = Work::Once { job, origin };
    let session = Session { source, experiment, run_dir, lock: None, work };
    let mut outcome = supervise(context, head, &session)?;
    (outcome.result.run_dir, outcome.result.objective) = (path::absolute(run).ok(), None);

    let Some(plan) = outcome.plan.as_mut().filter(|_| outcome.result.status == Status::Completed)
    else {
        return Ok(outcome);
    };
    // Rows that can't be read fail the command below.
    let first_block = || RowLog::open(&rows).ok()?.blocks().ok()?.flatten().find(has_samples);
    let probabilities = request.probabilities.then(first_block).flatten();
    let probabilities = probabilities
        .map(|block| Probabilities::new(&session.experiment, &plan.run_context.data, &block))
        .transpose()?;
    let signal = Cell::new(None);
    let inbox = RefCell::new(&mut context.inbox);
    let is_interrupted = || {
        signal.set(inbox.borrow_mut().take_signal());
        signal.get().is_some()
    };
    let mut save = || {
        let (log, draft) = (RowLog::open(&rows)?, scratch.path().join("output"));
        let file = File::create(&draft)?;
        let classes = &plan.run_context.data.classes;
        let table = Table::survey(&log, classes, probabilities.as_ref(), &is_interrupted)?;
        write(&table, &file)?;
        // Bad samples may have been left out.
        plan.splits.insert(split.to_owned(), table.samples as u64);
        file.sync_data()?;
        fs::rename(&draft, &output)
    };
    if let Err(error) = save() {
        let message = format!("can't write {}", naming(&output)(error));
        (outcome.result.status, outcome.result.failure) = match signal.get() {
            Some(signal) => (Status::Interrupted, Some(failure::interrupt(signal))),
            None => {
                context.warn(message.clone());
                (Status::Failed, Some(Failure::new(FailureKind::Error, message)))
            }
        };
    }
    Ok(outcome)
}

fn has_samples(block: &Block) -> bool {
    !block.ids.is_empty()
}

fn writer_for(output: &Path) -> Result<Writer, Refusal> {
    let refuse = |why: &str| Err(Refusal::new(format!("--output {} {why}", output.display())));
    match output.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        _ if output.exists() && !output.is_file() => refuse("is there, and is not a file"),
        Some("jsonl") => Ok(jsonl::write),
        Some("csv") => Ok(csv::write),
        Some("safetensors") => Ok(safetensors::write),
        _ => refuse("must end in .jsonl, .csv or .safetensors"),
    }
}

/// Without links, as far as the path exists.
fn resolved(path: &Path) -> io::Result<PathBuf> {
    let path = path::absolute(path)?;
    let real = |known: &Path| {
        let mut real = known.canonicalize().ok()?;
        real.extend(path.strip_prefix(known).ok()?);
        Some(real)
    };
    Ok(path.ancestors().find_map(real).unwrap_or_else(|| path.clone()))
}

fn is_needed(
    output: &Path,
    experiment: &Experiment,
    run: &Path,
    lists: &[String],
    checkpoint: Option<&Path>,
) -> bool {
    let own = ["metrics.jsonl", MEDIA_FILE, "checkpoints"];
    let mut needed = Vec::from(own.map(|own| run.join(own)));
    needed.extend(lists.iter().map(|list| run.join(list)));
    needed.extend(checkpoint.map(Path::to_owned));
    needed.extend(experiment.model.weights.iter().map(|weights| weights.path.clone()));
    for split in experiment.data.values() {
        let files: Vec<PathBuf> = match split {
            SplitSource::Files(options) => options.files().collect(),
            SplitSource::Plugin { plugin, .. } => {
                let paths = ["path", "labels"].map(|key| plugin.parameters.get(key)?.as_str());
                paths.into_iter().flatten().map(Into::into).collect()
            }
            SplitSource::ShareOfPlugin(_) => continue,
        };
        // In a folder of parts, only one that is there: predictions may well go beside images.
        needed.extend(
            files.into_iter().filter(|path| path.is_file() || output.is_file() && is_part(output)),
        );
    }
    needed.iter().any(|path| resolved(path).is_ok_and(|path| output.starts_with(path)))
}

fn is_part(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"part"))
}

/// There the output can be renamed into place, and the rows fill no memory, as they might in /tmp.
fn scratch_beside(output: &Path) -> io::Result<tempfile::TempDir> {
    let folder = output.parent().unwrap_or(output);
    fs::create_dir_all(folder)
        .and_then(|()| tempfile::Builder::new().prefix(".predict-").tempdir_in(folder))
        .map_err(naming(folder))
}
