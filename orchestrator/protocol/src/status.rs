//! Shared memory where each worker says what it is doing. That costs no system call, and the
//! last word of a worker that segfaults is still there to read.

use std::fs::File;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Instant;

use orchestrator_os::SharedWords;
use orchestrator_vocabulary::SampleId;
use serde::{Deserialize, Serialize};

/// 256 KiB a rank, nearly all of it for sample ids; those that don't fit are left out.
const SLOT_WORDS: usize = 32 * 1024;
const IDS: usize = 32;

#[derive(Clone, Copy, Debug)]
pub enum Cell {
    /// Grows whenever the rank advances.
    Heartbeats,
    /// An [`Activity`].
    Activity,
    /// The last commit.
    Commit,
    /// The step in progress; outside a step, the last one completed.
    Step,
    Epoch,
    Phase,
    /// Of this phase, in samples over all ranks.
    SamplesDone,
    SamplesInPhase,
    /// By this rank, in all phases.
    SamplesSeen,
    /// The last step's, as an `f64`'s bits.
    Loss,
    TrainNanos,
    /// How long the loop has waited for batches, for other ranks, and for checkpoints.
    DataNanos,
    SyncNanos,
    SaveNanos,
    SnapshotNanos,
    Snapshots,
    /// Once halted: 1 if it has nothing to save, else its commit + 2.
    Standing,
    /// In rank 0's slot: whether some rank has taken on the last save.
    Claimed,
    IdCount,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// Loading libtorch, data or weights, which takes as long as it takes.
    Loading,
    Working,
    /// In a collective.
    Waiting,
    Saving,
}

pub struct SharedStatus(SharedWords);

#[derive(Clone, Copy)]
pub struct Slot<'a>(&'a [AtomicU64]);

/// A slot as it stood, for a supervisor on another machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SlotCopy {
    cells: Vec<u64>,
    ids: Vec<SampleId>,
}

impl SharedStatus {
    pub fn create(ranks: u32) -> io::Result<(Self, File)> {
        let file = orchestrator_os::memory_file("orchestrator-status")?;
        file.set_len(u64::from(ranks) * SLOT_WORDS as u64 * 8)?;
        Ok((Self::open(&file)?, file))
    }

    pub fn open(file: &File) -> io::Result<Self> {
        SharedWords::map(file).map(Self)
    }

    pub fn slot(&self, local_rank: u32) -> Slot<'_> {
        Slot(&self.0.words()[local_rank as usize * SLOT_WORDS..][..SLOT_WORDS])
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot<'_>> {
        self.0.words().chunks(SLOT_WORDS).map(Slot)
    }

    /// The newest commit of any rank, living or dead.
    pub fn highest_commit(&self) -> u64 {
        self.slots().map(|slot| slot.get(Cell::Commit)).max().unwrap_or(0)
    }

    /// True for the first caller only.
    pub fn claim_save(&self) -> bool {
        self.slot(0).0[Cell::Claimed as usize].swap(1, SeqCst) == 0
    }
}

impl Slot<'_> {
    pub fn get(self, cell: Cell) -> u64 {
        self.0[cell as usize].load(Relaxed)
    }

    pub fn set(self, cell: Cell, value: u64) {
        self.0[cell as usize].store(value, Relaxed);
    }

    pub fn add(self, cell: Cell, more: u64) {
        self.0[cell as usize].fetch_add(more, Relaxed);
    }

    /// Adds the nanoseconds since `start`.
    pub fn add_time(self, cell: Cell, start: Instant) {
        self.add(cell, start.elapsed().as_nanos() as u64);
    }

    pub fn copy(self) -> SlotCopy {
        let cells = self.0[..IDS].iter().map(|cell| cell.load(Relaxed));
        SlotCopy { cells: cells.collect(), ids: self.ids() }
    }

    pub fn mirror(self, copy: &SlotCopy) {
        self.0[..IDS].iter().zip(&copy.cells).for_each(|(cell, word)| cell.store(*word, Relaxed));
        self.set_ids(&copy.ids);
    }

    pub fn heartbeat(self) {
        self.add(Cell::Heartbeats, 1);
    }

    pub fn activity(self) -> Activity {
        let all = [Activity::Loading, Activity::Working, Activity::Waiting, Activity::Saving];
        all.get(self.get(Cell::Activity) as usize).copied().unwrap_or(Activity::Working)
    }

    /// Runs `work` as `activity`, and goes back to the one before.
    pub fn during<R>(self, activity: Activity, work: impl FnOnce() -> R) -> R {
        let before = self.get(Cell::Activity);
        self.set(Cell::Activity, activity as u64);
        let result = work();
        self.set(Cell::Activity, before);
        self.heartbeat();
        result
    }

    /// Each id is a word, `row << 1` or `length << 1 | 1`, and then a name's bytes.
    pub fn set_ids(self, ids: &[SampleId]) {
        self.set(Cell::IdCount, 0);
        let mut free = self.0[IDS..].iter();
        let mut put = |word: u64| free.next().map(|cell| cell.store(word, Relaxed));
        let mut write = |id: &SampleId| match id {
            SampleId::Row(row) => put(row << 1),
            SampleId::Name(name) => {
                put((name.len() as u64) << 1 | 1)?;
                let pack =
                    |bytes: &[u8]| bytes.iter().rfold(0, |word, byte| word << 8 | u64::from(*byte));
                name.as_bytes().chunks(8).try_for_each(|bytes| put(pack(bytes)))
            }
        };
        let count = ids.iter().map_while(&mut write).count();
        self.set(Cell::IdCount, count as u64);
    }

    pub fn ids(self) -> Vec<SampleId> {
        let mut words = self.0[IDS..].iter().map(|cell| cell.load(Relaxed));
        let read = |_| {
            let head = words.next()?;
            if head & 1 == 0 {
                return Some(SampleId::Row(head >> 1));
            }
            let length = (head >> 1) as usize;
            let bytes: Vec<u8> = words
                .by_ref()
                .take(length.div_ceil(8))
                .flat_map(u64::to_le_bytes)
                .take(length)
                .collect();
            Some(SampleId::Name(String::from_utf8_lossy(&bytes).into_owned()))
        };
        (0..self.get(Cell::IdCount)).map_while(read).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_mapping_reads_the_ids_that_fit() {
        let (status, file) = SharedStatus::create(2).unwrap();
        let names = ["", "exactly8", "naïve/größer.png"].map(|name| SampleId::Name(name.into()));
        let ids = [&[SampleId::Row(7)][..], &names].concat();
        status.slot(1).set_ids(&[&ids[..], &[SampleId::Name("x".repeat(1 << 20))]].concat());
        assert_eq!(SharedStatus::open(&file).unwrap().slot(1).ids(), ids);
        assert_eq!(status.slot(0).ids(), []);
    }
}
