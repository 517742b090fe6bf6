//! How a block is stored, in a checkpoint's `rows.bin` too. Logs are joined end to end, so each
//! entry says what it is:
//!
//! - a head: `rows`, the format (u32), the block's position (u64) and the body's length (u64);
//! - a body: a line of JSON that describes the block, and then the bytes of its arrays.
//!
//! The JSON may gain keys, which older readers pass over. Any other change needs a new format.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use orchestrator_vocabulary::DType;
use serde::{Deserialize, Serialize};

use super::Block;
use crate::array::{Array, Column};

pub const HEAD_BYTES: usize = 24;
const MARK: &[u8; 4] = b"rows";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Description<'a> {
    position: u64,
    ids: Cow<'a, [String]>,
    ids_are_rows: bool,
    fields: BTreeMap<Cow<'a, str>, Field<'a>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Field<'a> {
    /// `bytes` counts from the end of the line.
    Array {
        dtype: DType,
        shape: Cow<'a, [i64]>,
        bytes: Range<usize>,
    },
    Texts(Cow<'a, [String]>),
}

pub fn encode(block: &Block) -> io::Result<Vec<u8>> {
    let (mut fields, mut arrays, mut end) = (BTreeMap::new(), Vec::new(), 0);
    for (name, column) in &block.fields {
        let field = match column {
            Column::Text(texts) => Field::Texts(texts.into()),
            Column::Array(Array { dtype, shape, bytes }) => {
                arrays.push(bytes);
                end += bytes.len();
                Field::Array { dtype: *dtype, shape: shape.into(), bytes: end - bytes.len()..end }
            }
        };
        fields.insert(name.into(), field);
    }
    let Block { position, ids_are_rows, .. } = *block;
    let description = Description { position, ids: (&block.ids).into(), ids_are_rows, fields };
    let line = serde_json::to_vec(&description)?;
    let length = (line.len() + 1 + end) as u64;
    let (format, numbers) = (FORMAT.to_le_bytes(), [position, length].map(u64::to_le_bytes));
    let mut parts: Vec<&[u8]> = vec![MARK, &format, numbers.as_flattened(), &line, b"\n"];
    parts.extend(arrays.into_iter().map(Vec::as_slice));
    Ok(parts.concat())
}

/// The block's position, and the length of the body.
pub fn decode_head(head: &[u8; HEAD_BYTES]) -> io::Result<(u64, u64)> {
    let (halves, words) = (head.as_chunks::<4>().0, head.as_chunks::<8>().0);
    match u32::from_le_bytes(halves[1]) {
        _ if halves[0] != *MARK => Err(damaged()),
        FORMAT => Ok((u64::from_le_bytes(words[1]), u64::from_le_bytes(words[2]))),
        format => Err(io::Error::other(format!(
            "the per-sample rows have format {format}, and this orchestrator reads up to \
             {FORMAT}; upgrade it"
        ))),
    }
}

pub fn decode(body: &[u8]) -> io::Result<Block> {
    let line = body.iter().position(|byte| *byte == b'\n').ok_or_else(damaged)?;
    let Description { position, ids, ids_are_rows, fields } =
        serde_json::from_slice(&body[..line])?;
    let column = |field| match field {
        Field::Texts(texts) => Some(Column::Text(texts.into_owned())),
        Field::Array { dtype, shape, bytes } => {
            let bytes = body[line + 1..].get(bytes)?.to_vec();
            Some(Column::Array(Array { dtype, shape: shape.into_owned(), bytes }))
        }
    };
    let fields = fields.into_iter().map(|(name, field)| Some((name.into_owned(), column(field)?)));
    let fields = fields.collect::<Option<_>>().ok_or_else(damaged)?;
    Ok(Block { position, ids: ids.into_owned(), ids_are_rows, fields })
}

pub fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the per-sample rows are damaged")
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::rows::RowLog;

    const LINE: &str = r#"{"position":7,"ids":["a\nb"],"ids_are_rows":false,"fields":{"name":{"texts":["x"]},"output":{"array":{"dtype":"u8","shape":[1,2],"bytes":{"start":0,"end":2}}}}}"#;

    fn by_hand(format: u8, line: &str) -> Vec<u8> {
        let head = [*b"rows", [format, 0, 0, 0], [7, 0, 0, 0], [0; 4]];
        let length = (line.len() as u64 + 3).to_le_bytes();
        [head.as_flattened(), &length, line.as_bytes(), b"\n", &[10, 255]].concat()
    }

    fn block() -> Block {
        let output = Array { dtype: DType::U8, shape: vec![1, 2], bytes: vec![10, 255] };
        let fields = [("name", Column::Text(vec!["x".into()])), ("output", Column::Array(output))];
        let fields = fields.map(|(name, column)| (name.to_owned(), column)).into();
        Block { position: 7, ids: vec!["a\nb".into()], ids_are_rows: false, fields }
    }

    fn read(bytes: &[u8]) -> io::Result<Vec<Block>> {
        let mut log = RowLog::new(&std::env::temp_dir());
        log.write_all(bytes)?;
        log.blocks()?.collect()
    }

    #[test]
    fn a_block_is_stored_as_described_and_may_gain_keys() {
        assert_eq!(encode(&block()).unwrap(), by_hand(1, LINE));
        let later = LINE.replace(r#""ids":"#, r#""new":[1],"ids":"#);
        let later = later.replace(r#""shape":"#, r#""new":{},"shape":"#);
        let both = [by_hand(1, LINE), by_hand(1, &later)].concat();
        assert_eq!(read(&both).unwrap(), [block(), block()]);
    }

    #[test]
    fn a_later_format_is_told_from_damage() {
        let refusal = |bytes: &[u8]| read(bytes).unwrap_err().to_string();
        assert!(refusal(&by_hand(2, LINE)).contains("have format 2"));
        let (whole, beyond) = (by_hand(1, LINE), LINE.replace(r#""end":2"#, r#""end":3"#));
        for bytes in [&whole[1..], &whole[..whole.len() - 1], &by_hand(1, &beyond)] {
            assert!(refusal(bytes).contains("damaged"));
        }
    }
}
