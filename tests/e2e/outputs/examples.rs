use orchestrator_tests::plugin;

use super::support::*;

fn run_example(lab: &Lab, name: &str, plugins: &[&str], rest: &str) -> Finished {
    let library = plugin(&format!("{name}-example"));
    let mut command = lab.command(&["run", &Lab::example(&format!("{name}/experiment.toml"))]);
    command.args(plugins.iter().map(|table| format!("--set={table}.plugin={library}")));
    command.args(rest.split_whitespace());
    orchestrator_tests::Running::start(command).finish().completed()
}

#[test]
#[ignore = "slow; make test-system"]
fn the_text_example_restores_capitals_and_weighs_its_loss_by_characters() {
    let lab = Lab::new();
    let train = |rest| run_example(&lab, "text", &["model", "data.train"], rest);
    let (alone, shared) = (train("--set launch.threads=1"), train("--run-dir run --processes 2"));
    let loss = shared.metric("valid", "loss");
    assert!((alone.metric("valid", "loss") - loss).abs() < 1e-3);
    assert!(loss < 0.1, "{loss}; guessing by the share of capitals gives 0.29");
    assert!(shared.metric("train", "sentence_accuracy") > 0.9);
    let hard = json_lines(lab.path("run/hard_examples.jsonl")).pop().unwrap();
    assert!(
        hard["target"].as_str().unwrap().eq_ignore_ascii_case(hard["prediction"].as_str().unwrap())
    );

    run(&lab, "predict run --split valid --output valid.jsonl").completed();
    let (mut sum, mut characters) = (0.0, 0.0);
    for row in json_lines(lab.path("valid.jsonl")) {
        let (sentence, logits) = (row["target"].as_str().unwrap(), numbers(&row["output"]));
        assert_eq!(logits.len(), sentence.len());
        for (byte, logit) in sentence.bytes().zip(logits) {
            sum += two_class_loss(if byte.is_ascii_uppercase() { logit } else { -logit }, 0.0);
            characters += 1.0;
        }
    }
    assert_near(loss, sum / characters);

    lab.write("new.txt", "the train to paris leaves on monday.\n");
    run(&lab, "predict run --data new.txt --output new.jsonl --checkpoint last --processes 1")
        .completed();
    assert_eq!(
        json_lines(lab.path("new.jsonl"))[0]["prediction"],
        "The train to Paris leaves on Monday."
    );
}

#[test]
fn the_retrieval_example_learns_to_ignore_noise() {
    let (lab, mut noise) = (Lab::new(), scattered(256));
    // Four faint pixels tell the class, and twelve bright ones nothing.
    for name in ["train", "test"] {
        let labels = Vec::from_iter((0..240).map(|number| number % 4));
        let mut pixel =
            |label: u8, at: u8| if at < 4 { 60 * u8::from(at == label) } else { noise() as u8 };
        let pixels = Vec::from_iter(
            labels
                .iter()
                .map(|label| [0; 16].map(|_| *label))
                .flat_map(|labels| (0..).zip(labels))
                .map(|(at, label)| pixel(label, at)),
        );
        lab.write(&format!("{name}.npy"), npy("|u1", &[240, 4, 4], &pixels));
        lab.write("labels.npy", npy("|u1", &[240], &labels));
    }
    let data = "--set data.train={path='train.npy',labels='labels.npy'} --set \
                data.test={path='test.npy',labels='labels.npy'}
        --set launch.threads=1 --set training.test_with=last --set model.hidden=[]";
    let recall = |rest| {
        run_example(&lab, "retrieval", &["model"], &format!("{data} {rest}"))
            .metric("test", "recall_at_1")
    };
    assert!(recall("--set optimizers.adam.lr=0") < 0.6);
    assert!(recall("--set optimizers.adam.lr=0.05 --set training.epochs=8") > 0.9);
}

mod system {
    use super::*;

    #[test]
    #[ignore = "make test-system"]
    fn retrieval_on_fashion_mnist_beats_an_untrained_model() {
        let lab = Lab::new();
        let recall =
            |rest| run_example(&lab, "retrieval", &["model"], rest).metric("test", "recall_at_1");
        let (untrained, trained) =
            (recall("--set training.max_steps=1"), recall("--set training.epochs=1"));
        assert!(trained > untrained + 0.03, "{untrained} became {trained}");
    }
}
