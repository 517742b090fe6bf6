//! Sample order, and reading ahead.

use std::collections::BTreeMap;
use std::sync::Arc;

use orchestrator_data::order::{epoch_order, share};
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
        let mut ahead = ReadAhead::new(Arc::clone(split), threads);
        (0..30).map(batch).for_each(|(indices, augment)| ahead.prepare(indices, augment));
        // In order, then past a gap, then one that was passed over, and one never prepared.
        for (indices, augment) in [0, 1, 2, 20, 21, 5, 99, 22].map(batch) {
            assert_eq!(ahead.take(&indices, augment), split.fetch(&indices, augment));
        }
        ahead.prepare(vec![4], None);
        assert!(ahead.take(&[4], None).unwrap_err().message.contains("no sample 4"));
    }
}

#[test]
fn a_rank_without_samples_gets_empty_fields() {
    let data = Case::new().open("train = { path = 'x.npy', labels = 'y.npy' }");
    let shapes =
        data.splits["train"].fetch(&[], None).unwrap().into_iter().map(|field| match field.1 {
            orchestrator_store::array::Column::Array(array) => array.shape,
            text => panic!("{text:?}"),
        });
    assert_eq!(shapes.collect::<Vec<_>>(), [vec![0, 3], vec![0]]);
}
