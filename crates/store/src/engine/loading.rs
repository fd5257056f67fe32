//! Decodes the pages of a scan, on several threads if there are many.

use std::panic::resume_unwind;
use std::sync::Arc;

use parking_lot::Mutex;
use segmeta_kv::Page;
use segmeta_model::DecodeError;
use tokio::task::{JoinError, JoinSet, spawn_blocking};

use super::Layout;
use super::control::Control;
use super::replica::{note, text};
use crate::domain::AnyLoader;
use crate::snapshot::{Damage, State};
use crate::{Error, Result};

/// This much is decoded on the caller's thread, sooner than another could start.
const INLINE_BYTES: usize = 256 << 10;
/// Beyond this the scan is the limit.
const MAX_THREADS: usize = 8;
/// So many keys and their decoded values stay in the processor's cache.
const RUN_KEYS: usize = 2048;

/// A load in progress.
pub(super) struct Loading {
    gathered: Arc<Gathered>,
    jobs: JoinSet<()>,
    threads: usize,
    bytes: usize,
}

struct Gathered {
    layout: Arc<Layout>,
    loaders: Vec<Box<dyn AnyLoader>>,
    control: Mutex<Control>,
    damage: Mutex<Arc<Damage>>,
}

impl Loading {
    pub(super) fn new(layout: &Arc<Layout>) -> Self {
        let gathered = Gathered {
            layout: layout.clone(),
            loaders: layout.domains.iter().map(|domain| (domain.loader)()).collect(),
            control: Mutex::default(),
            damage: Mutex::default(),
        };
        let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
        Self { gathered: Arc::new(gathered), jobs: JoinSet::new(), threads, bytes: 0 }
    }

    /// Takes in a page of keys. It waits while all threads are busy.
    pub(super) async fn add(&mut self, page: Page) -> Result<()> {
        self.bytes += page.size();
        if self.bytes <= INLINE_BYTES {
            self.gathered.add(&page);
            return Ok(());
        }
        // One job more than there are cores fills the gaps in which another waits for a lock.
        self.wait_until_fewer_than(self.threads + 1).await?;
        let gathered = self.gathered.clone();
        self.jobs.spawn_blocking(move || gathered.add(&page));
        Ok(())
    }

    pub(super) async fn finish(mut self) -> Result<(State, Control)> {
        self.wait_until_fewer_than(1).await?;
        let Gathered { layout, loaders, control, damage } =
            Arc::into_inner(self.gathered).expect("every job has ended");
        let damage = Arc::new(damage);
        let jobs = loaders.into_iter().map(|loader| {
            let (layout, damage) = (layout.clone(), damage.clone());
            move || loader.finish_any(&mut rejecter(&layout, &damage))
        });
        let domains = if self.bytes <= INLINE_BYTES {
            jobs.map(|job| job()).collect()
        } else {
            futures::future::try_join_all(jobs.map(spawn_blocking)).await.map_err(interrupted)?
        };
        let state = State { layout, domains, number: 0, damage: damage.lock().clone() };
        Ok((state, control.into_inner()))
    }

    async fn wait_until_fewer_than(&mut self, jobs: usize) -> Result<()> {
        while self.jobs.len() >= jobs {
            self.jobs.join_next().await.transpose().map_err(interrupted)?;
        }
        Ok(())
    }
}

impl Gathered {
    fn add(&self, page: &Page) {
        let layout = &*self.layout;
        let mut entries = page.iter().peekable();
        let mut run = Vec::new();
        while let Some(first) = entries.peek() {
            let Some((prefix, slot)) =
                layout.relative(first.key).and_then(|key| layout.family(key))
            else {
                self.control.lock().absorb(layout, *first);
                entries.next();
                continue;
            };
            let prefix = layout.key(prefix);
            let family = std::iter::from_fn(|| entries.next_if(|it| it.key.starts_with(&prefix)));
            for entry in family.take(RUN_KEYS) {
                let value = entry.value.unwrap_or_default();
                match text(&entry.key[layout.root.len()..]) {
                    Ok(key) => run.extend(layout.needs(slot, key, value).then_some((key, value))),
                    Err(reason) => note(&mut self.damage.lock(), entry.key, reason),
                }
            }
            if !run.is_empty() {
                self.loaders[slot].add_any(&run, &mut rejecter(layout, &self.damage));
                run.clear();
            }
        }
    }
}

fn rejecter(layout: &Layout, damage: &Mutex<Arc<Damage>>) -> impl FnMut(&str, DecodeError) {
    |key, reason| note(&mut damage.lock(), &layout.key(key), reason)
}

/// A loader's panic goes on in the caller. Otherwise the runtime is shutting down.
fn interrupted(error: JoinError) -> Error {
    error.try_into_panic().map_or(Error::Closed, |panic| resume_unwind(panic))
}
