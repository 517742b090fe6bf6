//! Describes its process in `witness-RANK.json`, in the run's folder.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::{env, fs};

use orchestrator_plugin::prelude::*;
use serde_json::json;

use crate::allocator::ALLOCATIONS;

const ENVIRONMENT: [&str; 7] = [
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "GROUP_RANK",
    "MASTER_ADDR",
    "MASTER_PORT",
];

pub struct Witness;

impl Handler for Witness {
    type Parameters = NoParameters;

    fn new(_: NoParameters, setup: &mut Setup) -> Result<Self> {
        let report = json!({
            "environment": BTreeMap::from(ENVIRONMENT.map(|name| (name, env::var(name).ok()))),
            "pid": std::process::id(),
            "world_size": setup.world_size(),
            "seed": setup.seed(),
            "total_steps": setup.total_steps(),
            "alpha": setup.variable::<f64>("alpha")?,
            "nested": setup.variable::<BTreeMap<String, Vec<String>>>("nested")?,
            "listening": listening()?,
            "mapped": fs::read_to_string("/proc/self/maps")?,
            "allocations": ALLOCATIONS.load(Ordering::Relaxed),
        });
        let path = setup.run_dir().join(format!("witness-{}.json", setup.rank()));
        fs::write(path, report.to_string())?;
        tracing::info!("written by rank {}", setup.rank());
        Ok(Self)
    }

    fn on_event(&mut self, _: &mut Event) -> Result<()> {
        Ok(())
    }
}

/// The addresses of this process's listening TCP sockets, in the kernel's hexadecimal.
fn listening() -> Result<Vec<String>> {
    let files = fs::read_dir("/proc/self/fd")?.flatten();
    let own: Vec<_> = files.filter_map(|file| fs::read_link(file.path()).ok()).collect();
    let table = |name| fs::read_to_string(format!("/proc/self/net/{name}")).unwrap_or_default();
    let address = |line: &str| {
        let columns: Vec<_> = line.split_whitespace().collect();
        let is_own = own.contains(&format!("socket:[{}]", columns[9]).into());
        (is_own && columns[3] == "0A").then(|| columns[1].to_owned())
    };
    Ok((table("tcp") + &table("tcp6")).lines().filter_map(address).collect())
}
