//! Text that is safe to show.

use serde_json::{Value, json};

/// Visdom takes a text window's content as HTML.
pub fn text_window(title: &str, text: &str) -> Value {
    let content = format!("<pre>{}</pre>", escape(text));
    json!({"data": [{"type": "text", "content": content}], "opts": {"title": title}})
}

/// Plotly too reads tags in titles and labels.
pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
