//! Node 0's attempts and the other nodes' relays, among pretended workers and links. A seed fixes
//! the nodes, the faults and every delay.

mod events;
mod node;
mod oracle;
mod schedule;
mod workers;
mod world;

use std::collections::BTreeMap;
use std::panic::catch_unwind;

const SEEDS: u64 = 10_000;

#[test]
fn in_simulation_one_process_saves_the_first_cause_is_blamed_and_every_run_ends() {
    let mut seen = BTreeMap::<_, u32>::new();
    for seed in 0..SEEDS {
        let cases = catch_unwind(|| world::World::new(seed).run());
        let cases = cases.unwrap_or_else(|_| panic!("seed {seed} fails"));
        cases.into_iter().for_each(|case| *seen.entry(case).or_default() += 1);
    }
    // A simulation that no longer reaches a case proves nothing about it.
    for case in [
        "finished",
        "refused",
        "stall",
        "interrupt",
        "echo ahead of its cause",
        "saved by a survivor",
        "saved by a rescue worker",
        "saved at a second try",
        "fetched from another node",
        "silent node cut off",
        "node refuses after another cause",
        "restart",
        "order outlives its attempt",
        "next attempt's request meets the relay's last tick",
    ] {
        assert!(seen.get(case) >= Some(&5), "too few of `{case}`: {seen:#?}");
    }
}
