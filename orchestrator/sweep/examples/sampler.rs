//! The sampler alone, for `benches/sweeps.py`. Its argument is the contents of a `[sweep]` table.
//! It prints each trial's values as a line of JSON, and reads a line with the value to minimise.

use std::error::Error;
use std::{env, io};

use orchestrator_config::options::sweep::SweepOptions;
use orchestrator_config::section::Section;
use orchestrator_sweep::sampler::{History, suggest};
use orchestrator_sweep::{Point, Space};

fn main() -> Result<(), Box<dyn Error>> {
    let table = env::args().nth(1).ok_or("expected a [sweep] table")?.parse()?;
    let SweepOptions { search, space, .. } = SweepOptions::read(Section::new("sweep", table))?;
    let (space, mut answers) = (Space::new(&space), io::stdin().lines());
    let mut done: Vec<(f64, Point)> = Vec::new();
    for _ in 0..search.trials.ok_or("expected `trials`")? {
        let history =
            History { ranked: done.iter().map(|each| &each.1).collect(), unranked: Vec::new() };
        let point = suggest(search.sampler, &space, search.seed.unwrap_or(0), &history);
        println!("{}", serde_json::to_string(&space.params(&point))?);
        done.push((answers.next().ok_or("expected a value")??.trim().parse()?, point));
        done.sort_by(|a, b| a.0.total_cmp(&b.0));
    }
    Ok(())
}
