//! A model or a handler behind the C ABI.

use std::sync::Arc;

use orchestrator_loader::{Instance, NoticeView};
use orchestrator_protocol::message::Notice;
use orchestrator_vocabulary::Declaration;

use super::views::{EventView, StepView};
use crate::parts::{Event, Handler, Model, ModelStep, Result};

pub struct Plugin {
    instance: Instance,
    declaration: Declaration,
}

impl From<(Instance, Declaration)> for Plugin {
    fn from((instance, declaration): (Instance, Declaration)) -> Self {
        Self { instance, declaration }
    }
}

impl Model for Plugin {
    fn step(&mut self, step: &mut ModelStep) -> Result<()> {
        Ok(self.instance.work(step.moment, &mut StepView::new(step))?)
    }
}

impl Handler for Plugin {
    fn declaration(&self) -> Declaration {
        self.declaration.clone()
    }

    fn on_event(&mut self, event: &mut Event) -> Result<()> {
        Ok(self.instance.on_event(event.moment, &mut EventView::new(event))?)
    }

    fn on_notice(&mut self, notice: &Notice, leader: bool) -> Result<()> {
        Ok(NoticeView::deliver(
            notice,
            &mut self.instance,
            &self.declaration.subscriptions,
            leader,
        )?)
    }

    fn save_state(&mut self) -> Result<Option<Arc<str>>> {
        Ok(self.instance.save_state()?)
    }

    fn load_state(&mut self, state: &Arc<str>) -> Result<()> {
        Ok(self.instance.load_state(state)?)
    }

    fn destroy(self: Box<Self>) -> Result<()> {
        Ok(self.instance.destroy()?)
    }
}
