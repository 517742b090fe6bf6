//! What people type.

use std::path::PathBuf;

use clap::{Parser, Subcommand};
use orchestrator_supervisor::Which;

use crate::overrides::{Overrides, which};

/// Runs deep-learning experiments on several processes, and loses no work to a crash.
///
/// Every command but `completions` prints one JSON object on standard output; text for people goes
/// to standard error.
#[derive(Parser)]
#[command(name = "orchestrator", version)]
pub struct Line {
    #[command(subcommand)]
    pub command: Command,
    /// Say nothing but warnings and errors
    #[arg(long, short, global = true)]
    pub quiet: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Train, validate and test
    Run {
        experiment: PathBuf,
        /// Where the run's files go [default: a new folder under runs/]
        #[arg(long, value_name = "DIR")]
        run_dir: Option<PathBuf>,
        /// Continue the run in --run-dir, or start one if there is none
        #[arg(long, requires = "run_dir")]
        resume: bool,
        /// Do two batches of every phase
        #[arg(long)]
        quick: bool,
        /// Trace a few steps, and show the costliest operations
        #[arg(long)]
        profile: bool,
        #[command(flatten)]
        overrides: Overrides,
        #[command(flatten)]
        cluster: crate::cluster::Arguments,
    },
    /// Continue a run from its newest sound checkpoint
    Resume {
        run_dir: PathBuf,
        #[command(flatten)]
        overrides: Overrides,
        #[command(flatten)]
        cluster: crate::cluster::Arguments,
    },
    /// Score one split, without training
    Evaluate {
        #[arg(value_name = "RUN_DIR|EXPERIMENT")]
        subject: PathBuf,
        #[arg(long, default_value = "test")]
        split: String,
        /// Which weights [default: those that the run is tested with]
        #[arg(long, value_name = "best|last|PATH", value_parser = which)]
        checkpoint: Option<Which>,
        /// Where this evaluation's files go [default: a new folder under evaluations/ in the
        /// run's]
        #[arg(long, value_name = "DIR")]
        run_dir: Option<PathBuf>,
        #[command(flatten)]
        overrides: Overrides,
        #[command(flatten)]
        cluster: crate::cluster::Arguments,
    },
    /// Write one row a sample, in data order
    Predict(crate::predict::Arguments),
    /// Do a past step again, and show its samples' losses and its gradients' norms
    Replay(crate::replay::Arguments),
    /// Write a run's model to a folder that works without orchestrator
    Export(crate::export::Arguments),
    /// Show the runs in a folder, best first
    List(crate::list::Arguments),
    /// Show how runs differ in their settings and metrics
    Compare(crate::compare::Arguments),
    /// Search for the best hyperparameters
    Sweep(crate::sweep::Arguments),
    /// Write one HTML page for runs or a sweep
    Report(crate::report::Arguments),
    /// Print a JSON Schema, for editors and scripts
    Schema(crate::schema::Arguments),
    /// Validate the file, its plugins and its data, and print the plan
    Check {
        experiment: PathBuf,
        #[command(flatten)]
        overrides: Overrides,
        #[command(flatten)]
        cluster: crate::cluster::Arguments,
    },
    /// Write a plugin crate or a Python file, with an experiment that runs
    New(crate::new::Arguments),
    /// Find or fetch libtorch now, and not on first use
    Setup(crate::setup::Arguments),
    /// Say what was found, what is missing, and how to mend it
    Doctor,
    /// For `orchestrator.load`
    #[command(hide = true)]
    Locate(crate::locate::Arguments),
    /// Print a script that completes commands and flags
    Completions { shell: clap_complete::Shell },
}
