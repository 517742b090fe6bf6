//! The messages that event files need, from TensorBoard's `event.proto`, `summary.proto`,
//! `histogram.proto`, `tensor.proto` and the hparams plugin's `plugin_data.proto`.
//!
//! The members of a `oneof` stand as optional fields, which are encoded alike.

use std::collections::BTreeMap;

use prost::Message;

#[derive(Message)]
pub struct Event {
    #[prost(double, tag = 1)]
    pub wall_time: f64,
    #[prost(uint64, tag = 2)]
    pub step: u64,
    #[prost(string, optional, tag = 3)]
    pub file_version: Option<String>,
    #[prost(message, optional, tag = 5)]
    pub summary: Option<Summary>,
    #[prost(message, optional, tag = 7)]
    pub session_log: Option<SessionLog>,
}

#[derive(Message)]
pub struct SessionLog {
    #[prost(int32, tag = 1)]
    pub status: i32,
}

#[derive(Message)]
pub struct Summary {
    #[prost(message, repeated, tag = 1)]
    pub value: Vec<SummaryValue>,
}

#[derive(Message)]
pub struct SummaryValue {
    #[prost(string, tag = 1)]
    pub tag: String,
    #[prost(float, optional, tag = 2)]
    pub simple_value: Option<f32>,
    #[prost(message, optional, tag = 4)]
    pub image: Option<SummaryImage>,
    #[prost(message, optional, tag = 5)]
    pub histo: Option<HistogramProto>,
    #[prost(message, optional, tag = 8)]
    pub tensor: Option<TensorProto>,
    #[prost(message, required, tag = 9)]
    pub metadata: SummaryMetadata,
}

#[derive(Message)]
pub struct SummaryMetadata {
    #[prost(message, required, tag = 1)]
    pub plugin_data: PluginData,
    #[prost(string, tag = 2)]
    pub display_name: String,
    #[prost(int32, tag = 4)]
    pub data_class: i32,
}

#[derive(Message)]
pub struct PluginData {
    #[prost(string, tag = 1)]
    pub plugin_name: String,
    #[prost(bytes = "vec", tag = 2)]
    pub content: Vec<u8>,
}

#[derive(Message)]
pub struct SummaryImage {
    #[prost(uint32, tag = 1)]
    pub height: u32,
    #[prost(uint32, tag = 2)]
    pub width: u32,
    #[prost(bytes = "vec", tag = 4)]
    pub encoded_image_string: Vec<u8>,
}

#[derive(Message)]
pub struct HistogramProto {
    #[prost(double, tag = 1)]
    pub min: f64,
    #[prost(double, tag = 2)]
    pub max: f64,
    #[prost(double, tag = 3)]
    pub num: f64,
    #[prost(double, repeated, tag = 6)]
    pub bucket_limit: Vec<f64>,
    #[prost(double, repeated, tag = 7)]
    pub bucket: Vec<f64>,
}

#[derive(Message)]
pub struct TensorProto {
    #[prost(int32, tag = 1)]
    pub dtype: i32,
    /// A scalar's shape is an empty message.
    #[prost(message, required, tag = 2)]
    pub tensor_shape: (),
    #[prost(string, repeated, tag = 8)]
    pub string_val: Vec<String>,
}

#[derive(Message)]
pub struct HParamsPluginData {
    #[prost(message, required, tag = 3)]
    pub session_start_info: SessionStartInfo,
}

#[derive(Message)]
pub struct SessionStartInfo {
    #[prost(btree_map = "string, message", tag = 1)]
    pub hparams: BTreeMap<String, HParam>,
}

/// `google.protobuf.Value`.
#[derive(PartialEq, Message)]
pub struct HParam {
    #[prost(double, optional, tag = 2)]
    pub number_value: Option<f64>,
    #[prost(string, optional, tag = 3)]
    pub string_value: Option<String>,
    #[prost(bool, optional, tag = 4)]
    pub bool_value: Option<bool>,
}
