//! Puts the capitals back into lower-case sentences. The dataset gives text beside padded tensors;
//! the model gives text back, and weighs its loss by characters.

use std::path::PathBuf;

use orchestrator_plugin::prelude::*;

/// Pads the shorter sentences of a batch; no sentence has this byte.
const PADDING: i64 = 0;

#[derive(serde::Deserialize)]
struct File {
    path: PathBuf,
}

/// One a line.
struct Sentences(Vec<String>);

impl Dataset for Sentences {
    type Parameters = File;

    fn new(File { path }: File, _: &mut Setup) -> Result<Self> {
        let text = std::fs::read_to_string(&path).with_context(|| path.display().to_string())?;
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        Ok(Self(lines.filter(|line| !line.is_empty()).map(Into::into).collect()))
    }

    fn length(&self) -> u64 {
        self.0.len() as u64
    }

    fn sample(&mut self, request: &SampleRequest) -> Result<Sample> {
        let sentence = &self.0[request.index as usize];
        let lower = sentence.to_ascii_lowercase();
        let capitals: Vec<bool> = sentence.bytes().map(|byte| byte.is_ascii_uppercase()).collect();
        Ok(Sample::new()
            .tensor(INPUT, Tensor::from_slice(lower.as_bytes()).to_kind(Kind::Int64))
            .tensor("capitals", Tensor::from_slice(&capitals).to_kind(Kind::Float))
            .text("lower", lower)
            .text(TARGET, sentence))
    }

    fn collate(&mut self, _field: &str, tensors: &[Tensor]) -> Result<Tensor> {
        Ok(Tensor::f_pad_sequence(tensors, true, PADDING as f64, "right")?)
    }
}

#[derive(serde::Deserialize)]
struct Size {
    width: i64,
}

struct Capitaliser {
    bytes: Embedding,
    context: Conv,
    head: Linear,
}

impl Model for Capitaliser {
    type Parameters = Size;

    fn new(Size { width }: Size, vars: &nn::Path, setup: &mut Setup) -> Result<Self> {
        setup.declare_metric("sentence_accuracy", Goal::Max);
        let options = ConvOptions::default().padding(3);
        Ok(Self {
            // Padding embeds as zeros, as the convolution's own does, so a batch doesn't change a
            // result.
            bytes: Embedding::new(vars / "bytes", 256, width).with_padding_idx(PADDING),
            context: Conv::new(vars / "context", width, width, &[7], options),
            head: Linear::new(vars / "head", width, 1),
        })
    }

    fn step(&mut self, step: &mut Step) -> Result<()> {
        let (input, capitals) = (step.tensor(INPUT)?, step.tensor("capitals")?); // [samples, length]
        let context = input.apply(&self.bytes).transpose(1, 2).apply(&self.context).relu();
        let logits = context.transpose(1, 2).apply(&self.head).squeeze_dim(2);

        // A sum and a count for each sentence: every character then counts once, in any batch.
        let is_text = input.ne(PADDING);
        let losses = (logits.softplus() - &logits * capitals) * &is_text;
        let lengths = is_text.sum_dim_intlist(1, false, Kind::Int64);
        let values = losses.sum_dim_intlist(1, false, Kind::Float);
        step.loss("capitals", Terms { values, weights: Some(lengths.to_kind(Kind::Float)) });

        let chosen = Vec::<Vec<bool>>::try_from(logits.gt(0.0))?;
        let restored: Vec<_> = step.texts("lower")?.iter().zip(chosen).map(capitalised).collect();
        let right = restored.iter().zip(step.texts(TARGET)?).filter(|(a, b)| *a == b).count();
        step.record_sum("sentence_accuracy", right as f64, restored.len() as f64);
        step.output(OUTPUT, &logits);
        step.output("output_length", &lengths); // so that `predict` leaves out the padding
        step.output_texts("prediction", &restored);
        Ok(())
    }
}

fn capitalised((lower, is_capital): (&String, Vec<bool>)) -> String {
    let case = |(at, letter): (usize, char)| {
        if is_capital[at] { letter.to_ascii_uppercase() } else { letter }
    };
    lower.char_indices().map(case).collect()
}

export!(dataset "sentences" => Sentences, model "capitaliser" => Capitaliser);
