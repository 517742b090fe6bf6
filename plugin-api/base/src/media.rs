//! Recording histograms, images and text.

use orchestrator_abi::{ArrayRef, Value, topic};

use crate::call::Call;
use crate::{DType, Event};

impl Call<'_> {
    pub fn is_plotted(&self, name: &str) -> bool {
        self.get(topic::PLOTTED, name, 0, |_| Some(())).is_some()
    }
}

impl Event<'_> {
    /// Whether a histogram, image or text of this name would be kept: on rank 0, once per step and
    /// phase, and in training only as often as `[plots]` says. Ask before working to make one.
    pub fn is_plotted(&self, name: &str) -> bool {
        self.call.is_plotted(name)
    }

    /// Values that aren't finite are left out.
    pub fn record_histogram(&mut self, name: &str, values: &[f64]) {
        if self.is_plotted(name) {
            let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
            let shape = &[values.len() as i64];
            let array = ArrayRef { dtype: DType::F64 as u32, shape, bytes: &bytes };
            self.call.put(topic::HISTOGRAM, name, &Value::array(array));
        }
    }

    /// `pixels` go row by row, each of one byte (grey), three (RGB) or four (RGBA).
    pub fn record_image(&mut self, name: &str, width: u32, height: u32, pixels: &[u8]) {
        let channels = pixels.len().checked_div(width as usize * height as usize).unwrap_or(0);
        let shape = &[height.into(), width.into(), channels as i64];
        let array = ArrayRef { dtype: DType::U8 as u32, shape, bytes: pixels };
        self.call.put(topic::IMAGE, name, &Value::array(array));
    }

    pub fn record_text(&mut self, name: &str, text: &str) {
        self.call.put(topic::TEXT, name, &Value::text(text));
    }
}
