//! Reading a plugin's table, so that a wrong key or value is refused by name.

use orchestrator_vocabulary::{Invalid, in_plain_words, unknown_name};
use serde::de::{self, DeserializeOwned, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};

/// The parameters of a plugin that takes none.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct NoParameters {}

pub(crate) fn parse<P: DeserializeOwned>(json: &str) -> Result<P, Invalid> {
    let table: serde_json::Value =
        serde_json::from_str(json).map_err(|error| Invalid::new("", error.to_string()))?;
    let mut unknown = None;
    let mut note = |path: serde_ignored::Path| {
        unknown.get_or_insert_with(|| path.to_string().replace(".?", ""));
    };
    let parsed =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(&table, &mut note));
    // A misspelt key usually shows as a missing one too; the misspelling is the better message.
    if let Some(key) = unknown {
        let message = match key.contains('.') {
            true => "unknown key".to_owned(),
            false => unknown_name("key", &key, field_names::<P>()),
        };
        return Err(Invalid::new(key, message));
    }
    parsed.map_err(|error| {
        let key = error.path().to_string();
        Invalid::new(key.trim_start_matches('.'), in_plain_words(&error.inner().to_string()))
    })
}

/// Serde names a struct's fields when it asks for one.
fn field_names<P: DeserializeOwned>() -> &'static [&'static str] {
    struct Listener<'a>(&'a mut &'static [&'static str]);

    impl<'de> de::Deserializer<'de> for Listener<'_> {
        type Error = de::value::Error;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
            Err(de::Error::custom("only listening"))
        }

        fn deserialize_struct<V: Visitor<'de>>(
            self,
            _: &'static str,
            fields: &'static [&'static str],
            visitor: V,
        ) -> Result<V::Value, Self::Error> {
            *self.0 = fields;
            self.deserialize_any(visitor)
        }

        forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
            unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }

    let mut fields: &[&str] = &[];
    let _ = P::deserialize(Listener(&mut fields));
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Deserialize, PartialEq)]
    struct Layers {
        hidden: Vec<u32>,
    }

    #[test]
    fn a_misspelt_key_is_named_with_the_nearest() {
        let refusal = parse::<Layers>(r#"{"hiden": [1]}"#).unwrap_err();
        assert_eq!(refusal, Invalid::new("hiden", "unknown key `hiden`; did you mean `hidden`?"));
    }

    #[test]
    fn a_wrong_type_is_named_by_its_path() {
        assert_eq!(parse::<Layers>(r#"{"hidden": [1, "x"]}"#).unwrap_err().key, "hidden[1]");
        assert_eq!(parse::<Layers>(r#"{"hidden": [1]}"#), Ok(Layers { hidden: vec![1] }));
    }
}
