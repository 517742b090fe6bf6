//! JSON for people to read: indented, but with each row of a matrix on one line.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{CompactFormatter, Formatter, PrettyFormatter, Serializer};

pub fn to_indented(value: &impl Serialize) -> io::Result<String> {
    let mut bytes = Vec::new();
    value.serialize(&mut Serializer::with_formatter(&mut bytes, RowsOnOneLine::default()))?;
    String::from_utf8(bytes).map_err(io::Error::other)
}

#[derive(Default)]
struct RowsOnOneLine {
    indented: PrettyFormatter<'static>,
    /// Of each array or object that is open: whether it is an array.
    open: Vec<bool>,
}

macro_rules! delegate {
    ($($method:ident($($first:ident)?) $(opens $opens:literal)? $(closes $closes:literal)?;)*) => {$(
        fn $method<W: ?Sized + Write>(&mut self, out: &mut W $(, $first: bool)?) -> io::Result<()> {
            $(self.open.push($opens);)?
            let is_in_row = self.open.windows(2).any(|pair| pair == [true, true]);
            $(self.open.pop_if(|is_array| *is_array == $closes);)?
            match is_in_row {
                true => CompactFormatter.$method(out $(, $first)?),
                false => self.indented.$method(out $(, $first)?),
            }
        }
    )*};
}

impl Formatter for RowsOnOneLine {
    delegate! {
        begin_array() opens true;
        end_array() closes true;
        begin_array_value(first);
        end_array_value();
        begin_object() opens false;
        end_object() closes false;
        begin_object_key(first);
        begin_object_value();
        end_object_value();
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_rows_stay_on_one_line() {
        let json =
            super::to_indented(&serde_json::json!({ "a": [[1, 2], [3]], "b": [4] })).unwrap();
        assert_eq!(json, "{\n  \"a\": [\n    [1,2],\n    [3]\n  ],\n  \"b\": [\n    4\n  ]\n}");
    }
}
