//! Before each attempt: the nodes agree, and each learns its place.

use std::collections::BTreeMap;
use std::fs;
use std::net::{IpAddr, Ipv4Addr, TcpListener};

use orchestrator_protocol::message::Job;
use orchestrator_store::files::{naming, replace_file};

use super::head::Head;
use super::protocol::{Berth, Message, Preparation, Readiness, Start};
use super::{Link, Role, Setback, agreement, portable, random};
use crate::Supervisor;
use crate::equipment::Equipment;
use crate::session::{Session, Work};

pub struct Crew {
    /// How many each node has.
    pub ranks: Vec<u32>,
    /// The least of any node: ranks with other numbers of threads would round apart.
    pub cores_per_rank: u32,
    run_id: String,
}

impl Crew {
    pub fn world_size(&self) -> u32 {
        self.ranks.iter().sum()
    }
}

impl Supervisor<'_> {
    /// Afterwards node 0 holds the newest checkpoint that any node has.
    pub(crate) fn convene(
        &mut self,
        session: &Session,
        equipment: &Equipment,
        is_restart: bool,
    ) -> Result<Crew, Setback> {
        let ranks = equipment.placements.len() as u32;
        let mut crew = Crew {
            ranks: vec![ranks],
            cores_per_rank: equipment.cores / ranks,
            run_id: String::new(),
        };
        let Role::Head(head) = &mut self.role else { return Ok(crew) };
        head.gather(&mut *self.listener)?;
        let answers = head.prepare(session)?;
        let traits = agreement::traits(&session.experiment, equipment);
        for (node, answer) in (1..).zip(&answers) {
            compare_traits(node, &answer.traits, &traits)?;
            crew.ranks.push(answer.ranks);
            crew.cores_per_rank = crew.cores_per_rank.min(answer.cores / answer.ranks);
        }
        if let Work::Train { may_resume, .. } = session.work {
            let may_resume = may_resume || is_restart;
            crew.run_id =
                head.collect(&session.run_dir, &answers, may_resume, &mut *self.listener)?;
        }
        Ok(crew)
    }

    /// Starts the other nodes' ranks. Gives node 0's place and, unless torchrun serves the store,
    /// its socket: bound here and handed over, so that no other run can take the port, and a run on
    /// one machine can't be reached from another.
    pub(crate) fn embark(
        &mut self,
        session: &Session,
        crew: &Crew,
        job: &Job,
        threads: u32,
        may_restart: bool,
    ) -> Result<(Berth, Option<TcpListener>), Setback> {
        let head = if let Role::Head(head) = &self.role { Some(head) } else { None };
        let links = || head.into_iter().flat_map(Head::links);
        let address = reachable_at(links()).unwrap_or(Ipv4Addr::LOCALHOST.into());
        let listener = (!self.layout.has_agent).then(|| TcpListener::bind((address, 0)));
        let listener = listener.transpose().map_err(|error| {
            Setback::refused(format!("can't start the workers: {address}: {error}"))
        })?;
        let (host, port) = match &listener {
            Some(own) => (address.to_string(), own.local_addr().map_err(Setback::because)?.port()),
            None => (self.layout.master.host.clone(), self.layout.master.port),
        };
        let world_size = crew.world_size();
        let own =
            Berth { attempt: random(), first_rank: 0, world_size, threads, host, port, address };
        let Some(head) = head else { return Ok((own, listener)) };

        if let Some(checkpoint) = job.clone().checkpoint_mut() {
            head.distribute(checkpoint, &mut *self.listener)?;
        }
        if let Job::Train { .. } = job {
            replace_file(&session.run_dir.id(), &crew.run_id).map_err(Setback::because)?;
        }
        for link in links() {
            let berth = Berth {
                first_rank: crew.ranks[..link.node as usize].iter().sum(),
                address: if link.their_address.is_loopback() {
                    address
                } else {
                    link.their_address
                },
                ..own.clone()
            };
            let start = Start { job: job.clone(), berth, run_id: crew.run_id.clone(), may_restart };
            link.send(Message::Start(Box::new(start)));
        }
        Ok((own, listener))
    }
}

/// Nodes on node 0's own machine may have come over loopback, which is no use to the others.
fn reachable_at<'a>(mut links: impl Iterator<Item = &'a Link>) -> Option<IpAddr> {
    links.find(|link| !link.their_address.is_loopback()).map(|link| link.own_address)
}

fn compare_traits(
    node: u32,
    theirs: &BTreeMap<String, String>,
    own: &BTreeMap<String, String>,
) -> Result<(), Setback> {
    let Some(name) =
        own.keys().chain(theirs.keys()).find(|name| own.get(*name) != theirs.get(*name))
    else {
        return Ok(());
    };
    let [theirs, own] = [theirs, own].map(|all| all.get(name).map_or("none", String::as_str));
    Err(Setback::refused(format!("{name} differs: {theirs} on node {node}, and {own} on node 0")))
}

impl Head {
    fn prepare(&self, session: &Session) -> Result<Vec<Readiness>, Setback> {
        let preparation = Box::new(Preparation {
            as_read: session.source.experiment()?.to_toml(),
            to_run: session.experiment.to_toml(),
            trains: matches!(session.work, Work::Train { .. }),
            folder: portable(session.run_dir.path()),
            token: format!(".meeting-{:016x}", random()),
        });
        let token = session.run_dir.path().join(&preparation.token);
        fs::write(&token, "").map_err(naming(&token)).map_err(Setback::because)?;
        self.links().for_each(|link| link.send(Message::Prepare(preparation.clone())));
        let answer = |link| match self.hear(link)? {
            Message::Prepared(readiness) => Ok(*readiness),
            _ => Err(link.out_of_turn()),
        };
        let answers = self.links().map(answer).collect();
        let _ = fs::remove_file(token);
        answers
    }
}
