//! The state that callers and the background task share, and the staging of a commit.

use std::collections::VecDeque;
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use segmeta_kv::Lock;
use segmeta_model::Clock;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, broadcast, mpsc, oneshot, watch};

use super::replica::note;
use super::{Backend, Layout};
use crate::domain::{AnyMemory, Draft, DraftWrite, Effect};
use crate::gauges::Readings;
use crate::snapshot::State;
use crate::{Error, Result, Tx};

pub(super) type Reply = oneshot::Sender<Result<()>>;

/// Asks a follower to become the owner, now that the lock is ours.
pub(super) type Promotion = (Box<dyn Lock>, Reply);

pub(crate) struct Shared {
    pub(crate) layout: Arc<Layout>,
    pub(crate) clock: Arc<dyn Clock>,
    /// What readers see: always `staging.durable`.
    pub(crate) published: ArcSwap<State>,
    /// Never held across I/O.
    pub(crate) staging: Mutex<Staging>,
    pub(crate) stop: watch::Sender<Option<Error>>,
    pub(crate) readings: Mutex<Readings>,
    pub(crate) promoting: tokio::sync::Mutex<()>,
    pub(super) work: Notify,
    room: Arc<Semaphore>,
}

pub(crate) struct Staging {
    pub(crate) mode: Mode,
    /// The state after every commit that may still become durable.
    pub(crate) staged: Arc<State>,
    pub(crate) durable: Arc<State>,
    pub(crate) memory: Vec<AnyMemory>,
    pub(crate) feeds: Vec<broadcast::Sender<Arc<State>>>,
    pub(super) queue: VecDeque<Pending>,
    /// Callers who wait for the next attempt at recovery.
    pub(super) blocked: Vec<Reply>,
}

pub(crate) enum Mode {
    Owner,
    /// The owner, but an earlier write must be settled or finished before the next is staged.
    Recovering,
    /// The owner, until the queue is empty.
    Closing,
    Follower(mpsc::UnboundedSender<Promotion>),
    Reader,
    Stopped(Error),
}

impl Mode {
    pub(crate) fn require_owner(&self) -> Result<()> {
        match self {
            Self::Owner | Self::Recovering => Ok(()),
            Self::Follower(_) | Self::Reader => Err(Error::ReadOnly),
            Self::Closing => Err(Error::Closed),
            Self::Stopped(reason) => Err(reason.clone()),
        }
    }
}

/// A staged commit. One without writes only waits for those before it.
pub(super) struct Pending {
    /// With whole keys.
    pub(super) writes: Vec<DraftWrite>,
    pub(super) bytes: usize,
    pub(super) result: Published,
    pub(super) reply: Reply,
    pub(super) backend: Arc<Backend>,
    pub(super) place: OwnedSemaphorePermit,
}

/// What a commit leaves behind when it becomes durable.
pub(super) struct Published {
    pub(super) state: Arc<State>,
    pub(super) effects: Vec<Effect>,
}

impl Shared {
    pub(crate) fn new(
        state: State,
        mode: Mode,
        clock: Arc<dyn Clock>,
        queue_capacity: usize,
    ) -> Self {
        let (layout, state) = (state.layout.clone(), Arc::new(state));
        let staging = Staging {
            mode,
            staged: state.clone(),
            durable: state.clone(),
            memory: layout.domains.iter().map(|domain| (domain.memory)()).collect(),
            feeds: Vec::new(),
            queue: VecDeque::new(),
            blocked: Vec::new(),
        };
        Self {
            layout,
            clock,
            published: ArcSwap::new(state),
            staging: Mutex::new(staging),
            stop: watch::Sender::default(),
            readings: Mutex::default(),
            promoting: tokio::sync::Mutex::default(),
            work: Notify::new(),
            room: Arc::new(Semaphore::new(queue_capacity.clamp(1, Semaphore::MAX_PERMITS))),
        }
    }

    pub(crate) async fn commit<T>(
        &self,
        backend: &Arc<Backend>,
        edit: impl FnOnce(&mut Tx<'_>) -> Result<T>,
    ) -> Result<T> {
        let place = self.room.clone().acquire_owned().await.map_err(|_| Error::Closed)?;
        let (output, answer) = loop {
            let (reply, answer) = oneshot::channel();
            {
                let mut staging = self.staging.lock();
                staging.mode.require_owner()?;
                if matches!(staging.mode, Mode::Owner) {
                    let (output, draft) = self.stage(&mut staging, edit);
                    if Arc::ptr_eq(&staging.staged, &staging.durable) {
                        return output;
                    }
                    let result =
                        Published { state: staging.staged.clone(), effects: draft.effects };
                    let bytes = draft.writes.iter().map(|drafted| drafted.write.size()).sum();
                    let backend = backend.clone();
                    staging.queue.push_back(Pending {
                        writes: draft.writes,
                        bytes,
                        result,
                        reply,
                        backend,
                        place,
                    });
                    break (output, answer);
                }
                staging.blocked.push(reply);
            }
            self.work.notify_one();
            answer.await.unwrap_or(Err(Error::Closed))?;
        };
        self.work.notify_one();
        let cut_off =
            |_| Err(Error::OutcomeUnknown("the store's writer stopped during the write".into()));
        answer.await.unwrap_or_else(cut_off)?;
        output
    }

    /// Runs `edit` on a copy of the staged state, which replaces it only if there is something to
    /// write. So an error or a panic leaves no trace.
    fn stage<T>(
        &self,
        staging: &mut Staging,
        edit: impl FnOnce(&mut Tx<'_>) -> Result<T>,
    ) -> (Result<T>, Draft) {
        let state = State::clone(&staging.staged);
        let mut tx =
            Tx { state, draft: Draft::default(), memory: &staging.memory, clock: &*self.clock };
        let output = edit(&mut tx).and_then(|output| {
            tx.draft.writes.iter().try_for_each(|write| self.layout.admit(write))?;
            Ok(output)
        });
        let Tx { mut state, mut draft, .. } = tx;
        if output.is_err() || draft.writes.is_empty() {
            return (output, Draft::default());
        }
        for DraftWrite { write, .. } in &mut draft.writes {
            write.key = self.layout.key(&write.key);
            if state.damage.undecodable.contains_key(&write.key) {
                Arc::make_mut(&mut state.damage).undecodable.remove(&write.key);
            }
        }
        for (key, reason) in draft.undecodable.drain(..) {
            note(&mut state.damage, &key, reason);
        }
        state.number = state.number.wrapping_add(1);
        staging.staged = Arc::new(state);
        (output, draft)
    }

    /// Makes durable commits visible. Returns the states that they replace, for the caller to
    /// free outside the lock.
    #[must_use]
    pub(super) fn publish(
        &self,
        staging: &mut Staging,
        commits: impl IntoIterator<Item = Published>,
    ) -> Vec<Arc<State>> {
        let mut replaced = Vec::new();
        for Published { state, effects } in commits {
            if !Arc::ptr_eq(&state, &staging.durable) {
                effects.into_iter().for_each(|effect| effect(&mut staging.memory));
                replaced.push(std::mem::replace(&mut staging.durable, state));
            }
        }
        if !replaced.is_empty() {
            self.published.store(staging.durable.clone());
            // After the store, so that a subscriber's next snapshot is no older than its feed.
            for state in replaced[1..].iter().chain([&staging.durable]) {
                staging.feeds.retain(|feed| feed.send(state.clone()).is_ok());
            }
        }
        replaced
    }

    /// Ends all writing and following. The first reason stands.
    pub(super) fn halt(&self, reason: Error) {
        let mut staging = self.staging.lock();
        if matches!(staging.mode, Mode::Stopped(_)) {
            return;
        }
        if !matches!(reason, Error::Closed) {
            tracing::warn!(%reason, "the store has stopped");
        }
        staging.mode = Mode::Stopped(reason.clone());
        staging.feeds.clear();
        let mut replies = std::mem::take(&mut staging.blocked);
        replies.extend(staging.queue.drain(..).map(|pending| pending.reply));
        drop(staging);
        self.stop.send_replace(Some(reason.clone()));
        answer(replies, &Err(reason));
    }

    /// Lets the queue drain, then stops.
    pub(crate) async fn close(&self) {
        let mut stop = self.stop.subscribe();
        let is_draining = {
            let mode = &mut self.staging.lock().mode;
            if matches!(mode, Mode::Owner) {
                *mode = Mode::Closing;
            }
            matches!(mode, Mode::Closing)
        };
        if is_draining {
            self.work.notify_one();
            let _ = stop.wait_for(Option::is_some).await;
        }
        self.halt(Error::Closed);
    }
}

pub(super) fn answer(replies: Vec<Reply>, result: &Result<()>) {
    for reply in replies {
        // The caller may have stopped waiting.
        let _ = reply.send(result.clone());
    }
}

/// A background task's hold on the store. However the task ends, no caller is left waiting.
pub(super) struct Duty(pub(super) Arc<Shared>);

impl Drop for Duty {
    fn drop(&mut self) {
        self.0.halt(Error::Closed);
    }
}
