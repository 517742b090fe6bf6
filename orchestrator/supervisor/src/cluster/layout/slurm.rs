//! The layout of a step that `srun` started.

use std::iter;

use super::{Endpoint, Launcher, Layout, Variables};

/// Slurm numbers its own steps, the batch script and `salloc`'s shell among them, from here up.
const FIRST_SPECIAL_STEP: u32 = 0xFFFF_FFF0;
/// Below the ports that Linux hands out to connections.
const PORTS: std::ops::Range<u64> = 20_000..30_000;

/// A batch script has `SLURM_PROCID` and `SLURM_NTASKS` too, though it runs once. Of the tasks of
/// `srun --pty`, a person types in one only.
pub(super) fn is_task(variables: &Variables) -> bool {
    variables.number::<u32>("SLURM_STEP_ID").is_ok_and(|step| step < FIRST_SPECIAL_STEP)
        && variables.number::<u32>("SLURM_STEP_NUM_TASKS").is_ok_and(|tasks| tasks > 1)
        && variables.text("SLURM_PTY_PORT").is_err()
}

pub(super) fn layout(variables: &Variables, master: Option<Endpoint>) -> Result<Layout, String> {
    let [job, step] = ["SLURM_JOB_ID", "SLURM_STEP_ID"].map(|name| variables.number::<u64>(name));
    let (job, step) = (job?, step?);
    let nodes: u32 = variables.number("SLURM_STEP_NUM_TASKS")?;
    let machines: u32 = variables.number("SLURM_STEP_NUM_NODES")?;
    let machine = variables.number("SLURM_NODEID")?;
    let counts = variables.text("SLURM_STEP_TASKS_PER_NODE")?;
    let tasks = tasks_on(machine, &counts)
        .ok_or_else(|| format!("SLURM_STEP_TASKS_PER_NODE `{counts}` lacks machine {machine}"))?;

    let port = match variables.text("MASTER_PORT") {
        Ok(_) => variables.number("MASTER_PORT")?,
        Err(_) => (PORTS.start + (job * 31 + step) % (PORTS.end - PORTS.start)) as u16,
    };
    let master = match (master, variables.text("MASTER_ADDR")) {
        (Some(given), _) => given,
        _ if machines == 1 => Endpoint::loopback(port),
        (None, Ok(host)) => Endpoint { host, port },
        _ => Endpoint { host: first_host(&variables.text("SLURM_STEP_NODELIST")?), port },
    };
    let shared = || Some(variables.number::<u32>("SLURM_CPUS_ON_NODE").ok()? / tasks);
    Ok(Layout {
        node: variables.number("SLURM_PROCID")?,
        nodes,
        master,
        has_agent: false,
        launcher: Some(Launcher::Slurm),
        job: format!("{job}.{step}"),
        machine,
        task: variables.number("SLURM_LOCALID")?,
        tasks,
        is_one_rank: nodes > machines,
        cores: variables.number("SLURM_CPUS_PER_TASK").ok().or_else(shared),
    })
}

/// `2(x3),1` is three machines with two tasks, and one with one.
fn tasks_on(machine: u32, counts: &str) -> Option<u32> {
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
