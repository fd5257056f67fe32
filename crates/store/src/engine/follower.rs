//! A follower's one background task: it applies a watch, until it becomes the writer.

use std::sync::{Arc, Weak};

use futures::{FutureExt, StreamExt};
use segmeta_kv::{KeyRange, KvError, Page, Pages};
use tokio::sync::mpsc;

use super::replica::Progress;
use super::staging::{Duty, Promotion, Published};
use super::{Backend, Mode, Owner, RETRY_PAUSE, Replica, Writer};
use crate::{Error, Result, Store};

pub(crate) struct Follower {
    duty: Duty,
    backend: Weak<Backend>,
    replica: Replica,
    changes: Source,
}

/// Where the next changes will come from.
enum Source {
    Watch(Pages),
    NewWatch,
    Reload,
}

impl Follower {
    pub(crate) fn new(store: &Store, replica: Replica, changes: Pages) -> Self {
        let (duty, backend) = (Duty(store.shared.clone()), Arc::downgrade(&store.backend));
        Self { duty, backend, replica, changes: Source::Watch(changes) }
    }

    pub(crate) async fn run(mut self, mut promotions: mpsc::UnboundedReceiver<Promotion>) {
        let Some(dropped) = self.backend.upgrade().map(|backend| backend.dropped()) else { return };
        let mut dropped = dropped.boxed();
        let reason = loop {
            let promotion = tokio::select! {
                biased;
                () = &mut dropped => return,
                promotion = promotions.recv() => promotion,
                step = self.step_patiently() => match step {
                    Ok(()) => continue,
                    Err(reason) => break reason,
                },
            };
            // The sender goes when the store is closed.
            let (Some((lock, reply)), Some(backend)) = (promotion, self.backend.upgrade()) else {
                return;
            };
            match self.take_over(&backend).await {
                Ok(owner) => {
                    let Self { duty, replica, changes, .. } = self;
                    drop((replica, changes));
                    let writer = Writer::new(duty.0.clone(), &backend, owner, lock);
                    let promoted = become_owner(&mut duty.0.staging.lock().mode);
                    if promoted.is_err() {
                        // `close` came too early to find the lock.
                        backend.release().await;
                    }
                    drop(backend);
                    let _ = reply.send(promoted);
                    return writer.run().await;
                }
                Err(error) => {
                    lock.release().await;
                    let _ = reply.send(Err(error));
                }
            }
        };
        self.duty.0.halt(reason);
    }

    /// Shuts out the old owner, catches up with all that it wrote, and finishes its journal.
    async fn take_over(&mut self, backend: &Backend) -> Result<Owner> {
        const FAILURES: usize = 3;
        let (mut owner, fenced_at) = Owner::seize(&*backend.kv, &self.duty.0.layout).await?;
        let mut failures = 0;
        while self.replica.revision < fenced_at {
            match self.step().await {
                Err(Error::Backend(_)) if failures < FAILURES => failures += 1,
                step => step?,
            }
        }
        owner.recover_persistently(&*backend.kv).await?;
        Ok(owner)
    }

    /// One [`step`](Self::step) that outlasts an outage. It can be cancelled at any point.
    async fn step_patiently(&mut self) -> Result<()> {
        match self.step().await {
            Err(Error::Backend(error)) => {
                tracing::warn!(%error, "the follower lost its watch");
                tokio::time::sleep(RETRY_PAUSE).await;
                Ok(())
            }
            step => step,
        }
    }

    async fn step(&mut self) -> Result<()> {
        let layout = self.duty.0.layout.clone();
        let backend = || self.backend.upgrade().ok_or(Error::Closed);
        let failure = match &mut self.changes {
            Source::Watch(pages) => match pages.next().await {
                Some(Ok(page)) => return self.apply(&page),
                Some(Err(error)) => error,
                None => KvError::Unreachable("the watch ended".into()),
            },
            Source::NewWatch => match backend()?
                .kv
                .watch(KeyRange::prefix(layout.root.clone()), self.replica.revision)
                .await
            {
                Ok(pages) => {
                    self.changes = Source::Watch(pages);
                    return Ok(());
                }
                Err(error) => error,
            },
            Source::Reload => {
                self.replica = Replica::load(&*backend()?.kv, &layout).await?;
                self.changes = Source::NewWatch;
                metrics::counter!("segmeta_follower_reloads_total").increment(1);
                self.publish();
                return Ok(());
            }
        };
        if failure == KvError::Compacted {
            self.changes = Source::Reload;
            return Ok(());
        }
        self.changes = Source::NewWatch;
        Err(failure.into())
    }

    fn apply(&mut self, page: &Page) -> Result<()> {
        let reached = self.replica.revision;
        let progress = self.replica.advance(page);
        match progress {
            Ok(Progress::Unchanged) => {}
            Ok(Progress::Changed) => self.publish(),
            // The replica is no longer a state that was ever stored.
            Ok(Progress::NeedsReload) | Err(_) => {
                (self.changes, self.replica.revision) = (Source::Reload, reached)
            }
        }
        progress.map(drop)
    }

    fn publish(&self) {
        let state = Arc::new(self.replica.state.clone());
        let mut staging = self.duty.0.staging.lock();
        staging.staged = state.clone();
        let replaced =
            self.duty.0.publish(&mut staging, [Published { state, effects: Vec::new() }]);
        drop((staging, replaced));
    }
}

/// Fails if the store was closed during the takeover.
fn become_owner(mode: &mut Mode) -> Result<()> {
    if matches!(mode, Mode::Follower(_)) {
        *mode = Mode::Owner;
    }
    mode.require_owner()
}
