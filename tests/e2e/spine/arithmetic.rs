//! Every sample counts once, however the processes share them out.

use orchestrator_tests::{Lab, Stored, Tensors, largest_difference, read_tensors, write_tensors};

use super::support::{assert_near, probe, run, tiny};

/// One linear layer that starts with these square weights and no bias.
fn linear(lab: &Lab, weight: &[f32]) -> &'static str {
    let size = weight.len().isqrt();
    let tensors = Tensors::from([
        ("layers.0.weight".into(), Stored::f32(&[size, size], weight)),
        ("layers.0.bias".into(), Stored::f32(&[size], &vec![0.0; size])),
    ]);
    write_tensors(lab.path("linear.safetensors"), &tensors);
    "model={ type = 'mlp', hidden = [], weights = 'linear.safetensors' }"
}

#[test]
fn one_wrong_of_seven_is_six_sevenths_in_every_phase() {
    let lab = tiny();
    for split in ["train.csv", "valid.csv", "test.csv"] {
        lab.write(split, "a,b,label\n1,0,0\n0,1,1\n1,0,0\n0,1,1\n1,0,0\n0,1,1\n1,0,1\n");
    }
    let model = linear(&lab, &[1.0, 0.0, 0.0, 1.0]);
    let loss = (6.0 * (-1f64).exp().ln_1p() + 1f64.exp().ln_1p()) / 7.0;
    for processes in 1..=3 {
        let settings = [model, "optimizers.sgd.lr=0", "training.batch_size=5"];
        let run = run(&lab, processes, &settings).completed();
        for split in ["train", "valid", "test"] {
            assert_eq!(run.metric(split, "accuracy"), 6.0 / 7.0, "{split} at {processes}");
            assert_near(run.metric(split, "loss"), loss);
        }
    }
}

#[test]
fn a_rank_without_samples_changes_nothing() {
    for (rows, processes) in [("1,0,0.5\n0,1,2\n2,3,-1\n", 2), ("1,2,0.5\n", 3)] {
        let lab = tiny();
        for split in ["train.csv", "valid.csv", "test.csv"] {
            lab.write(split, format!("a,b,label\n{rows}"));
        }
        let settings = ["losses={ mse = {} }", "metrics={}"];
        let [one, several] = [1, processes].map(|count| run(&lab, count, &settings).completed());
        assert!(largest_difference(&one.weights(), &several.weights()) < 1e-6);
        for split in ["train", "valid", "test"] {
            assert_near(several.metric(split, "loss"), one.metric(split, "loss"));
        }
    }
}

#[test]
fn a_step_of_mse_is_the_one_worked_out_by_hand() {
    let lab = tiny();
    lab.write("train.csv", "x,y\n1,2\n2,1\n3,6\n");
    let data = "data={ target = 'y', train.path = 'train.csv' }";
    let settings = [data, "losses={ mse = {} }", "metrics={}", "training={ batch_size = 3 }"];
    let run = run(&lab, 2, &[&settings[..], &[linear(&lab, &[1.0])]].concat()).completed();
    // The errors are -1, 1 and -3.
    assert_near(run.metric("train", "loss"), 11.0 / 3.0);
    assert_near(run.weights()["layers.0.weight"].values()[0], 1.0 + 0.1 * 16.0 / 3.0);
    assert_near(run.weights()["layers.0.bias"].values()[0], 0.1 * 2.0);
}

#[test]
fn adamw_leaves_an_unused_head_alone_and_trains_one_that_only_rank_1_used() {
    let lab = tiny();
    // Only the second sample of the first batch reaches the rare head.
    lab.write("train.csv", "a,b,label\n1,0,0\n6,1,1\n2,-1,0\n-1,3,1\n");
    let head = |name| {
        let weight = (format!("{name}.weight"), Stored::f32(&[2, 2], &[0.3, -0.2, 0.1, 0.4]));
        [weight, (format!("{name}.bias"), Stored::f32(&[2], &[0.5, -0.5]))]
    };
    let path = lab.path("start.safetensors");
    write_tensors(&path, &["common", "rare", "unused"].into_iter().flat_map(head).collect());
    let model = probe("model", "heads", "weights = 'start.safetensors'");
    let optimizer = "optimizers={ adamw = { lr = 0.1, weight_decay = 0.5 } }";
    let settings = [&model, optimizer, "training.epochs=1"];
    let [one, two] = [1, 2].map(|count| run(&lab, count, &settings).completed().weights());

    let start = read_tensors(path);
    for name in ["unused.weight", "unused.bias"] {
        assert_eq!([&one[name], &two[name]], [&start[name]; 2]);
    }
    assert!(largest_difference(&one, &two) < 1e-6);
    // One decay and one first step of Adam, which moves by the rate; the second step has no
    // gradient.
    assert_near(two["rare.bias"].values()[0], 0.5 * 0.95 - 0.1);
}
