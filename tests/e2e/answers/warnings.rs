//! What may be meant, and probably isn't.

use crate::crashes::rig::assert_says;
use crate::spine::support::{run, tiny};

#[test]
fn likely_mistakes_are_each_warned_of_once() {
    let lab = tiny();
    let mistakes = [
        "data.test.path=train.csv",
        "metrics.recall={}",
        "optimizers.sgd.scheduler={ type = 'linear', warmup = 1 }",
        "optimizers.sgd.lr=1e4",
    ];
    let said = run(&lab, 2, &mistakes).completed().stderr;
    for words in [
        "warning: data.test is read from the same file as train",
        "warning: metrics.recall is the macro average",
        "the rate rises until the last step",
        "warning: training has diverged",
    ] {
        assert_eq!(said.matches(words).count(), 1, "`{words}` in:\n{said}");
    }
    let said = run(&lab, 1, &["optimizers.sgd.scheduler.warmup=500"]).completed().stderr;
    assert_says(&said, &["outlasts the run's 4"]);

    let meant = [
        "metrics.recall.task=binary",
        "metrics.f1.average=macro",
        "optimizers.sgd.scheduler={ type = 'linear', warmup = 1, start_factor = 1, end_factor = 0 }",
    ];
    let said = run(&lab, 1, &meant).completed().stderr;
    assert!(!said.contains("warning"), "{said}");
}
