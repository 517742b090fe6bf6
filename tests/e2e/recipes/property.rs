//! However samples are shared out, among batches and among processes, the weights are the same.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::bench::*;

/// Three weightings: by class, by token and by sample.
pub const WEIGHTINGS: &str = "
    model = { trunk = 4, heads = { class = [3], tokens = [4, 5], value = [2] } }
    training.shuffle = true
    optimizers.sgd.lr = 0.1
    [losses]
    cross_entropy = { output = 'class', weight = [0.2, 3, 1] }
    nll = { output = 'tokens_log', target = 'true_tokens' }
    mse = { output = 'value', target = 'true_value' }
";

proptest! {
    // Each case starts several processes, which leaves no time for shrinking.
    #![proptest_config(Config {
        cases: 12,
        rng_seed: RngSeed::Fixed(4),
        max_shrink_iters: 0,
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    #[ignore = "slow; make test-system"]
    fn any_split_matches_one_process_with_one_big_batch(
        samples in 1..=34,
        batch_size in 1..=8,
        accumulate in 1..=4,
        processes in 1..=4u32,
        steps in 1..=30,
    ) {
        let training = format!("
            data.train.rows = [0, {samples}]
            training = {{ max_steps = {steps}, validate_every = '30 steps' }}
            checkpoint.every = 'never'
        ");
        let bench = Bench::new(&[WEIGHTINGS, &training]);
        let big = format!("training.batch_size={}", batch_size * accumulate);
        let split = [&format!("training.batch_size={batch_size}")[..], &format!("training.accumulate={accumulate}")];
        assert_matches(&bench.run(processes, &split).completed(), &bench.run(1, &[&big]).completed());
    }
}
