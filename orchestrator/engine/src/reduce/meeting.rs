//! Where the ranks find each other, for the backends that go over sockets.

use std::time::Duration;

use orchestrator_torch_ext::{Rendezvous, Store};

use crate::process::Worker;

/// Stalls are the supervisor's to notice, since only it can tell whom to blame.
const NEVER: Duration = Duration::from_secs(20 * 24 * 3600);

pub fn open_store(worker: &Worker) -> Result<Store, Box<dyn std::error::Error>> {
    let host = std::env::var("MASTER_ADDR")?;
    let listener = worker.listener.lock().ok().and_then(|mut listener| listener.take());
    Ok(Store::open(Rendezvous {
        host: &host,
        port: std::env::var("MASTER_PORT")?.parse()?,
        listener,
        prefix: &worker.assignment.rank.prefix,
        rank: worker.rank,
        world_size: worker.world_size,
        address: &worker.assignment.rank.address,
        timeout: NEVER,
    })?)
}
