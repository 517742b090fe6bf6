//! How to read the variables of a step that `srun` started.

use std::iter;

use super::variables::Variables;
use crate::cluster::endpoint::Endpoint;

/// Slurm numbers its own steps, the batch script and `salloc`'s shell among them, from here up.
const FIRST_SPECIAL_STEP: u32 = 0xFFFF_FFF0;
/// Below the ports that Linux hands out to connections.
const PORTS: std::ops::Range<u64> = 20_000..30_000;

/// A batch script has `SLURM_PROCID` and `SLURM_NTASKS` too, though it runs once. Of the tasks of
/// `srun --pty`, a person types in one only.
pub fn is_task(variables: &Variables) -> bool {
    variables.number::<u32>("SLURM_STEP_ID").is_ok_and(|step| step < FIRST_SPECIAL_STEP)
        && variables.number::<u32>("SLURM_STEP_NUM_TASKS").is_ok_and(|tasks| tasks > 1)
        && variables.text("SLURM_PTY_PORT").is_err()
}

pub fn master(
    variables: &Variables,
    given: Option<Endpoint>,
    job: u64,
    step: u64,
) -> Result<Endpoint, String> {
    let port = match variables.text("MASTER_PORT") {
        Ok(_) => variables.number("MASTER_PORT")?,
        Err(_) => (PORTS.start + (job * 31 + step) % (PORTS.end - PORTS.start)) as u16,
    };
    Ok(match (given, variables.text("MASTER_ADDR")) {
        (Some(given), _) => given,
        _ if variables.number("SLURM_STEP_NUM_NODES") == Ok(1) => Endpoint::loopback(port),
        (None, Ok(host)) => Endpoint { host, port },
        _ => Endpoint { host: first_host(&variables.text("SLURM_STEP_NODELIST")?), port },
    })
}

/// `2(x3),1` is three machines with two tasks, and one with one.
pub fn tasks_on(machine: u32, counts: &str) -> Option<u32> {
    let expand = |group: &str| {
        let (count, times) = group.trim_end_matches(')').split_once("(x").unwrap_or((group, "1"));
        Some(iter::repeat_n(count.parse().ok()?, times.parse().ok()?))
    };
    let mut each = counts.split(',').map_while(expand).flatten();
    each.nth(machine as usize).filter(|tasks| *tasks > 0)
}

/// Of a list such as `rack[1-2]-gpu[07,09-12],login`.
fn first_host(list: &str) -> String {
    let (mut host, mut rest) = (String::new(), list);
    while let Some((plain, more)) = rest.split_once('[').filter(|(plain, _)| !plain.contains(',')) {
        let (ranges, after) = more.split_once(']').unwrap_or((more, ""));
        host.extend([plain, ranges.split([',', '-']).next().unwrap_or_default()]);
        rest = after;
    }
    host + rest.split(',').next().unwrap_or_default()
}
