//! Which of a run's supervisors this one is, from its flags or its launcher's variables.

mod slurm;
mod variables;

use std::str::FromStr;

use orchestrator_config::options::running::Launch;
use smart_default::SmartDefault;

use self::variables::Variables;
use super::endpoint::Endpoint;
use crate::devices::LocalRanks;

#[derive(Clone, Debug, Default)]
pub struct Flags {
    pub nodes: Option<Nodes>,
    pub node_rank: Option<u32>,
    pub master: Option<Endpoint>,
}

/// `N`, or `MIN:MAX`.
#[derive(Clone, Copy, Debug)]
pub struct Nodes {
    pub fewest: u32,
    pub most: u32,
}

impl From<u32> for Nodes {
    fn from(count: u32) -> Self {
        Self { fewest: count, most: count }
    }
}

impl FromStr for Nodes {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (fewest, most) = text.split_once(':').unwrap_or((text, text));
        match (fewest.parse(), most.parse()) {
            (Ok(fewest @ 1..), Ok(most)) if fewest <= most => Ok(Self { fewest, most }),
            _ => Err("--nodes must be at least 1, or a rising range such as 1:3"),
        }
    }
}

/// A *node* is one supervisor. A launcher may start several on one machine, each with one rank.
#[derive(Clone, Debug, SmartDefault, PartialEq, Eq)]
pub struct Layout {
    pub node: u32,
    #[default(1)]
    pub nodes: u32,
    /// How many of them the run can do without.
    pub optional: u32,
    /// Where node 0 listens or, with `has_agent`, where torchrun's store does.
    #[default(Endpoint::loopback(0))]
    pub master: Endpoint,
    pub has_agent: bool,
    pub launcher: Option<Launcher>,
    /// Tells this job's nodes from those of another that meets at the same port.
    pub job: String,
    /// The machine's number, and this node's among the `tasks` on it.
    pub machine: u32,
    pub task: u32,
    #[default(1)]
    pub tasks: u32,
    /// The launcher counts in ranks, so `processes = "auto"` means one.
    pub is_one_rank: bool,
    /// The launcher may show each task only its own GPUs.
    pub may_be_confined: bool,
    /// This node's share, where the launcher says.
    pub cores: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launcher {
    Slurm,
    Torchrun,
}

impl Layout {
    /// `--nodes` goes before torchrun, and torchrun before Slurm, since each may run within the
    /// next.
    pub fn find(flags: &Flags, variable: &dyn Fn(&str) -> Option<String>) -> Result<Self, String> {
        let variables = Variables(variable);
        let hint = |cause| format!("{cause}; `--nodes 1` ignores the launcher's variables");
        let layout = match flags.nodes {
            Some(nodes) => Self::by_hand(nodes, flags)?,
            None if flags.node_rank.is_some() => return Err("--node-rank needs --nodes".into()),
            None if variable("TORCHELASTIC_RUN_ID").is_some() => match flags.master {
                Some(_) => return Err("torchrun chooses the master; leave --master out".into()),
                None => Self::under_torchrun(&variables).map_err(hint)?,
            },
            None if slurm::is_task(&variables) => {
                Self::under_slurm(&variables, flags.master.clone()).map_err(hint)?
            }
            None if flags.master.is_some() && variable("SLURM_JOB_ID").is_none() => {
                return Err("--master needs --nodes".into());
            }
            None => Self::default(),
        };
        let Self { node, nodes, task, tasks, .. } = layout;
        match node < nodes && task < tasks {
            true => Ok(layout),
            false => Err(hint(format!("there is no task {node} of {nodes}, or {task} of {tasks}"))),
        }
    }

    /// Whether nodes may come and go.
    pub fn is_elastic(&self) -> bool {
        self.optional > 0
    }

    fn by_hand(Nodes { fewest, most: nodes }: Nodes, flags: &Flags) -> Result<Self, String> {
        match (nodes, flags.node_rank, flags.master.clone()) {
            (0, ..) => Err("--nodes must be at least 1".into()),
            (_, Some(node), _) if node >= nodes => {
                Err(format!("--node-rank counts from 0, so it must be below --nodes {nodes}"))
            }
            (1, ..) => Ok(Self::default()),
            (_, Some(node), Some(master)) => {
                let optional = nodes - fewest;
                Ok(Self { node, nodes, optional, master, machine: node, ..Self::default() })
            }
            _ => Err(format!("--nodes {nodes} needs --node-rank and --master")),
        }
    }

    fn under_torchrun(variables: &Variables) -> Result<Self, String> {
        let (nodes, tasks): (u32, u32) =
            (variables.number("WORLD_SIZE")?, variables.number("LOCAL_WORLD_SIZE")?);
        let port = variables.number("MASTER_PORT")?;
        let master = match nodes == tasks {
            true => Endpoint::loopback(port),
            false => Endpoint { host: variables.text("MASTER_ADDR")?, port },
        };
        // With `--virtual-local-rank`, every task is the first, and sees one GPU.
        let (node, task): (u32, u32) = (variables.number("RANK")?, variables.number("LOCAL_RANK")?);
        let sees_one = variables.text("CUDA_VISIBLE_DEVICES").is_ok_and(|list| !list.contains(','));
        let may_be_confined = task == 0 && sees_one;
        let is_even = variables.number::<u32>("GROUP_WORLD_SIZE").is_ok_and(|n| n * tasks == nodes);
        Ok(Self {
            node,
            optional: 0,
            nodes,
            master,
            has_agent: variables.text("TORCHELASTIC_USE_AGENT_STORE").as_deref() == Ok("True"),
            launcher: Some(Launcher::Torchrun),
            job: variables.text("TORCHELASTIC_RUN_ID").unwrap_or_default(),
            machine: variables.number("GROUP_RANK")?,
            task: if may_be_confined && is_even { node % tasks.max(1) } else { task },
            tasks,
            may_be_confined,
            is_one_rank: true,
            cores: None,
        })
    }

    fn under_slurm(variables: &Variables, master: Option<Endpoint>) -> Result<Self, String> {
        let job: u64 = variables.number("SLURM_JOB_ID")?;
        let step: u64 = variables.number("SLURM_STEP_ID")?;
        let nodes: u32 = variables.number("SLURM_STEP_NUM_TASKS")?;
        let machines: u32 = variables.number("SLURM_STEP_NUM_NODES")?;
        let machine = variables.number("SLURM_NODEID")?;
        let counts = variables.text("SLURM_STEP_TASKS_PER_NODE")?;
        let tasks = slurm::tasks_on(machine, &counts).ok_or_else(|| {
            format!("SLURM_STEP_TASKS_PER_NODE `{counts}` lacks machine {machine}")
        })?;

        let master = slurm::master(variables, master, job, step)?;
        let shared = || Some(variables.number::<u32>("SLURM_CPUS_ON_NODE").ok()? / tasks);
        Ok(Self {
            node: variables.number("SLURM_PROCID")?,
            optional: 0,
            nodes,
            master,
            has_agent: false,
            launcher: Some(Launcher::Slurm),
            job: format!("{job}.{step}"),
            machine,
            task: variables.number("SLURM_LOCALID")?,
            tasks,
            is_one_rank: nodes > machines,
            may_be_confined: true,
            cores: variables.number("SLURM_CPUS_PER_TASK").ok().or_else(shared),
        })
    }

    /// `fitting` is how many ranks the machine would run with no launcher.
    pub fn local_ranks(&self, launch: &Launch, fitting: u32) -> LocalRanks {
        match self.tasks {
            1 if self.is_one_rank && launch.processes.0.is_none() => LocalRanks::all(1),
            1 => LocalRanks::all(fitting),
            total => LocalRanks {
                owned: self.task..self.task + 1,
                total,
                may_be_confined: self.may_be_confined,
            },
        }
    }

    /// All that the job has of this machine, however many tasks share them.
    pub fn machines_cores(&self, usable: u32) -> u32 {
        self.cores.map_or(usable, |share| share.min(usable) * self.tasks)
    }

    /// This node's share of the `usable` ones.
    pub fn cores(&self, usable: u32) -> u32 {
        self.cores.map_or(usable / self.tasks, |share| share.min(usable))
    }
}

#[cfg(test)]
mod tests;
