use orchestrator_runner::{Experiment, Runner, Status};

pub fn main() {
    let digits = Experiment::new("digits")
        .set("model.type", "mlp")
        .set("data.target", "label")
        .set("data.id", "name")
        .set("data.train.path", "train.csv")
        .set("data.test.path", "test.csv")
        .set("training.epochs", 5)
        .with("metrics.accuracy");

    for width in [16, 128] {
        let result = Runner::new().run(&digits.clone().set("model.hidden", [width]));
        match result.status {
            Status::Completed => println!("{width}: {:?}", result.metric("test", "accuracy")),
            _ => eprintln!("{width}: {:?}", result.failure),
        }
    }
}
