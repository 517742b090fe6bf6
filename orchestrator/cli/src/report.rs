//! `orchestrator report`

use std::fs;
use std::io;
use std::path::PathBuf;

use orchestrator_config::experiment::Refusal;
use orchestrator_store::files::{naming, replace_file};
use orchestrator_store::result::{RunResult, SCHEMA, Status};
use serde::Serialize;

use crate::{Answer, console};

#[derive(clap::Args)]
pub struct Arguments {
    /// Run folders, a folder with runs in it, or one sweep's
    #[arg(required = true, value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// Where the page goes [default: report.html in the first folder]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Serialize)]
struct Written {
    schema: u32,
    status: Status,
    report: PathBuf,
}

pub fn execute(Arguments { folders, output }: &Arguments, quiet: bool) -> Answer {
    let write = || {
        let page = orchestrator_report::page(folders, |note| console::say_unless(quiet, &note))?;
        let path =
            std::path::absolute(output.clone().unwrap_or_else(|| folders[0].join("report.html")))?;
        // So that a slip of the hand can't replace data or a run's own files.
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        if extension != "html" && extension != "htm" {
            return Err(naming(&path)(io::Error::other("the name of a report must end in .html")));
        }
        path.parent().map(fs::create_dir_all).transpose().map_err(naming(&path))?;
        replace_file(&path, &page).map(|()| path)
    };
    match write().map_err(Refusal::because) {
        Ok(report) => {
            console::say_unless(quiet, &format!("wrote {}", report.display()));
            Answer::new(&Written { schema: SCHEMA, status: Status::Completed, report }, 0)
        }
        Err(refusal) => {
            console::refuse(&refusal);
            RunResult::invalid(refusal.kind, &refusal.message).into()
        }
    }
}
