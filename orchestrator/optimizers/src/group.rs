//! Parameters that one call of a kernel can update together.

use orchestrator_torch_ext::{Error, Result, foreach};
use tch::{Device, Kind, Tensor};

use crate::Parameter;
use crate::state::Layout;

/// Its members share a device, a type and the numbers of their state. So a parameter that has
/// missed some steps is in another group, and every coefficient of an update is one number.
pub struct Group<'a> {
    pub parameters: Vec<&'a Tensor>,
    pub gradients: Vec<&'a Tensor>,
    members: Vec<&'a Parameter>,
    layout: &'a Layout,
    home: (Device, Kind),
    /// As they were before this update.
    numbers: Vec<f64>,
}

impl<'a> Group<'a> {
    /// Sorts the parameters that have a gradient into groups.
    pub fn all(
        layout: &'a Layout,
        parameters: &'a [Parameter],
        gradients: &'a [Option<Tensor>],
    ) -> Result<Vec<Self>> {
        if gradients.len() != parameters.len() {
            let (expected, found) = (parameters.len(), gradients.len());
            return Err(Error::new(format!("expected {expected} gradients, but got {found}")));
        }
        let numbers: Vec<_> = parameters.iter().flat_map(|parameter| &parameter.numbers).collect();
        let numbers = foreach::numbers(&numbers)?;
        let rows = parameters.iter().zip(gradients).zip(numbers.chunks(layout.numbers.len()));

        let mut groups: Vec<Self> = Vec::new();
        for ((parameter, gradient), numbers) in rows {
            let Some(gradient) = gradient else { continue };
            check_shape(parameter, gradient)?;
            let home = (parameter.tensor.device(), parameter.tensor.kind());
            let found = groups.iter().position(|g| g.home == home && g.numbers == numbers);
            let index = found.unwrap_or_else(|| {
                groups.push(Self::empty(layout, home, numbers.to_vec()));
                groups.len() - 1
            });
            let group = &mut groups[index];
            group.parameters.push(&parameter.tensor);
            group.gradients.push(gradient);
            group.members.push(parameter);
        }
        Ok(groups)
    }

    fn empty(layout: &'a Layout, home: (Device, Kind), numbers: Vec<f64>) -> Self {
        Self { parameters: vec![], gradients: vec![], members: vec![], layout, home, numbers }
    }

    /// Each member's buffer of that name; none if the optimizer doesn't keep it.
    pub fn buffers(&self, key: &str) -> Vec<&'a Tensor> {
        let Some(index) = self.layout.buffers.iter().position(|entry| entry.0 == key) else {
            return Vec::new();
        };
        self.members.iter().map(|member| &member.buffers[index]).collect()
    }

    /// Copies of `tensors`, in the members' scratch tensors of that number.
    pub fn copies(&self, scratch: usize, tensors: &[&Tensor]) -> Result<Vec<&'a Tensor>> {
        let copies = Vec::from_iter(self.members.iter().map(|member| &member.scratch[scratch]));
        foreach::copy(&copies, tensors).map(|()| copies)
    }

    pub fn counter(&self) -> &'a Tensor {
        &self.members[0].counter
    }

    /// Counts this update, and returns its number, from 1.
    pub fn count_step(&self) -> Result<f64> {
        let step = self.number("step") + 1.0;
        self.set_number("step", step)?;
        Ok(step)
    }

    /// As it was before this update.
    pub fn number(&self, key: &str) -> f64 {
        self.numbers[self.number_index(key)]
    }

    pub fn set_number(&self, key: &str, value: f64) -> Result<()> {
        let index = self.number_index(key);
        let numbers: Vec<_> = self.members.iter().map(|member| &member.numbers[index]).collect();
        foreach::fill(&numbers, value)
    }

    fn number_index(&self, key: &str) -> usize {
        let found = self.layout.numbers.iter().position(|entry| entry.0 == key);
        found.expect("a rule asks only for the numbers in its layout")
    }
}

fn check_shape(parameter: &Parameter, gradient: &Tensor) -> Result<()> {
    let (name, expected, found) = (&parameter.name, parameter.tensor.size(), gradient.size());
    if found == expected {
        return Ok(());
    }
    Err(Error::new(format!("`{name}` has shape {expected:?}, but its gradient has {found:?}")))
}
