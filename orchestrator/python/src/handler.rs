//! A handler in Python. A model and a loss are one too.

use std::sync::Arc;

use orchestrator_engine::native::EventView;
use orchestrator_engine::parts::{Event, Handler, Loss, Result, Stop};
use orchestrator_loader::{NoticeView, read_declaration};
use orchestrator_protocol::message::Notice;
use orchestrator_toolbox::loss::Terms;
use orchestrator_vocabulary::Declaration;
use pyo3::intern;
use pyo3::prelude::*;
use tch::Tensor;

use crate::call::deliver;
use crate::failure::{CONSTRUCTOR, Object};
use crate::tensors::{terms_from_python, to_python};

pub struct Part {
    pub object: Object,
    declaration: Declaration,
}

impl Part {
    pub fn new(object: Object) -> Result<Self> {
        let declaration = declaration_of(&object)?;
        Ok(Self { object, declaration })
    }
}

pub fn declaration_of(object: &Object) -> Result<Declaration> {
    let json: String = object.call(CONSTRUCTOR, |it| it.call_method0("declaration")?.extract())?;
    read_declaration(&json).map_err(Stop::error)
}

impl Handler for Part {
    fn declaration(&self) -> Declaration {
        self.declaration.clone()
    }

    fn on_event(&mut self, event: &mut Event) -> Result<()> {
        let (moment, mut view) = (event.moment, EventView::new(event));
        let hook = moment.event.map_or("an event", |event| event.name());
        self.object.call(hook, |it| deliver(it, moment, &mut view))
    }

    fn on_notice(&mut self, notice: &Notice, leader: bool) -> Result<()> {
        let wanted = NoticeView::if_wanted(notice, &self.declaration.subscriptions, leader);
        let Some((moment, mut view)) = wanted else { return Ok(()) };
        self.object.call(notice.event.name(), |it| deliver(it, &moment, &mut view))
    }

    fn save_state(&mut self) -> Result<Option<Arc<str>>> {
        self.object.call("saving its state", |it| {
            let text: Option<String> =
                it.call_method0(intern!(it.py(), "save_state"))?.extract()?;
            Ok(text.map(Into::into))
        })
    }

    fn load_state(&mut self, state: &Arc<str>) -> Result<()> {
        self.object.call("loading its state", |it| {
            it.call_method1(intern!(it.py(), "load_state"), (&**state,)).map(drop)
        })
    }

    fn destroy(self: Box<Self>) -> Result<()> {
        self.object.call("its destructor", |it| it.call_method0("close").map(drop))
    }
}

impl Loss for Object {
    fn compute(&self, output: &Tensor, target: &Tensor) -> Result<Terms> {
        self.call("step", |it| {
            let pair = (to_python(it.py(), output)?, to_python(it.py(), target)?);
            terms_from_python(&it.call_method1(intern!(it.py(), "compute"), pair)?)
        })
    }
}
