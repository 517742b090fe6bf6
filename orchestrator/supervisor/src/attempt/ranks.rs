//! What is known of each rank of the run, and which of them to blame or to ask for a save.

use std::collections::BTreeMap;

use orchestrator_protocol::status::Activity;
use orchestrator_vocabulary::Invalid;

use super::interface::{Reading, Who};

#[derive(Default)]
pub struct Rank {
    pub number: u32,
    pub node: u32,
    pub is_gone: bool,
    /// Of its data, once it is ready.
    pub fingerprints: Option<BTreeMap<String, String>>,
    pub has_finished: bool,
    /// Once it has halted: the commit that it can save, if any.
    pub answer: Option<Option<u64>>,
}

/// `counts` has each node's number of ranks.
pub fn of_nodes(counts: &[u32]) -> Vec<Rank> {
    let nodes = (0..).zip(counts).flat_map(|(node, count)| (0..*count).map(move |_| node));
    (0..).zip(nodes).map(|(number, node)| Rank { number, node, ..Rank::default() }).collect()
}

pub fn living(ranks: &[Rank]) -> impl DoubleEndedIterator<Item = &Rank> {
    ranks.iter().filter(|rank| !rank.is_gone)
}

/// Those that live, and haven't answered a halt.
pub fn silent(ranks: &[Rank]) -> Vec<u32> {
    living(ranks).filter(|rank| rank.answer.is_none()).map(|rank| rank.number).collect()
}

/// Who saves, and whether from the snapshot, which is in reach of node 0 alone.
pub fn saver(ranks: &[Rank], snapshot: Option<u64>) -> (Who, bool) {
    let furthest = living(ranks).rev().max_by_key(|rank| rank.answer.flatten());
    match furthest.filter(|rank| rank.answer.flatten() >= snapshot) {
        Some(rank) => (Who::Rank(rank.number), false),
        None => {
            let near = living(ranks).find(|rank| rank.node == 0);
            (near.map_or(Who::Rescuer, |rank| Who::Rank(rank.number)), true)
        }
    }
}

/// The rank that the others are waiting for. `None` if all are in the collective: the one at fault
/// is then the one that doesn't answer.
pub fn stalled(ranks: &[Rank], readings: &[Reading], has_started: bool) -> Option<u32> {
    // A rank that is done waits for the others as much as one in a collective does.
    let is_done = |rank: &Rank| rank.has_finished || (rank.fingerprints.is_some() && !has_started);
    let mut busy = ranks.iter().zip(readings).filter(|(rank, _)| !is_done(rank));
    busy.find(|(_, reading)| reading.activity != Activity::Waiting).map(|(rank, _)| rank.number)
}

/// Once all are ready. Ranks on one node have read the same files.
pub fn compare_data(ranks: &[Rank]) -> Result<(), Invalid> {
    for rank in ranks.iter().filter(|rank| rank.node > 0) {
        let theirs = |split| rank.fingerprints.as_ref()?.get(split);
        let mut own = ranks[0].fingerprints.iter().flatten();
        if let Some((split, _)) = own.find(|(split, own)| theirs(*split) != Some(*own)) {
            let message = format!("its samples differ between node {} and node 0", rank.node);
            return Err(Invalid::new(format!("data.{split}"), message));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_commit_is_saved_by_the_lowest_rank_that_has_it() {
        let saver_on = |nodes: &[u32], survivors: &[(u32, Option<u64>)], snapshot| {
            let mut ranks = of_nodes(nodes);
            for rank in &mut ranks {
                rank.answer = survivors.iter().find(|each| each.0 == rank.number).map(|it| it.1);
                rank.is_gone = rank.answer.is_none();
            }
            saver(&ranks, snapshot)
        };
        let by = |rank, from_snapshot| (Who::Rank(rank), from_snapshot);
        assert_eq!(saver_on(&[1, 1], &[(1, Some(8))], Some(7)), by(1, false));
        assert_eq!(saver_on(&[1, 1], &[(0, None), (1, Some(6))], Some(7)), by(0, true));
        assert_eq!(saver_on(&[1, 1], &[(1, Some(6))], Some(7)), (Who::Rescuer, true));
        let saver = |survivors, snapshot| saver_on(&[4], survivors, snapshot);
        assert_eq!(saver(&[(0, Some(7)), (2, Some(8)), (3, Some(8))], Some(5)), by(2, false));
        assert_eq!(saver(&[(0, None), (1, Some(8))], Some(8)), by(1, false));
        assert_eq!(saver(&[(1, Some(7))], Some(8)), by(1, true));
        assert_eq!(saver(&[(1, None), (2, None)], Some(0)), by(1, true));
        assert_eq!(saver(&[], Some(8)), (Who::Rescuer, true));
    }

    #[test]
    fn a_stall_is_blamed_on_the_rank_that_is_not_waiting() {
        use Activity::*;
        let stalled = |activities: &[Activity]| {
            let readings = activities.iter().map(|&activity| Reading { activity, ..Reading::NEW });
            stalled(&of_nodes(&[activities.len() as u32]), &Vec::from_iter(readings), true)
        };
        assert_eq!(stalled(&[Waiting, Working, Waiting]), Some(1));
        assert_eq!(stalled(&[Saving, Waiting]), Some(0));
        assert_eq!(stalled(&[Waiting, Waiting]), None);
    }
}
