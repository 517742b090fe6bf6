//! The optimizers whose state is made as updates go. Its tensors join the optimizer's file, and
//! its text lies with the plugins' states.

use std::path::Path;

use orchestrator_store::progress::Progress;

use super::load::read_tensors;
use crate::parts::{LazyState, Named, Result};

#[derive(Default)]
pub struct LazyStates<'a> {
    members: Vec<(&'a str, Box<dyn LazyState>)>,
    /// As last saved, and named `OPTIMIZER.KEY`.
    pub tensors: Named,
}

impl<'a> LazyStates<'a> {
    pub fn new(members: impl Iterator<Item = (&'a str, Box<dyn LazyState>)>) -> Self {
        Self { members: members.collect(), tensors: Named::new() }
    }

    /// Gives whether the tensors are others than before.
    pub fn save(&mut self, progress: &mut Progress) -> Result<bool> {
        let mut tensors = Named::new();
        for (name, member) in &self.members {
            let saved = member.save()?;
            progress.plugins.insert(format!("optimizers.{name}"), saved.text);
            if saved.rate.is_some() {
                progress.schedules.entry(name.to_string()).or_default().rate = saved.rate;
            }
            tensors
                .extend(saved.tensors.into_iter().map(|(key, it)| (format!("{name}.{key}"), it)));
        }
        let mut pairs = tensors.iter().zip(&self.tensors);
        let are_same = tensors.len() == self.tensors.len()
            && pairs.all(|(new, old)| new.0 == old.0 && new.1.is_set_to(&old.1));
        if !are_same {
            // Handles of our own, which stay on this memory whatever is done to the optimizer's.
            self.tensors = tensors.into_iter().map(|(name, it)| (name, it.detach())).collect();
        }
        Ok(!are_same)
    }

    pub fn load(&mut self, saved: &Progress, file: &Path) -> Result<()> {
        for (name, member) in &self.members {
            if let Some(text) = saved.plugins.get(&format!("optimizers.{name}")) {
                member.load(text, read_tensors(file, &format!("{name}."))?)?;
            }
        }
        self.save(&mut Progress::default()).map(drop)
    }
}
