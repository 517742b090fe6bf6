//! The commands, and what each needs in place before workers start.

use std::path::Path;
use std::sync::Arc;

use orchestrator_config::experiment::{Experiment, Refusal, Source};
use orchestrator_install::Host;
use orchestrator_protocol::message::Job;
use orchestrator_protocol::message::Readers;
use orchestrator_protocol::replay::Replayed;
use orchestrator_store::checkpoint::{Checkpoint, STATE_FILE};
use orchestrator_store::files::replace_file;
use orchestrator_store::json;
use orchestrator_store::result::Status;
use orchestrator_store::run_dir::RunDir;
use orchestrator_vocabulary::Invalid;

use super::attempts::supervise;
use super::choose::{Which, choose};
use super::context::Context;
use super::follow::follow;
use super::inbox::{Inbox, News};
use super::predict::{Prediction, predict};
use super::provenance::Recorder;
use super::replay::replay;
use super::session::{Session, Work, check_split};
use crate::claim::Claim;
use crate::cluster::{Follower, Head, JoinOptions, Layout, Rendezvous};
use crate::update::{Outcome, Update};

pub struct Supervisor<'a> {
    context: Context<'a>,
    /// With other nodes, it has one of these.
    head: Option<Head>,
    follower: Option<Follower>,
}

impl<'a> Supervisor<'a> {
    /// `watcher` hears all that a person would want to see.
    pub fn new(watcher: impl FnMut(Update) + 'a) -> Self {
        let (inbox, layout) = (Inbox::new(), Layout::default());
        let context =
            Context { inbox, watcher: Box::new(watcher), profile: false, layout, recorder: None };
        Self { context, head: None, follower: None }
    }

    /// Call the result with a signal's number to have the run save and stop. A second SIGINT stops
    /// it at once.
    pub fn signaller(&self) -> impl Fn(i32) + Send + use<> {
        self.context.inbox.signaller()
    }

    /// Has training trace a few steps.
    pub fn set_profile(&mut self, profile: bool) {
        self.context.profile = profile;
    }

    /// For an installation that is to use this one's watcher and signals.
    pub fn host(&mut self) -> &mut dyn Host {
        &mut self.context
    }

    /// Waits for the other nodes. [`leave`](Self::leave) must follow, whatever the outcome.
    pub fn join(&mut self, rendezvous: Rendezvous) -> Result<(), Box<Outcome>> {
        let Context { inbox, watcher, layout, .. } = &mut self.context;
        layout.clone_from(&rendezvous.layout);
        if layout.nodes == 1 {
            return Ok(());
        }
        let (sender, run) = (inbox.sender.clone(), rendezvous.run);
        let deliver = Arc::new(move |node, event| drop(sender.send(News::Node(node, event))));
        let options = JoinOptions::new(rendezvous, deliver, inbox.first_signal.clone());
        let joined = match layout.node {
            0 => Head::open(options, run)
                .and_then(|head| self.head.insert(head).gather_first(watcher)),
            _ => Follower::join(options, watcher).map(|follower| self.follower = Some(follower)),
        };
        joined.map_err(|error| Box::new(self.context.fail_with(error)))
    }

    /// Gives every node the outcome of node 0. The others return once that one's supervisor is
    /// dropped or its process ends, since a launcher kills all tasks when the first has failed.
    pub fn leave(&mut self, outcome: Outcome) -> Outcome {
        self.head.iter_mut().for_each(|head| head.finish(&outcome.result));
        match &self.follower {
            Some(follower) => follower.leave(outcome, &mut *self.context.watcher),
            None => outcome,
        }
    }

    /// Whether it is another node's part to print the result.
    pub fn is_follower(&self) -> bool {
        self.context.layout.node > 0
    }

    /// Whether `subject` is a run's folder, here or on node 0.
    pub fn is_run(&self, subject: &Path) -> bool {
        subject.is_dir() || (!subject.exists() && self.heads_experiment().is_some())
    }

    /// The experiment of the run in `folder`. A node that lacks the folder gets node 0's.
    pub fn open_run(&self, folder: &Path) -> Result<Source, Refusal> {
        let run_dir = RunDir::at(folder).map_err(Refusal::because)?;
        match self.heads_experiment() {
            Some(text) if !(run_dir.holds_run() && run_dir.experiment().exists()) => {
                Source::from_text(&run_dir.experiment(), text.to_owned())
            }
            _ => Self::source_of_run(folder),
        }
    }

    /// Trains in `run_dir`, or in a new folder under `runs/`. With `resume`, a run that the folder
    /// holds is continued.
    pub fn run(
        &mut self,
        source: &Source,
        run_dir: Option<&Path>,
        resume: bool,
    ) -> Result<Outcome, Refusal> {
        if let Some(follower) = &mut self.follower {
            return Ok(follow(&mut self.context, follower, source, run_dir));
        }
        let experiment = source.experiment()?;
        experiment.check_trainable().map_err(|invalid| source.explain(&invalid))?;
        let parent = Path::new("runs").join(&experiment.name);
        let claim = Claim::lock(self.host(), run_dir, &parent, &experiment, resume)?;
        let work = Work::Train { is_resumed: !claim.is_new, may_resume: resume };
        self.supervise_in(claim, source, experiment, work)
    }

    /// The experiment of the run in `folder`.
    pub fn source_of_run(folder: &Path) -> Result<Source, Refusal> {
        let run_dir = RunDir::at(folder).map_err(Refusal::because)?;
        match run_dir.holds_run() {
            true => Ok(run_dir.adopt(Source::open(&run_dir.experiment())?)),
            false if folder.join(STATE_FILE).exists() => Err(Refusal::new(format!(
                "{} is a checkpoint: name its run's folder, and pick it with --checkpoint",
                folder.display()
            ))),
            false if run_dir.holds_sweep() => Err(Refusal::new(format!(
                "{} is a sweep's folder; name one of its runs, which `orchestrator list` shows",
                folder.display()
            ))),
            false => Err(Refusal::new(match run_dir.runs_within().last() {
                Some(run) => format!(
                    "{} is no run's folder; name one within it, such as {}",
                    folder.display(),
                    run.path().display()
                ),
                None => format!("{} holds no run", folder.display()),
            })),
        }
    }

    /// Evaluates one split, in a folder of its own. `of_run` is the run whose checkpoints `which`
    /// means.
    pub fn evaluate(
        &mut self,
        source: &Source,
        of_run: Option<&Path>,
        split: &str,
        which: Option<Which>,
        run_dir: Option<&Path>,
    ) -> Result<Outcome, Refusal> {
        if let Some(follower) = &mut self.follower {
            return Ok(follow(&mut self.context, follower, source, run_dir));
        }
        let mut experiment = source.experiment()?;
        // What cut a quick run short must not cut short its score.
        if of_run.is_some() && !source.overrides("training.max_batches") {
            experiment.training.max_batches = None;
        }
        check_split(source, &experiment, split)?;
        let checkpoint = choose(self.host(), &mut experiment, of_run, which)?;
        if checkpoint.is_some() && source.overrides("model.weights") {
            let why = "a checkpoint's weights are used instead; give others with --checkpoint";
            return Err(source.explain(&Invalid::new("model.weights", why)));
        }
        let runs = Path::new("runs").join(&experiment.name);
        let parent = of_run.map_or(runs, |run| run.join("evaluations"));
        let claim = Claim::lock(self.host(), run_dir, &parent, &experiment, false)?;
        let (checkpoint, origin) =
            checkpoint.map(|it| (it.path, Box::new(it.manifest.origin))).unzip();
        let job = Job::Evaluate { split: split.to_owned(), checkpoint };
        self.supervise_in(claim, source, experiment, Work::Once { job, origin })
    }

    /// Takes no lock and writes nothing in the run's folder, so the run may still be training.
    pub fn predict(&mut self, source: &Source, request: &Prediction) -> Result<Outcome, Refusal> {
        match &mut self.follower {
            Some(follower) => Ok(follow(&mut self.context, follower, source, None)),
            None => predict(&mut self.context, self.head.as_mut(), source, request),
        }
    }

    /// Does a past step again. Like `predict`, it leaves the run alone. `adjust` may override keys.
    pub fn replay(
        &mut self,
        run: &Path,
        step: u64,
        adjust: impl FnOnce(Source) -> Result<Source, Refusal>,
    ) -> Result<(Outcome, Option<Replayed>), Refusal> {
        Self::source_of_run(run)?;
        replay(&mut self.context, &RunDir::at(run).map_err(Refusal::because)?, step, adjust)
    }

    /// The checkpoint that `predict` would use, unless `which` is a file of weights: that goes into
    /// the experiment.
    pub fn checkpoint(
        &mut self,
        experiment: &mut Experiment,
        run: &Path,
        which: Option<Which>,
    ) -> Result<Option<Checkpoint>, Refusal> {
        choose(self.host(), experiment, Some(run), which)
    }

    /// Loads everything and tries a few samples, leaving nothing behind.
    pub fn check(&mut self, source: &Source) -> Result<Outcome, Refusal> {
        self.check_reading(source, Readers::Current)
    }

    pub fn check_reading(&mut self, source: &Source, readers: Readers) -> Result<Outcome, Refusal> {
        if let Some(follower) = &mut self.follower {
            return Ok(follow(&mut self.context, follower, source, None));
        }
        let experiment = source.experiment()?;
        experiment.check_trainable().map_err(|invalid| source.explain(&invalid))?;
        let scratch = tempfile::tempdir().map_err(Refusal::because)?;
        let run_dir = RunDir::at(scratch.path()).map_err(Refusal::because)?;
        let work = Work::Once { job: Job::Check { readers }, origin: None };
        let session = Session { source, experiment, run_dir, lock: None, work };
        let mut outcome = supervise(&mut self.context, self.head.as_mut(), &session)?;
        outcome.result.run_dir = None;
        Ok(outcome)
    }

    fn heads_experiment(&self) -> Option<&str> {
        self.follower.as_ref()?.heads_experiment.as_deref()
    }

    fn supervise_in(
        &mut self,
        claim: Claim,
        source: &Source,
        experiment: Experiment,
        work: Work,
    ) -> Result<Outcome, Refusal> {
        self.context.recorder = Some(Recorder::begin(&claim, source, &experiment));
        let session =
            Session { source, experiment, run_dir: claim.run_dir, lock: Some(claim.lock), work };
        let outcome = supervise(&mut self.context, self.head.as_mut(), &session)
            .unwrap_or_else(Outcome::from);
        if let Some(recorder) = self.context.recorder.take() {
            recorder.finish(&mut self.context, &session.folder(), &outcome.result);
        }
        if outcome.result.status != Status::Invalid {
            let json = json::to_indented(&outcome.result).unwrap_or_default() + "\n";
            if let Err(error) = replace_file(&session.folder().result(), &json) {
                self.context.warn(format!("can't save the result: {error}"));
            }
        } else if claim.is_new {
            session.folder().remove_unused(&claim.existing);
        }
        Ok(outcome)
    }
}
