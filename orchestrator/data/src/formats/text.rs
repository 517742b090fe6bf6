//! From a text file's bytes to UTF-8 whose lines end in a line feed.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use memchr::{memchr, memchr_iter, memchr2_iter};

use crate::error::{DataError, Result, quoted};
use crate::limits::{BYTES_IN_MEMORY, GIB};
use crate::reading::Reading;
use crate::threads;

/// Less than this isn't worth a thread.
pub(super) const BYTES_PER_THREAD: usize = 1 << 20;

pub(super) fn decode<'a>(bytes: &'a [u8], reading: &Reading) -> Result<Cow<'a, str>> {
    let is_plain = || memchr(0, bytes).is_none() && str::from_utf8(bytes).is_ok();
    if bytes.len() as u64 > BYTES_IN_MEMORY && !is_plain() {
        return Err(reading.fault(format!("a text file of more than {GIB} GiB must be UTF-8")));
    }
    let asked = reading.options.encoding.as_ref().map(|name| {
        let plain = name.to_lowercase().replace("latin-1", "latin1").replace("utf-8-sig", "utf-8");
        Encoding::for_label_no_replacement(plain.as_bytes()).ok_or_else(|| {
            DataError::at_key("encoding", format!("unknown encoding {}", quoted(name)))
        })
    });
    let (encoding, bytes) = match (Encoding::for_bom(bytes), asked.transpose()?, bytes) {
        (Some((encoding, mark)), ..) => (Some(encoding), &bytes[mark..]),
        (None, Some(encoding), _) => (Some(encoding), bytes),
        (None, None, [1..=255, 0, 1..=255, 0, ..]) => (Some(UTF_16LE), bytes),
        (None, None, [0, 1..=255, 0, 1..=255, ..]) => (Some(UTF_16BE), bytes),
        (None, None, _) => (None, bytes),
    };
    let tried = encoding.unwrap_or(UTF_8);
    let text = match tried.decode_without_bom_handling_and_without_replacement(bytes) {
        Some(text) => text,
        // Proper UTF-8 elsewhere in the file means that Windows-1252 would garble that part.
        None if encoding.is_none() && !has_multibyte_utf8(bytes) && memchr(0, bytes).is_none() => {
            reading.note("is not UTF-8, so it was read as Windows-1252; `encoding` says otherwise");
            WINDOWS_1252.decode_without_bom_handling(bytes).0
        }
        None if encoding.is_none() && memchr(0, bytes).is_some() => {
            return Err(
                reading.fault("is not text, nor Parquet, tar, NPY, NPZ, safetensors or IDX")
            );
        }
        None => {
            let lossy = tried.decode_without_bom_handling(bytes).0;
            let line = line_at(&lossy, lossy.find(char::REPLACEMENT_CHARACTER).unwrap_or(0));
            let message = format!(
                "row {line} is not valid {}; save it as UTF-8, or set `encoding`",
                tried.name()
            );
            return Err(reading.fault(message).with_key("encoding"));
        }
    };
    let is_odd = |at: usize| !text[at..].starts_with("\r\n");
    let has_oddity =
        |start, piece: &[u8]| memchr2_iter(0, b'\r', piece).any(|at| is_odd(start + at));
    if !any_piece(&text, has_oddity) {
        return Ok(text);
    }
    if let Some(at) = memchr(0, text.as_bytes()) {
        let line = line_at(&text, at);
        return Err(
            reading.fault(format!("row {line} has a zero byte: the file is damaged, or not text"))
        );
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n").into())
}

/// Searches a long text on several threads. `holds` gets a piece's offset and its bytes.
pub(super) fn any_piece(text: &str, holds: impl Fn(usize, &[u8]) -> bool + Sync) -> bool {
    let offset = |block: usize| text.len().min(block * BYTES_PER_THREAD);
    let search = |block| holds(offset(block), &text.as_bytes()[offset(block)..offset(block + 1)]);
    threads::map(text.len().div_ceil(BYTES_PER_THREAD), search).contains(&true)
}

fn has_multibyte_utf8(bytes: &[u8]) -> bool {
    bytes.utf8_chunks().any(|chunk| !chunk.valid().is_ascii())
}

/// The line, from 1, that the byte at `offset` is on.
pub(super) fn line_at(text: &str, offset: usize) -> usize {
    1 + memchr_iter(b'\n', &text.as_bytes()[..offset]).count()
}
