use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;

/// What a plugin keeps in checkpoints: any type that serde can write and read back.
pub trait State {
    fn save(&self) -> Result<String>;
    fn load(&mut self, saved: &str) -> Result<()>;
}

// RON rather than JSON, which loses the infinity that a "best so far" usually starts from.
impl<T: Serialize + DeserializeOwned> State for T {
    fn save(&self) -> Result<String> {
        Ok(ron::to_string(self)?)
    }

    fn load(&mut self, saved: &str) -> Result<()> {
        *self = ron::from_str(saved)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_come_back_with_the_same_bits() {
        let values = vec![f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 0.1 + 0.2, -0.0, 5e-324];
        let mut loaded: Vec<f64> = Vec::new();
        loaded.load(&values.save().unwrap()).unwrap();
        let bits = |values: &[f64]| values.iter().map(|value| value.to_bits()).collect::<Vec<_>>();
        assert_eq!(bits(&loaded), bits(&values));
    }
}
