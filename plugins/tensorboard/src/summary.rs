//! `Summary.Value` messages, with the field numbers of TensorBoard's `summary.proto`,
//! `histogram.proto`, `tensor.proto` and the hparams plugin's `plugin_data.proto`.

use orchestrator_plugin_base::{Histogram, Image};
use serde_json::Value;

use crate::protobuf::Message;

pub struct Label {
    pub tag: String,
    pub title: Option<String>,
}

/// The values of `DataClass`.
#[derive(Clone, Copy)]
enum Class {
    Scalar = 1,
    Tensor = 2,
    Blobs = 3,
}

impl Label {
    pub fn plain(tag: &str) -> Self {
        Self { tag: tag.to_owned(), title: None }
    }

    /// The tag and its metadata; `content` is for the TensorBoard plugin that shows it.
    fn begin(&self, plugin: &str, class: Class, content: &[u8]) -> Message {
        let metadata = message()
            .bytes(1, message().bytes(1, plugin).bytes(2, content))
            .bytes(2, self.title.as_deref().unwrap_or_default())
            .integer(4, class as u64);
        message().bytes(1, &self.tag).bytes(9, metadata)
    }
}

fn message() -> Message {
    Message::default()
}

pub fn scalar(label: &Label, value: f64) -> Message {
    label.begin("scalars", Class::Scalar, &[]).float(2, value as f32)
}

pub fn histogram(label: &Label, histogram: &Histogram) -> Message {
    let (edges, counts) = (&histogram.edges, histogram.counts.iter().map(|count| *count as f64));
    let buckets = message()
        .double(1, edges[0])
        .double(2, edges[edges.len() - 1])
        .double(3, counts.clone().sum())
        .doubles(6, edges[1..].iter().copied())
        .doubles(7, counts);
    label.begin("histograms", Class::Tensor, &[]).bytes(5, buckets)
}

pub fn image(label: &Label, image: &Image) -> Message {
    let (width, height) = image.size();
    let encoded =
        message().integer(1, height.into()).integer(2, width.into()).bytes(4, image.png());
    label.begin("images", Class::Blobs, &[]).bytes(4, encoded)
}

/// TensorBoard renders text as Markdown, which leaves an indented block as it is.
pub fn text(label: &Label, text: &str) -> Message {
    let block = format!("    {}", text.replace("\r\n", "\n").replace(['\r', '\n'], "\n    "));
    label.begin("text", Class::Tensor, &[]).bytes(8, string_tensor(&block))
}

fn string_tensor(text: &str) -> Message {
    const DT_STRING: u64 = 7;
    message().integer(1, DT_STRING).bytes(2, message()).bytes(8, text)
}

/// Every setting, by its dotted key.
pub fn hyperparameters(experiment: &Value) -> Message {
    let content = message().bytes(3, add_settings(message(), "", experiment));
    let label = Label::plain("_hparams_/session_start_info");
    label.begin("hparams", Class::Tensor, &content.0).bytes(8, string_tensor(""))
}

fn add_settings(session: Message, key: &str, value: &Value) -> Message {
    let value = match value {
        Value::Object(table) => {
            let dot = if key.is_empty() { "" } else { "." };
            return table.iter().fold(session, |session, (inner, value)| {
                add_settings(session, &format!("{key}{dot}{inner}"), value)
            });
        }
        Value::Number(number) => message().double(2, number.as_f64().unwrap_or(f64::NAN)),
        Value::String(text) => message().bytes(3, text),
        Value::Bool(flag) => message().integer(4, (*flag).into()),
        other => message().bytes(3, other.to_string()),
    };
    session.bytes(1, message().bytes(1, key).bytes(2, value))
}
