//! One domain under test, with the failure scenarios that every update must pass.

use std::fmt::Debug;

use segmeta_kv::{Fault, FaultyKv, KeyRange, KvExt};
use segmeta_model::{ManualClock, UnixNanos};
use segmeta_store::{DEFAULT_ROOT, Error, Handle, MetaStore, Result, Store};

use crate::spy::{Spy, Written};
use crate::{Site, assert_fails};

/// The time at which every rig's clock starts: the first moment of 2027.
pub const START: UnixNanos = UnixNanos(1_798_761_600_000_000_000);

/// An owner of domain `D`, behind a fault injector.
pub struct Rig<D> {
    /// The domain.
    pub meta: Handle<D>,
    /// Its backend.
    pub kv: FaultyKv,
    /// Its clock.
    pub clock: ManualClock,
    /// Where it is stored.
    pub site: Site,
    written: Written,
}

impl<D: MetaStore + PartialEq + Debug> Rig<D> {
    /// Opens whatever `site` holds.
    pub async fn open(site: &Site) -> Self {
        Self::start(site.clone(), ManualClock::new(START), false).await
    }

    async fn start(site: Site, clock: ManualClock, displaces: bool) -> Self {
        let written = Written::default();
        let kv = FaultyKv::new(Spy { inner: site.kv().await, written: written.clone() });
        if displaces {
            kv.ignore_locks();
        }
        let store = Store::builder().with::<D>().clock(clock.clone()).open(kv.clone()).await;
        let meta = store.and_then(|store| store.handle()).expect("opening");
        Self { meta, kv, clock, site, written }
    }

    /// The durable state.
    pub fn state(&self) -> D {
        D::clone(&self.meta.snapshot())
    }

    /// The stored keys under `prefix`, both relative to the root path.
    pub async fn keys(&self, prefix: &str) -> Vec<String> {
        let stored = self
            .kv
            .read(KeyRange::prefix(format!("{DEFAULT_ROOT}/{prefix}")))
            .await
            .expect("reading");
        stored
            .keys()
            .map(|key| String::from_utf8_lossy(&key[DEFAULT_ROOT.len() + 1..]).into_owned())
            .collect()
    }

    /// Closes the store and its backend, opens both again, and checks that the state is the same.
    pub async fn reopen(self) -> Self {
        let (before, Self { meta, kv, clock, site, .. }) = (self.state(), self);
        meta.store().clone().close().await;
        drop((meta, kv));
        let rig = Self::start(site, clock, false).await;
        assert_eq!(rig.state(), before, "a reopen changed the state");
        rig
    }

    /// Commits a change that must succeed, without faults.
    pub async fn commit<T>(&self, edit: impl FnOnce(&mut D::Editor<'_>) -> Result<T>) -> T {
        self.meta.commit(edit).await.expect("committing")
    }

    /// Commits something that must write nothing, whether it succeeds or is refused.
    pub async fn commit_nothing<T>(
        &self,
        edit: impl FnOnce(&mut D::Editor<'_>) -> Result<T>,
    ) -> Result<T> {
        let before = (self.state(), self.kv.traffic());
        let result = self.meta.commit(edit).await;
        assert_eq!((self.state(), self.kv.traffic()), before, "something was written");
        result
    }

    /// [`prove_once`](Self::prove_once), and then shows that repeating the change succeeds and
    /// writes nothing.
    pub async fn prove<T>(&mut self, edit: impl Fn(&mut D::Editor<'_>) -> Result<T>) -> T {
        let output = self.prove_once(&edit).await;
        self.commit_nothing(&edit).await.expect("repeating");
        output
    }

    /// Commits a change after trying it against a refusal, a late request and a takeover. It then
    /// gets through with its reply lost, must write only keys that it changes, and must load again.
    ///
    /// The takeover replaces [`meta`](Self::meta), and with it all memory-only state.
    pub async fn prove_once<T>(&mut self, edit: impl Fn(&mut D::Editor<'_>) -> Result<T>) -> T {
        let before = self.state();
        for fault in [Fault::Refuse, Fault::LandLate(1)] {
            self.kv.inject(fault);
            assert_fails!(self.meta.commit(&edit).await, Backend);
            self.kv.deliver_late().await;
            assert_eq!(self.state(), before, "{fault:?} changed the state");
        }
        let successor = Self::start(self.site.clone(), self.clock.clone(), true).await;
        let replaced = std::mem::replace(self, successor);
        assert_fails!(replaced.meta.commit(&edit).await, Fenced);
        assert_eq!(self.state(), before, "a failed commit was stored");
        drop(replaced);

        let everything = || KeyRange::prefix(DEFAULT_ROOT);
        let old = self.kv.read(everything()).await.expect("reading");
        self.written.lock().clear();

        // If the reply that is lost is that of an unsealed journal part, the commit fails cleanly.
        self.kv.inject(Fault::LoseReply);
        let output = match self.meta.commit(&edit).await {
            Err(Error::Backend(_)) => self.commit(&edit).await,
            result => result.expect("committing"),
        };
        assert_ne!(self.state(), before, "the change changed nothing");
        let written = std::mem::take(&mut *self.written.lock());
        let new = self.kv.read(everything()).await.expect("reading");
        let engine = format!("{DEFAULT_ROOT}/segmeta/store/");
        for key in written.iter().filter(|key| !key.starts_with(engine.as_bytes())) {
            assert!(old.get(key) != new.get(key), "{} was written unchanged", key.escape_ascii());
        }
        let reader =
            Store::builder().with::<D>().open_read_only(self.kv.clone()).await.expect("reading");
        assert_eq!(
            reader.snapshot().get::<D>().expect("the domain"),
            &self.state(),
            "memory and store differ"
        );
        output
    }

    /// Commits a change exactly once, whatever faults [`kv`](Self::kv) injects. Only the domain's
    /// own refusals are returned.
    pub async fn commit_through_faults(
        &self,
        edit: impl Fn(&mut D::Editor<'_>) -> Result<()>,
    ) -> Result<()> {
        loop {
            let number = self.meta.store().snapshot().commit_number();
            match self.meta.commit(&edit).await {
                Err(Error::Backend(_)) => {}
                Err(Error::OutcomeUnknown(_)) => {
                    while self.meta.commit(|_| Ok(())).await.is_err() {}
                    if self.meta.store().snapshot().commit_number() > number {
                        return Ok(());
                    }
                }
                result => return result,
            }
        }
    }
}
