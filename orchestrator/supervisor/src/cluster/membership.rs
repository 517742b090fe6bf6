//! Before each attempt: the nodes agree, and each learns its place.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use orchestrator_config::experiment::{Experiment, Source};
use orchestrator_install::StartError;
use orchestrator_protocol::message::Job;
use orchestrator_store::files::{naming, replace_file};
use orchestrator_store::run_dir::RunDir;

use super::agreement::compare_properties;
use super::checkpoints::{collect, distribute};
use super::head::Head;
use super::layout::Layout;
use super::protocol::{
    Message, NodeAssignment, Preparation, Readiness, Start, portable, random_id,
};
use crate::update::Update;

/// What node 0 asks the others to take part in.
pub struct Proposal<'a> {
    pub source: &'a Source,
    pub experiment: &'a Experiment,
    pub run_dir: &'a RunDir,
    pub trains: bool,
    /// Whether a checkpoint that only another node holds is continued too.
    pub may_resume: bool,
    /// Whether node 0 would wait for a lost node to come back.
    pub may_restart: bool,
}

pub struct Membership {
    /// How many each node has, by its number; none if it is absent.
    pub ranks: Vec<u32>,
    /// The least of any node: ranks with other numbers of threads would round apart.
    pub cores_per_rank: u32,
    run_id: String,
}

impl Membership {
    /// Afterwards node 0 holds the newest checkpoint that any node has.
    pub fn agree(
        head: Option<&mut Head>,
        proposal: &Proposal,
        own: &Readiness,
        tell: &mut dyn FnMut(Update),
    ) -> Result<Self, StartError> {
        let cores_per_rank = own.cores / own.ranks;
        let mut all = Self { ranks: vec![own.ranks], cores_per_rank, run_id: String::new() };
        let Some(head) = head else { return Ok(all) };
        head.gather(Duration::ZERO, tell)?;
        let answers = prepare(head, proposal)?;
        for (link, answer) in head.links().zip(&answers) {
            compare_properties(link.node, &answer.properties, &own.properties)?;
            all.ranks.resize(link.node as usize, 0);
            all.ranks.push(answer.ranks);
            all.cores_per_rank = all.cores_per_rank.min(answer.cores / answer.ranks);
        }
        if proposal.trains {
            all.run_id = collect(head, proposal.run_dir, &answers, proposal.may_resume, tell)?;
        }
        Ok(all)
    }

    pub fn world_size(&self) -> u32 {
        self.ranks.iter().sum()
    }

    /// Node 0's place and, unless torchrun serves the store, its socket: bound here and handed over,
    /// so that no other run can take the port, and a run on one machine can't be reached from another.
    pub fn assign_head(
        &self,
        head: Option<&Head>,
        layout: &Layout,
        threads: u32,
    ) -> Result<(NodeAssignment, Option<TcpListener>), StartError> {
        // Nodes on node 0's own machine may have come over loopback, which is no use to the others.
        let mut links = head.into_iter().flat_map(Head::links);
        let far = links.find(|link| !link.their_address.is_loopback());
        let address = far.map_or(Ipv4Addr::LOCALHOST.into(), |link| link.own_address);
        let listener = (!layout.has_agent).then(|| TcpListener::bind((address, 0)));
        let listener = listener.transpose().map_err(|error| {
            StartError::refused(format!("can't start the workers: {address}: {error}"))
        })?;
        let (host, port) = match &listener {
            Some(own) => {
                (address.to_string(), own.local_addr().map_err(StartError::because)?.port())
            }
            None => (layout.master.host.clone(), layout.master.port),
        };
        let (attempt, first_rank, world_size) = (random_id(), 0, self.world_size());
        let own = NodeAssignment { attempt, first_rank, world_size, threads, host, port, address };
        Ok((own, listener))
    }

    /// Has the other nodes start their ranks.
    pub fn start_others(
        &self,
        head: &Head,
        proposal: &Proposal,
        job: &Job,
        own: &NodeAssignment,
        tell: &mut dyn FnMut(Update),
    ) -> Result<(), StartError> {
        if let Some(checkpoint) = job.clone().checkpoint_mut() {
            distribute(head, checkpoint, tell)?;
        }
        if proposal.trains {
            replace_file(&proposal.run_dir.id(), &self.run_id).map_err(StartError::because)?;
        }
        for link in head.links() {
            let first_rank = self.ranks[..link.node as usize].iter().sum();
            let is_near = link.their_address.is_loopback();
            let address = if is_near { own.address } else { link.their_address };
            link.send(Message::Start(Box::new(Start {
                job: job.clone(),
                assignment: NodeAssignment { first_rank, address, ..own.clone() },
                run_id: self.run_id.clone(),
                may_restart: proposal.may_restart,
            })));
        }
        Ok(())
    }
}

fn prepare(head: &Head, proposal: &Proposal) -> Result<Vec<Readiness>, StartError> {
    let preparation = Box::new(Preparation {
        as_read: proposal.source.experiment()?.to_toml(),
        to_run: proposal.experiment.to_toml(),
        trains: proposal.trains,
        folder: portable(proposal.run_dir.path()),
        token: format!(".rendezvous-{:016x}", random_id()),
    });
    let token = proposal.run_dir.path().join(&preparation.token);
    fs::write(&token, "").map_err(naming(&token)).map_err(StartError::because)?;
    head.links().for_each(|link| link.send(Message::Prepare(preparation.clone())));
    let answers = head.hear_all(|answer| match answer {
        Message::Prepared(readiness) => Some(*readiness),
        _ => None,
    });
    let _ = fs::remove_file(token);
    answers
}
