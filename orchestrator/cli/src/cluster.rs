//! The flags of a command that runs on several machines.

use std::path::Path;
use std::time::Duration;

use orchestrator_config::experiment::Refusal;
use orchestrator_config::options::units::Span;
use orchestrator_supervisor::cluster::{Endpoint, Flags, Layout, Nodes, Rendezvous};

#[derive(clap::Args)]
#[group(id = "cluster")]
#[command(next_help_heading = "Several machines (srun and torchrun need none of these)")]
pub struct Arguments {
    /// How many machines run this command; with a range, they may come and go. 1 ignores a
    /// launcher's variables
    #[arg(long, value_name = "N|MIN:MAX")]
    nodes: Option<Nodes>,
    /// Which of them this is, from 0
    #[arg(long, value_name = "K")]
    node_rank: Option<u32>,
    /// Where node 0 listens, as the others reach it
    #[arg(long, value_name = "HOST:PORT")]
    master: Option<Endpoint>,
    /// How long to wait for a node, at the start and before a restart
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = span)]
    join_timeout: Span,
    /// After how long a silence a node counts as lost
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = span)]
    node_timeout: Span,
}

impl Arguments {
    /// `run` is the run folder that `command` may take its experiment from.
    pub fn rendezvous<'a>(
        &self,
        command: &'a str,
        run: Option<&'a Path>,
    ) -> Result<Rendezvous<'a>, Refusal> {
        let flags =
            Flags { nodes: self.nodes, node_rank: self.node_rank, master: self.master.clone() };
        Ok(Rendezvous {
            layout: Layout::find(&flags, &|name| std::env::var(name).ok()).map_err(Refusal::new)?,
            command,
            run,
            join_timeout: self.join_timeout.0,
            node_timeout: self.node_timeout.0,
        })
    }

    pub fn nodes(&self) -> Option<u32> {
        self.nodes.map(|nodes| nodes.most)
    }
}

/// For a command that never spans machines.
pub fn alone() -> Result<Rendezvous<'static>, Refusal> {
    let (join_timeout, node_timeout) = (Duration::ZERO, Duration::ZERO);
    Ok(Rendezvous { layout: Layout::default(), command: "", run: None, join_timeout, node_timeout })
}

/// As in an experiment file, where a bare number is seconds.
fn span(text: &str) -> Result<Span, &'static str> {
    let written = text.parse::<f64>().map_or_else(|_| text.into(), serde_json::Value::from);
    let span = serde_json::from_value::<Span>(written).ok();
    span.filter(|span| span.0.as_secs() > 0).ok_or("expected a second or more, as in 45s or 10m")
}
