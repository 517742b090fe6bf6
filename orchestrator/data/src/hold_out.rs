//! Holding shares of the training samples out, by class and by group.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use orchestrator_config::options::portion::Portion;
use orchestrator_config::seed::derive;

use crate::error::{DataError, Result};
use crate::order::Order;
use crate::{TRAIN, limits};

pub(crate) struct Share<'a> {
    pub name: &'a str,
    pub portion: Portion,
    pub seed: u64,
}

/// Samples that stay together: one, or a group.
#[derive(Clone, Copy)]
pub(crate) struct Unit {
    pub class: u32,
    pub size: u32,
}

/// The sorted indices of each named share of `len` samples, and the rest under `"train"`.
pub fn hold_out(
    len: u64,
    portions: &BTreeMap<String, Portion>,
    split_seed: u64,
) -> Result<BTreeMap<String, Vec<u64>>, DataError> {
    if len > limits::SAMPLES {
        let message = format!("can't split {len} samples; the limit is {}", limits::SAMPLES);
        return Err(DataError::at_key("fraction", message));
    }
    let shares: Vec<_> =
        portions.iter().map(|(name, &portion)| Share { name, portion, seed: split_seed }).collect();
    let owners = assign(len as usize, &|_| Unit { class: 0, size: 1 }, &shares)?;
    let names = shares.iter().map(|share| share.name).chain([TRAIN]);
    let indices_of = |owner| (0..len).filter(|&index| owners[index as usize] == owner).collect();
    Ok(names.zip(0..=u8::MAX).map(|(name, owner)| (name.to_owned(), indices_of(owner))).collect())
}

/// For each of `count` units, the number of the share that gets it; `shares.len()` is train.
pub(crate) fn assign(
    count: usize,
    unit: &dyn Fn(u32) -> Unit,
    shares: &[Share],
) -> Result<Vec<u8>> {
    check(shares)?;
    let train = shares.len() as u8;
    let mut owners = vec![train; count];
    let samples = size_of(0..count as u32, unit);
    let what = if samples as usize == count { "sample" } else { "group" };
    // Fractions come first, so that a test split is the same beside every fold.
    for (share, owner) in shares.iter().zip(0..train) {
        let Portion::Fraction(fraction) = share.portion else { continue };
        let wanted = (fraction * samples).round().max(1.0);
        let free = || (0..count as u32).filter(|&index| owners[index as usize] == train);
        let mut classes = BTreeMap::<u32, Vec<u32>>::new();
        free().for_each(|index| classes.entry(unit(index).class).or_default().push(index));
        let mut taken = draw(classes.into_values().collect(), unit, wanted, share.seed);
        // Classes of a single unit stay in train, which can leave too little to draw from.
        if size_of(taken.iter().copied(), unit) < wanted / 2.0 {
            taken = draw(vec![free().collect()], unit, wanted, share.seed);
        }
        if taken.is_empty() && free().count() > 1 {
            taken.extend(free().min_by_key(|&index| unit(index).size));
        }
        if taken.is_empty() {
            let message = format!("train has {count} {what}(s): too few to give each split one");
            return Err(DataError::at_key("fraction", message).in_split(share.name));
        }
        taken.iter().for_each(|&index| owners[index as usize] = owner);
    }
    if !shares.iter().any(|share| matches!(share.portion, Portion::Fold { .. })) {
        return Ok(owners);
    }
    let free = Vec::from_iter((0..count as u32).filter(|&index| owners[index as usize] == train));
    for (share, owner) in shares.iter().zip(0..train) {
        let Portion::Fold { folds, fold } = share.portion else { continue };
        if free.len() < folds as usize {
            let message = format!("train has {} {what}(s): too few for {folds} folds", free.len());
            return Err(DataError::at_key("folds", message).in_split(share.name));
        }
        let taken = deal(free.clone(), unit, folds, share.seed).filter(|(_, its)| *its == fold);
        taken.for_each(|(index, _)| owners[index as usize] = owner);
    }
    Ok(owners)
}

fn check(shares: &[Share]) -> Result<()> {
    let (mut of_fractions, mut of_folds) = (0.0, 0.0);
    for (number, share) in shares.iter().enumerate() {
        let is_fold = matches!(share.portion, Portion::Fold { .. });
        let total = if is_fold { &mut of_folds } else { &mut of_fractions };
        *total += share.portion.share();
        let overlaps = |other: &Share| match (share.portion, other.portion) {
            (Portion::Fold { folds, fold }, Portion::Fold { folds: its_folds, fold: its }) => {
                folds != its_folds || fold == its || share.seed != other.seed
            }
            _ => false,
        };
        let fault = if share.name == TRAIN {
            "train can't be a fraction of itself; `limit` keeps its first samples"
        } else if shares[..number].iter().any(overlaps) {
            "splits that are folds must have the same `folds` and `split_seed`, and each another `fold`"
        } else if *total > 1.0 - 1e-9 && is_fold {
            "every fold is held out, which leaves nothing to train on"
        } else if *total > 1.0 - 1e-9 {
            "the fractions add up to 1 or more, which leaves nothing to train on"
        } else if number >= usize::from(u8::MAX) {
            "at most 255 splits can be held out"
        } else {
            continue;
        };
        return Err(DataError::at_key(share.portion.key(), fault).in_split(share.name));
    }
    Ok(())
}

/// Gives each unit its fold. Class by class, and largest first, each goes to the smallest fold so far.
fn deal(
    mut units: Vec<u32>,
    unit: &dyn Fn(u32) -> Unit,
    folds: u32,
    seed: u64,
) -> impl Iterator<Item = (u32, u32)> {
    units.sort_by_cached_key(|&index| {
        let Unit { class, size } = unit(index);
        (class, Reverse(size), derive(seed, "folds", &[index.into()]))
    });
    let mut sizes = BinaryHeap::from_iter((0..folds).map(|fold| Reverse((0, fold))));
    units.into_iter().filter_map(move |index| {
        let mut smallest = sizes.peek_mut()?;
        let Reverse((size, fold)) = &mut *smallest;
        *size += u64::from(unit(index).size);
        Some((index, *fold))
    })
}

/// About `wanted` samples, from each class in proportion, and never a class's last unit.
fn draw(classes: Vec<Vec<u32>>, unit: &dyn Fn(u32) -> Unit, wanted: f64, seed: u64) -> Vec<u32> {
    let seed_of =
        |units: &[u32]| derive(seed, "hold out", &[units.first().map_or(0, |&u| u.into())]);
    let mut classes: Vec<_> =
        classes.into_iter().map(|units| (size_of(units.iter().copied(), unit), units)).collect();
    // Small classes go first, so that the large ones absorb what rounding leaves.
    classes.sort_by_cached_key(|(size, units)| (*size as u64, seed_of(units)));
    let mut unseen: f64 = classes.iter().map(|class| class.0).sum();
    let (mut taken, mut needed) = (Vec::new(), wanted);
    for (size, units) in &classes {
        let mut quota = needed * size / unseen;
        unseen -= size;
        let order = Order::shuffled(units.len() as u64, seed_of(units));
        let mut left = units.len();
        for position in 0..order.len() {
            if left == 1 || quota < 0.5 {
                break;
            }
            let index = units[order.get(position) as usize];
            let size = f64::from(unit(index).size);
            if size / 2.0 <= quota {
                taken.push(index);
                (quota, needed, left) = (quota - size, needed - size, left - 1);
            }
        }
    }
    taken
}

fn size_of(units: impl Iterator<Item = u32>, unit: &dyn Fn(u32) -> Unit) -> f64 {
    units.map(|index| f64::from(unit(index).size)).sum()
}
