//! What is plotted, as the values of summaries.

use std::collections::BTreeMap;

use orchestrator_plugin_base::{Histogram, Image};
use prost::Message;
use serde_json::Value;

use crate::protobuf::{
    HParam, HParamsPluginData, HistogramProto, PluginData, SessionStartInfo, SummaryImage,
    SummaryMetadata, SummaryValue, TensorProto,
};

pub struct Label {
    pub tag: String,
    pub title: Option<String>,
}

#[derive(Clone, Copy)]
enum DataClass {
    Scalar = 1,
    Tensor = 2,
    Blobs = 3,
}

impl Label {
    pub fn plain(tag: &str) -> Self {
        Self { tag: tag.to_owned(), title: None }
    }

    /// The tag and its metadata, for the TensorBoard plugin that shows it.
    fn value(&self, plugin: &str, class: DataClass) -> SummaryValue {
        let metadata = SummaryMetadata {
            plugin_data: PluginData { plugin_name: plugin.into(), content: Vec::new() },
            display_name: self.title.clone().unwrap_or_default(),
            data_class: class as i32,
        };
        SummaryValue { tag: self.tag.clone(), metadata, ..SummaryValue::default() }
    }
}

pub fn scalar(label: &Label, value: f64) -> SummaryValue {
    SummaryValue { simple_value: Some(value as f32), ..label.value("scalars", DataClass::Scalar) }
}

pub fn histogram(label: &Label, histogram: &Histogram) -> SummaryValue {
    let (edges, counts) = (&histogram.edges, histogram.counts.iter().map(|count| *count as f64));
    let buckets = HistogramProto {
        min: edges[0],
        max: edges[edges.len() - 1],
        num: counts.clone().sum(),
        bucket_limit: edges[1..].to_vec(),
        bucket: counts.collect(),
    };
    SummaryValue { histo: Some(buckets), ..label.value("histograms", DataClass::Tensor) }
}

pub fn image(label: &Label, image: &Image) -> SummaryValue {
    let (width, height) = image.size();
    let encoded = SummaryImage { height, width, encoded_image_string: image.png() };
    SummaryValue { image: Some(encoded), ..label.value("images", DataClass::Blobs) }
}

/// TensorBoard renders text as Markdown, which leaves an indented block as it is.
pub fn text(label: &Label, text: &str) -> SummaryValue {
    let block = format!("    {}", text.replace("\r\n", "\n").replace(['\r', '\n'], "\n    "));
    SummaryValue { tensor: Some(string_tensor(block)), ..label.value("text", DataClass::Tensor) }
}

fn string_tensor(text: String) -> TensorProto {
    const DT_STRING: i32 = 7;
    TensorProto { dtype: DT_STRING, tensor_shape: (), string_val: vec![text] }
}

/// Every setting, by its dotted key.
pub fn hyperparameters(settings: BTreeMap<String, &Value>) -> SummaryValue {
    let hparams = settings.into_iter().map(|(key, value)| (key, setting(value))).collect();
    let content = HParamsPluginData { session_start_info: SessionStartInfo { hparams } };
    let label = Label::plain("_hparams_/session_start_info");
    let mut value = label.value("hparams", DataClass::Tensor);
    value.metadata.plugin_data.content = content.encode_to_vec();
    value.tensor = Some(string_tensor(String::new()));
    value
}

fn setting(value: &Value) -> HParam {
    let mut setting = HParam::default();
    match value {
        Value::Number(number) => setting.number_value = number.as_f64(),
        Value::String(text) => setting.string_value = Some(text.clone()),
        Value::Bool(flag) => setting.bool_value = Some(*flag),
        other => setting.string_value = Some(other.to_string()),
    }
    setting
}
