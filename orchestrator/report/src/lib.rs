//! One HTML page for runs or a sweep. It needs no network, and reads folders that are still being
//! written. All text goes through maud, which escapes it.

mod chart;
mod curves;
mod run;
mod scale;
mod series;
mod views;

use std::io;
use std::path::PathBuf;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use orchestrator_store::run_dir::RunDir;
use run::Run;

/// Whatever found its way into the page, it can fetch nothing.
const POLICY: &str =
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

/// A folder that is no run's or sweep's stands for those within it. `note` hears of what is left out.
pub fn page(folders: &[PathBuf], note: impl Fn(String)) -> io::Result<String> {
    let mut found = Vec::new();
    for folder in folders {
        let given = RunDir::at(folder)?;
        let mut within = given.runs_within();
        if within.len() > 1 && within.iter().any(|each| !each.holds_sweep()) {
            for sweep in within.extract_if(.., |each| each.holds_sweep()) {
                note(format!(
                    "{} is left out: a sweep is reported by itself",
                    sweep.path().display()
                ));
            }
        }
        if within.is_empty() {
            within.push(given);
        }
        found.extend(within.iter().map(|each| each.path().to_owned()));
    }
    page_of(&found)
}

fn page_of(folders: &[PathBuf]) -> io::Result<String> {
    if let [folder] = folders
        && let Some(sweep) = views::sweep::read(folder)
    {
        return Ok(document(
            &format!("Sweep {}", run::folder_name(folder)),
            views::sweep::show(folder, &sweep),
        ));
    }
    let runs = folders.iter().map(|folder| Run::read(folder)).collect::<io::Result<Vec<_>>>()?;
    Ok(match runs.as_slice() {
        [run] => document(&run.title, views::single::show(run)),
        _ => document(&format!("{} runs", runs.len()), views::several::show(&runs)),
    })
}

fn document(title: &str, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { (title) }
                (body)
                script { (PreEscaped(include_str!("sort.js"))) }
            }
        }
    };
    page.into_string()
}
