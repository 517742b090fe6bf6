//! What testing any kind of plugin comes down to.

use std::collections::BTreeMap;

use orchestrator_abi::{kind, topic};
use orchestrator_vocabulary::{Declaration, EventKind, Phase};

use super::{Reply, TestEvent, TestSetup};
use crate::boundary::stand_in::{Adopt, Offer, Owned, Puts};
use crate::boundary::{Hooks, deliver};
use crate::{Result, ensure};

pub struct Driver<H> {
    pub hooks: H,
    pub declaration: Declaration,
    /// What its constructor put.
    pub made: Puts,
    pub setup: TestSetup,
    /// What its constructor got.
    offer: Offer,
    adopt: Option<Adopt>,
    /// As its requests have left them.
    rates: BTreeMap<String, f64>,
}

impl<H: Hooks> Driver<H> {
    const IS_BACKGROUND: bool = H::KIND == kind::BACKGROUND_HANDLER;

    pub fn new(setup: &TestSetup, mut offer: Offer, adopt: Option<Adopt>) -> Result<Self> {
        setup.fill(&mut offer)?;
        let (hooks, made) = offer.to(adopt, H::create)?;
        let declared = made.iter().find(|(topic, ..)| *topic == topic::DECLARATION);
        let declaration: Declaration =
            serde_json::from_str(declared.map_or("{}", |(.., json)| &json.text))?;
        for each in &declaration.subscriptions {
            ensure!(each.every > 0, "`every` must be at least 1, for {}", each.event);
        }
        let rates = setup.run_context.learning_rates.clone();
        Ok(Self { hooks, declaration, made, setup: setup.clone(), offer, adopt, rates })
    }

    pub fn work(&mut self, offer: &Offer) -> Result<Puts> {
        Ok(offer.to(self.adopt, |call| self.hooks.work(call))?.1)
    }

    pub fn send(&mut self, event: &TestEvent) -> Result<Reply> {
        use EventKind::*;
        let mut offer = event.offer.clone();
        offer.count = event.count();
        offer.leader = self.setup.run_context.rank == 0;
        let is_offered = match event.kind {
            BatchStart | BatchEnd | GradientsReady => !Self::IS_BACKGROUND,
            OutputsGathered => !Self::IS_BACKGROUND && offer.leader,
            MediaRecorded => Self::IS_BACKGROUND,
            _ => true,
        };
        let mut subscriptions = self.declaration.subscriptions.iter();
        let phase = Phase::from_code(offer.phase);
        if !is_offered || !subscriptions.any(|each| each.wants(event.kind, phase, offer.count)) {
            return Ok(Reply::default());
        }
        let rates = self.rates.iter();
        let rates =
            rates.map(|(name, rate)| (topic::LEARNING_RATE, name.clone(), Owned::number(*rate)));
        let tensors = self.made.iter().filter(|(.., value)| value.tensor.is_some()).cloned();
        for (topic, name, value) in rates.chain(tensors) {
            offer.values.entry((topic, name)).or_insert(value);
        }
        let ((), puts) = offer.to(self.adopt, |call| deliver(&mut self.hooks, call))?;
        let heard = if Self::IS_BACKGROUND { &[][..] } else { &puts };
        let reply = Reply::of(heard, &self.setup)?;
        self.rates.extend(reply.learning_rates.clone());
        Ok(reply)
    }

    pub fn restart(&mut self) -> Result<()> {
        let saved = self.hooks.state().map(|state| state.save()).transpose()?;
        (self.hooks, self.made) = self.offer.to(self.adopt, H::create)?;
        match self.hooks.state().zip(saved).filter(|_| !Self::IS_BACKGROUND) {
            Some((state, saved)) => state.load(&saved),
            None => Ok(()),
        }
    }
}
