//! The last commit: all that a checkpoint needs, readable without the loop's thread or any plugin.
//!
//! A tensor that only the engine's own update changes is held as it is, and `updating` covers the
//! moments when it is ahead of the commit. One that plugin code may touch in between is held as a
//! copy. So no plugin ever runs while this state is unsound.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use orchestrator_store::checkpoint::{
    Contents, FROZEN_FILE, MODEL_FILE, Manifest, OPTIMIZER_FILE, Origin, Piece, ROWS_FILE,
};
use orchestrator_store::progress::Progress;
use orchestrator_store::rows::RowLog;
use orchestrator_torch_ext::foreach;
use tch::Tensor;

use super::files::pieces;
use crate::parts::{Alias, Result, names_of};

pub struct Held {
    name: String,
    live: Tensor,
    copy: Option<Tensor>,
    role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Changing,
    /// A frozen parameter that nothing has changed.
    Constant,
    /// Of an optimizer that may replace it.
    Replaceable,
}

impl Held {
    pub fn new((name, live): &(String, Tensor), as_copy: bool) -> Self {
        Self {
            name: name.clone(),
            live: live.detach(),
            copy: as_copy.then(|| live.detach().copy()),
            role: Role::Changing,
        }
    }

    pub fn constant(named: &(String, Tensor)) -> Self {
        Self { role: Role::Constant, ..Self::new(named, false) }
    }

    pub fn replaceable(named: &(String, Tensor)) -> Self {
        Self { role: Role::Replaceable, ..Self::new(named, true) }
    }

    /// Held as `copy`, which the caller may read too.
    pub fn with_copy((name, live): &(String, Tensor), copy: &Tensor) -> Self {
        Self {
            name: name.clone(),
            live: live.detach(),
            copy: Some(copy.shallow_clone()),
            role: Role::Changing,
        }
    }
}

pub struct Commit {
    pub progress: Progress,
    pub origin: Origin,
    pub rows: RowLog,
    pub files: BTreeMap<&'static str, Vec<Held>>,
    /// A tied tensor is held once, and written under each of its names, as PyTorch expects.
    pub aliases: Vec<Alias>,
}

#[derive(Default)]
pub struct CommittedState {
    inner: Mutex<Inner>,
    changed: Condvar,
    frozen: AtomicBool,
}

#[derive(Default)]
struct Inner {
    committed: Option<Commit>,
    updating: bool,
    loop_has_ended: bool,
    /// Whether the control thread waits on `changed`; waking nobody would cost each step a system call.
    is_watched: bool,
}

/// The loop's side.
impl CommittedState {
    pub fn fill(&self, committed: Commit) {
        self.lock().committed = Some(committed);
    }

    pub fn is_filled(&self) -> bool {
        self.lock().committed.is_some()
    }

    pub fn park_if_frozen(&self) {
        while self.is_frozen() {
            std::thread::park();
        }
    }

    pub fn is_frozen(&self) -> bool {
        self.frozen.load(SeqCst)
    }

    /// Until the next commit, the held tensors are ahead of it.
    pub fn begin_update(&self) {
        self.lock_unless_frozen().updating = true;
    }

    /// From now on the frozen parameters are held as copies, like any that a plugin may change.
    pub fn stop_trusting_constants(&self) {
        let mut inner = self.lock_unless_frozen();
        let held =
            inner.committed.iter_mut().flat_map(|commit| commit.files.values_mut().flatten());
        for held in held.filter(|held| held.role == Role::Constant) {
            (held.copy, held.role) = (Some(held.live.copy()), Role::Changing);
        }
    }

    /// `replacements` take the place of all the replaceable tensors.
    pub fn commit(
        &self,
        progress: &Progress,
        rows: &RowLog,
        tensors_changed: bool,
        replacements: Option<Vec<Held>>,
    ) -> Result<()> {
        let mut inner = self.lock_unless_frozen();
        inner.updating = true;
        if let Some(committed) = &mut inner.committed {
            if let Some((new, file)) = replacements.zip(committed.files.get_mut(OPTIMIZER_FILE)) {
                file.retain(|held| held.role != Role::Replaceable);
                file.extend(new);
            }
            if tensors_changed {
                let held = committed.files.values().flatten();
                let (copies, live): (Vec<_>, Vec<_>) =
                    held.filter_map(|held| Some((held.copy.as_ref()?, &held.live))).unzip();
                foreach::copy(&copies, &live)?;
            }
            committed.progress.clone_from(progress);
            committed.rows.clone_from(rows);
        }
        inner.updating = false;
        if inner.is_watched {
            self.changed.notify_all();
        }
        Ok(())
    }

    /// Lets `work` put other values in the model's tensors, and then puts the committed ones back.
    /// The constants are spared that copy if `work` leaves them their values.
    pub fn lend_model<R>(
        &self,
        keeps_constants: bool,
        work: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        fn model(inner: &mut Inner) -> impl Iterator<Item = &mut Held> {
            let files = inner.committed.iter_mut().flat_map(|committed| &mut committed.files);
            files.filter(|(name, _)| [MODEL_FILE, FROZEN_FILE].contains(name)).flat_map(|it| it.1)
        }
        let keep = |held: &mut Held| {
            held.copy.is_none()
                && !(keeps_constants && held.role == Role::Constant)
                && held.copy.replace(held.live.copy()).is_none()
        };
        let is_temporary: Vec<bool> = model(&mut self.lock_unless_frozen()).map(keep).collect();
        let result = work()?;
        for (held, is_temporary) in model(&mut self.lock_unless_frozen()).zip(is_temporary) {
            held.copy.iter().try_for_each(|copy| held.live.f_copy_(copy))?;
            held.copy.take_if(|_| is_temporary);
        }
        Ok(result)
    }

    pub fn loop_has_ended(&self) {
        self.lock().loop_has_ended = true;
        self.changed.notify_all();
    }

    /// An update that has begun is let through to its commit.
    fn lock_unless_frozen(&self) -> MutexGuard<'_, Inner> {
        let inner = self.lock();
        if !self.is_frozen() || inner.updating {
            return inner;
        }
        drop(inner);
        loop {
            std::thread::park();
        }
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The control thread's side.
impl CommittedState {
    /// A loop that is frozen never ends, so it isn't waited for.
    pub fn wait_for_loop(&self, patience: Duration) {
        drop(self.wait(patience, |_| self.is_frozen()));
    }

    /// Gives the loop until `catch_up` to reach the commit `at`, and then stops it for good. Gives
    /// the commit that can be saved; there is none if the loop failed in the middle of an
    /// update.
    pub fn freeze(&self, at: u64, catch_up: Duration) -> Option<u64> {
        let commit =
            |inner: &Inner| inner.committed.as_ref().map(|committed| committed.progress.commit);
        let inner = self.wait(catch_up, |inner| commit(inner).is_none_or(|commit| commit >= at));
        self.frozen.store(true, SeqCst);
        let inner = self.changed.wait_while(inner, |inner| inner.updating && !inner.loop_has_ended);
        let inner = inner.unwrap_or_else(PoisonError::into_inner);
        commit(&inner).filter(|_| !inner.updating)
    }

    pub fn progress(&self) -> Progress {
        self.lock()
            .committed
            .as_ref()
            .map(|committed| committed.progress.clone())
            .unwrap_or_default()
    }

    pub fn with_contents<R>(&self, read: impl FnOnce(&dyn Contents) -> R) -> Option<R> {
        let inner = self.lock();
        inner.committed.as_ref().filter(|_| !inner.updating).map(|committed| read(committed))
    }

    /// The loop's own reading: it must not start a save that the control thread's could overlap.
    pub fn with_contents_unless_frozen<R>(
        &self,
        read: impl FnOnce(&dyn Contents) -> R,
    ) -> Option<R> {
        self.lock_unless_frozen().committed.as_ref().map(|committed| read(committed))
    }

    fn wait(
        &self,
        patience: Duration,
        is_enough: impl Fn(&Inner) -> bool,
    ) -> MutexGuard<'_, Inner> {
        let mut inner = self.lock();
        inner.is_watched = true;
        let waited = self.changed.wait_timeout_while(inner, patience, |inner| {
            !inner.loop_has_ended && !is_enough(inner)
        });
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

impl Contents for Commit {
    fn manifest(&self) -> Manifest {
        Manifest::new(self.progress.clone(), self.origin.clone())
    }

    fn file_names(&self) -> Vec<String> {
        let rows = (!self.rows.is_empty()).then_some(ROWS_FILE);
        self.files.keys().copied().chain(rows).map(Into::into).collect()
    }

    fn write_file(&self, name: &str, out: &mut dyn Write) -> io::Result<()> {
        self.pieces(name)?.iter().try_for_each(|piece| (piece.write)(out))
    }

    fn pieces<'a>(&'a self, name: &'a str) -> io::Result<Vec<Piece<'a>>> {
        let Some(file) = self.files.get(name) else {
            let write = Box::new(|out: &mut dyn Write| self.rows.write_to(out));
            return Ok(vec![Piece { constant_bytes: None, write }]);
        };
        let named = file.iter().flat_map(|held| {
            let tensor = held.copy.as_ref().unwrap_or(&held.live);
            names_of(&held.name, &self.aliases)
                .map(move |name| (name, tensor, held.role == Role::Constant))
        });
        pieces(named)
    }
}
