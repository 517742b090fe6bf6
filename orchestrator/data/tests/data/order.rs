//! Sample order, and reading ahead.

use std::collections::BTreeMap;
use std::sync::Arc;

use orchestrator_data::order::{Blocks, epoch_order, share};
use orchestrator_data::{Augment, ReadAhead};

use crate::support::*;

fn listed(len: u64, seed: u64, epoch: u64) -> Vec<u64> {
    let order = epoch_order(len, seed, epoch, true);
    (0..order.len()).map(|position| order.get(position)).collect()
}

#[test]
fn every_sample_comes_once() {
    for len in (0..20).chain([255, 256, 257, 1025, 5000]) {
        let mut order = listed(len, 7, 1);
        order.sort_unstable();
        assert_eq!(order, (0..len).collect::<Vec<_>>());
    }
    assert_eq!(epoch_order(9, 7, 1, false).get(5), 5);
    assert!(epoch_order(u64::MAX, 7, 1, true).get(0) > 0);
    assert_ne!(listed(50, 7, 1), listed(50, 7, 2));
    assert_ne!(listed(50, 7, 1), listed(50, 8, 1));
}

#[test]
fn shuffling_by_blocks_takes_every_sample_once_and_few_blocks_at_a_time() {
    // 100 blocks of 50 samples and one of 7, in 5 windows of 20 or 21.
    let blocks = Blocks::new((0..=5000).step_by(50), 5007, 24);
    let listed = |seed, epoch| {
        Vec::from_iter((0..5007).map(|at| blocks.order(seed, epoch).get(at)).take(60))
    };
    assert_eq!(listed(1, 1), listed(1, 1));
    assert!(listed(1, 1) != listed(1, 2) && listed(1, 1) != listed(2, 1));
    let order = blocks.order(1, 1);
    let mut all = Vec::from_iter((0..5007).map(|position| order.get(position)));
    let among = |samples: &[u64]| {
        std::collections::BTreeSet::from_iter(samples.iter().map(|it| it / 50)).len()
    };
    assert_eq!(among(&all[..900]), 20);
    // 64 draws from 20 blocks miss 20 × 0.95^64 = 0.75 of them on average.
    assert!(all.chunks_exact(64).all(|batch| (15..=42).contains(&among(batch))));
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..5007));
}

/// Old checkpoints resume wrongly if this changes. `order.py` computes it apart from this crate.
#[test]
fn the_order_is_fixed_for_good() {
    assert_eq!(listed(10, 0, 1), [7, 0, 4, 3, 6, 5, 8, 1, 2, 9]);
    assert_eq!(listed(60_000, 42, 3)[..4], [57742, 28582, 38096, 56325]);
}

#[test]
fn all_orders_of_a_few_samples_are_about_equally_likely() {
    let mut counts = BTreeMap::<_, f64>::new();
    (0..4800).for_each(|epoch| *counts.entry(listed(4, 0, epoch)).or_default() += 1.0);
    let chi_square: f64 = counts.values().map(|count| (count - 200.0).powi(2) / 200.0).sum();
    // The 99.9th percentile with 23 degrees of freedom.
    assert!(counts.len() == 24 && chi_square < 49.7, "{chi_square}");
}

#[test]
fn shares_tile_a_batch_with_the_remainder_first() {
    assert_eq!([0, 1, 2].map(|rank| share(10..17, rank, 3)), [10..13, 13..15, 15..17]);
    assert_eq!([0, 1, 2].map(|rank| share(4..5, rank, 3)), [4..5, 5..5, 5..5]);
}

#[test]
fn reading_ahead_changes_nothing() {
    let data = Case::new().open("crop = [3, 3] & flip = true & train.path = 'images'");
    let split = &data.splits["train"];
    let batch = |number: u64| {
        (vec![number % 4, (number + 1) % 4], Some(Augment { seed: 1, epoch: number }))
    };
    for threads in [0, 1, 3] {
        let shared = Arc::clone(split);
        let read = move |(indices, augment): &(Vec<u64>, _)| shared.fetch(indices, *augment);
        let mut ahead = ReadAhead::new(threads, read);
        // In order, then past a gap, then one that was passed over, and one never announced.
        for number in [0, 1, 2, 4, 20, 21, 5, 99, 22] {
            let taken = ahead.take(batch(number), |further| Some(batch(number + further)));
            assert_eq!(taken, split.fetch(&batch(number).0, batch(number).1));
        }
        // A failure waits until its batch is due.
        assert!(ahead.take(batch(0), |further| (further == 1).then(|| (vec![4], None))).is_ok());
        assert!(ahead.take((vec![4], None), |_| None).unwrap_err().message.contains("no sample 4"));
    }
}

#[test]
fn a_rank_without_samples_gets_empty_fields() {
    let data = Case::new().open("train = { path = 'x.npy', labels = 'y.npy' }");
    let shapes =
        data.splits["train"].fetch(&[], None).unwrap().fields.into_iter().map(
            |field| match field.1 {
                orchestrator_store::array::Column::Array(array) => array.shape,
                text => panic!("{text:?}"),
            },
        );
    assert_eq!(shapes.collect::<Vec<_>>(), [vec![0, 3], vec![0]]);
}
