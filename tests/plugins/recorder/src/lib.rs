//! Plugins that record known values, and a background handler that is slow.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use orchestrator_plugin::prelude::*;

fn append(path: &PathBuf, line: &str) -> Result<()> {
    let mut file = File::options().append(true).create(true).open(path)?;
    Ok(file.write_all(format!("{line}\n").as_bytes())?)
}

#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct Script {
    /// The shape of the image `picture`, which is all ones.
    picture: Option<Vec<i64>>,
    /// It panics in this step, after recording.
    panic_at: Option<u64>,
    /// Before each of these steps it waits for the file `go-STEP` beside the experiment.
    wait_at: Vec<u64>,
}

/// A linear model that records in every batch.
struct Painter {
    layer: nn::Linear,
    script: Script,
    rank: u32,
    folder: PathBuf,
}

impl Model for Painter {
    type Parameters = Script;

    fn new(script: Script, vars: &nn::Path, setup: &mut Setup) -> Result<Self> {
        let layer = nn::linear(vars, setup.inputs()?, setup.outputs()?, Default::default());
        Ok(Self { layer, script, rank: setup.rank(), folder: setup.resolve("") })
    }

    fn step(&mut self, step: &mut Step) -> Result<()> {
        let (number, rank) = (step.number(), self.rank);
        let is_training = step.is_training() && step.batch() > 0;
        let go = self.folder.join(format!("go-{number}"));
        while is_training && self.script.wait_at.contains(&number) && !go.exists() {
            sleep(Duration::from_millis(10));
        }
        step.output(OUTPUT, &self.layer.forward(&step.tensor(INPUT)?));
        step.record_sum("norm.a", number as f64, 1.0);
        step.record_sum("norm.b", 2.0 * number as f64, 1.0);
        step.record_sum("count", number as f64, 1.0);
        step.record_histogram("spread", &Tensor::from_slice(&[0.0, 0.5, 1.0, 4.0, f32::NAN]));
        step.record_text("note", &format!("<b>rank {rank}</b>\nbatch {}", step.batch()));
        if step.is_plotted("picture") {
            append(
                &self.folder.join("painted"),
                &format!("{rank} {} {number} {}", step.phase(), step.batch()),
            )?;
            // Two images of 2 × 1 pixels, channel by channel.
            let pair = [1.0, 0.0, 0.0, 0.2, 0.0, 7.0, -1.0, f64::NAN, 1.0, 0.6, 1.0, 0.0];
            let picture = match &self.script.picture {
                Some(shape) => Tensor::from(1.0).expand(shape.as_slice(), false),
                None => Tensor::from_slice(&pair).view([2, 3, 1, 2]),
            };
            step.record_image("picture", &picture);
        }
        assert!(!is_training || self.script.panic_at != Some(number), "the <paint> ran out");
        Ok(())
    }
}

/// Records at the end of each epoch, in the plain forms and the tensor forms.
struct Scribe;

impl Handler for Scribe {
    type Parameters = NoParameters;

    fn new(_: NoParameters, setup: &mut Setup) -> Result<Self> {
        setup.subscribe(EventKind::EpochEnd);
        Ok(Self)
    }

    fn on_event(&mut self, event: &mut Event) -> Result<()> {
        event.record("epochs_done", event.epoch() as f64);
        event.record_histogram("scribe.constant", &[3.0, 3.0]);
        event.record_histogram("scribe.nothing", &[f64::INFINITY]);
        event.record_image("scribe.grey", 3, 2, &[0, 1, 2, 3, 4, 5]);
        event.record_tensor_histogram(
            "scribe.range",
            &Tensor::arange(9, (Kind::Int64, Device::Cpu)),
        );
        event.record_tensor_image(
            "scribe.bytes",
            &Tensor::from_slice(&[0_u8, 1, 2, 3, 4, 5]).view([2, 3]),
        );
        Ok(())
    }
}

#[derive(Default, serde::Deserialize)]
#[serde(default)]
struct Pace {
    /// How long each call takes.
    seconds: f64,
    /// Its first call lasts until this file exists in the run folder.
    wait_for: Option<PathBuf>,
}

/// Notes each event that a sink would get in the run folder's `heard`, and takes its time.
struct Slow {
    pace: Pace,
    run_dir: PathBuf,
}

impl Handler for Slow {
    type Parameters = Pace;
    const BACKGROUND: bool = true;

    fn new(pace: Pace, setup: &mut Setup) -> Result<Self> {
        setup.subscribe_to_plots();
        Ok(Self { pace, run_dir: setup.run_dir().to_owned() })
    }

    fn on_event(&mut self, event: &mut Event) -> Result<()> {
        while self.pace.wait_for.as_ref().is_some_and(|file| !self.run_dir.join(file).exists()) {
            sleep(Duration::from_millis(10));
        }
        sleep(Duration::from_secs_f64(self.pace.seconds));
        append(&self.run_dir.join("heard"), event.kind().name())
    }
}

export!(model "painter" => Painter, handler "scribe" => Scribe, handler "slow" => Slow);
