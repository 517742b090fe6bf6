//! Which of a run's supervisors this one is, from its flags or its launcher's variables.

mod slurm;

use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;

use orchestrator_config::options::running::Launch;

use crate::devices::LocalRanks;

#[derive(Clone, Debug, Default)]
pub struct Flags {
    pub nodes: Option<u32>,
    pub node_rank: Option<u32>,
    pub master: Option<Endpoint>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
}

/// A *node* is one supervisor. A launcher may start several on one machine, each with one rank.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    pub node: u32,
    pub nodes: u32,
    /// Where node 0 listens or, with `has_agent`, where torchrun's store does.
    pub master: Endpoint,
    pub has_agent: bool,
    pub launcher: Option<Launcher>,
    /// Tells this job's nodes from those of another that meets at the same port.
    pub job: String,
    /// The machine's number, and this node's among the `tasks` on it.
    pub machine: u32,
    pub task: u32,
    pub tasks: u32,
    /// The launcher counts in ranks, so `processes = "auto"` means one.
    pub is_one_rank: bool,
    /// This node's share, where the launcher says.
    pub cores: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launcher {
    Slurm,
    Torchrun,
}

struct Variables<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Variables<'_> {
    fn text(&self, name: &str) -> Result<String, String> {
        self.0(name).filter(|text| !text.is_empty()).ok_or_else(|| format!("{name} is not set"))
    }

    fn number<T: FromStr>(&self, name: &str) -> Result<T, String> {
        let text = self.text(name)?;
        text.trim().parse().map_err(|_| format!("{name} is `{text}`, which is no fitting number"))
    }
}

impl Default for Layout {
    fn default() -> Self {
        Self {
            node: 0,
            nodes: 1,
            master: Endpoint::loopback(0),
            has_agent: false,
            launcher: None,
            job: String::new(),
            machine: 0,
            task: 0,
            tasks: 1,
            is_one_rank: false,
            cores: None,
        }
    }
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
                slurm::layout(&variables, flags.master.clone()).map_err(hint)?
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

    fn by_hand(nodes: u32, flags: &Flags) -> Result<Self, String> {
        match (nodes, flags.node_rank, flags.master.clone()) {
            (0, ..) => Err("--nodes must be at least 1".into()),
            (_, Some(node), _) if node >= nodes => {
                Err(format!("--node-rank counts from 0, so it must be below --nodes {nodes}"))
            }
            (1, ..) => Ok(Self::default()),
            (_, Some(node), Some(master)) => {
                Ok(Self { node, nodes, master, machine: node, ..Self::default() })
            }
            _ => Err(format!("--nodes {nodes} needs --node-rank and --master")),
        }
    }

    fn under_torchrun(variables: &Variables) -> Result<Self, String> {
        let (nodes, tasks) =
            (variables.number("WORLD_SIZE")?, variables.number("LOCAL_WORLD_SIZE")?);
        let port = variables.number("MASTER_PORT")?;
        let master = match nodes == tasks {
            true => Endpoint::loopback(port),
            false => Endpoint { host: variables.text("MASTER_ADDR")?, port },
        };
        Ok(Self {
            node: variables.number("RANK")?,
            nodes,
            master,
            has_agent: variables.text("TORCHELASTIC_USE_AGENT_STORE").as_deref() == Ok("True"),
            launcher: Some(Launcher::Torchrun),
            job: variables.text("TORCHELASTIC_RUN_ID").unwrap_or_default(),
            machine: variables.number("GROUP_RANK")?,
            task: variables.number("LOCAL_RANK")?,
            tasks,
            is_one_rank: true,
            cores: None,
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
                may_be_confined: self.launcher == Some(Launcher::Slurm),
            },
        }
    }

    /// This node's share of the `usable` ones.
    pub fn cores(&self, usable: u32) -> u32 {
        self.cores.map_or(usable / self.tasks, |share| share.min(usable))
    }
}

impl Endpoint {
    pub fn loopback(port: u16) -> Self {
        Self { host: Ipv4Addr::LOCALHOST.to_string(), port }
    }
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.rsplit_once(':').and_then(|(host, port)| {
            let bracketed = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
            let host = bracketed.or((!host.contains([':', '/', ' '])).then_some(host))?;
            Some(Self { host: host.to_owned(), port: port.parse().ok()? })
        });
        parts
            .filter(|parts| !parts.host.is_empty() && parts.port > 0)
            .ok_or("expected HOST:PORT, as in node0:29400 or [fd00::1]:29400")
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

#[cfg(test)]
mod tests;
