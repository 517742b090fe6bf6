//! Reading names that a later version may have added, so that they break nothing already built.

use serde::de::{DeserializeOwned, IntoDeserializer, value};
use serde::{Deserialize, Deserializer};

use crate::{FailureKind, Phase};

fn named<T: DeserializeOwned>(name: String) -> Option<T> {
    T::deserialize(IntoDeserializer::<value::Error>::into_deserializer(name)).ok()
}

pub(crate) fn or_none<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    from: D,
) -> Result<Option<T>, D::Error> {
    Ok(Option::deserialize(from)?.and_then(named))
}

pub(crate) fn phase<'de, D: Deserializer<'de>>(from: D) -> Result<Phase, D::Error> {
    Ok(named(String::deserialize(from)?).unwrap_or(Phase::Test))
}

pub(crate) fn any_phase<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Phase>, D::Error> {
    Ok(Option::deserialize(from)?.map(|name| named(name).unwrap_or(Phase::Test)))
}

pub(crate) fn failure_kind<'de, D: Deserializer<'de>>(from: D) -> Result<FailureKind, D::Error> {
    Ok(named(String::deserialize(from)?).unwrap_or(FailureKind::Error))
}
