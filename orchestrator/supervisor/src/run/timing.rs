//! Where a run's time went, and what would help.

use orchestrator_protocol::status::{Cell, Slot};
use orchestrator_store::result::Timing;

/// A wait is worth a word from this share of the run, and this many seconds.
const DOMINANT_SHARE: f64 = 1.0 / 3.0;
const LEAST_SECONDS: f64 = 1.0;

/// Adds one attempt, from the slots of all its ranks in their order.
pub fn add(timing: &mut Timing, slots: &[Slot]) {
    let seconds = |slots: &[Slot], cell| {
        slots.iter().map(|slot| slot.get(cell) as f64 / 1e9).sum::<f64>() / slots.len() as f64
    };
    timing.train_s += seconds(&slots[..1], Cell::TrainNanos);
    timing.snapshot_s += seconds(&slots[..1], Cell::SnapshotNanos);
    timing.snapshots += slots[0].get(Cell::Snapshots);
    timing.data_s += seconds(slots, Cell::DataNanos);
    timing.sync_s += seconds(slots, Cell::SyncNanos);
    timing.save_s += seconds(slots, Cell::SaveNanos);
}

/// About the longest wait, if that dominates.
pub fn advice(timing: &Timing) -> Option<String> {
    let waits = [
        (
            timing.data_s,
            "data",
            "raise `launch.loaders` if cores are free, or store samples so that they are cheaper to read",
        ),
        (
            timing.sync_s,
            "other ranks",
            "raise `training.batch_size` or `training.accumulate`, or lower `launch.processes`",
        ),
        (
            timing.save_s,
            "checkpoints",
            "save less often, with `checkpoint.every`, or put the run on a faster disk",
        ),
    ];
    let (seconds, what, help) = waits.into_iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
    let share = seconds / timing.total_s;
    (seconds >= LEAST_SECONDS && share >= DOMINANT_SHARE).then(|| {
        format!(
            "the run waited for {what} for {seconds:.1} s, {:.0}% of its time; {help}",
            share * 100.0
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_and_dominant_wait_is_named_with_its_key() {
        let said = |total, waits: [f64; 3]| {
            let mut timing = Timing::default();
            [timing.data_s, timing.sync_s, timing.save_s] = waits;
            timing.total_s = total;
            advice(&timing).unwrap_or_default()
        };
        assert!(
            said(10.0, [6.0, 3.5, 0.0])
                .contains("data for 6.0 s, 60% of its time; raise `launch.loaders`")
        );
        assert!(said(10.0, [1.0, 4.0, 0.0]).contains("`training.accumulate`"));
        assert!(said(10.0, [0.0, 0.0, 9.0]).contains("`checkpoint.every`"));
        assert_eq!(
            [said(10.0, [3.0; 3]), said(1.0, [0.9, 0.0, 0.0]), said(0.0, [0.0; 3])],
            ["", "", ""]
        );
    }
}
