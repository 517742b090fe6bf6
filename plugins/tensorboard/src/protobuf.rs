//! The little of the protobuf wire format that event files need.

#[derive(Clone, Default)]
pub struct Message(pub Vec<u8>);

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Message {
    pub fn integer(self, field: u64, value: u64) -> Self {
        self.varint(field << 3).varint(value)
    }

    pub fn double(self, field: u64, value: f64) -> Self {
        self.varint(field << 3 | 1).raw(&value.to_le_bytes())
    }

    pub fn float(self, field: u64, value: f32) -> Self {
        self.varint(field << 3 | 5).raw(&value.to_le_bytes())
    }

    /// Also for text, and for a message within this one.
    pub fn bytes(self, field: u64, value: impl AsRef<[u8]>) -> Self {
        let value = value.as_ref();
        self.varint(field << 3 | 2).varint(value.len() as u64).raw(value)
    }

    pub fn doubles(self, field: u64, values: impl IntoIterator<Item = f64>) -> Self {
        self.bytes(field, Vec::from_iter(values.into_iter().flat_map(f64::to_le_bytes)))
    }

    pub fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.raw(&[value as u8])
    }
}

/// The varint that `bytes` start with, and what follows it.
pub fn split_varint(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let (varint, rest) = bytes.split_at(bytes.iter().position(|byte| *byte < 0x80)? + 1);
    Some((varint.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)), rest))
}
