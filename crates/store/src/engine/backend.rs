//! The backend and its lock, which live exactly as long as somebody can still commit.

use parking_lot::Mutex;
use segmeta_kv::{Kv, Lock};
use tokio::sync::watch;

/// Held by every handle and every staged commit. Background tasks hold it only while they work,
/// so dropping an idle store closes the backend at once, and it can be opened again.
pub(crate) struct Backend {
    pub(crate) kv: Box<dyn Kv>,
    pub(super) lock: Mutex<Option<Box<dyn Lock>>>,
    releasing: tokio::sync::Mutex<()>,
    alive: watch::Sender<()>,
}

impl Backend {
    pub(crate) fn new(kv: impl Kv) -> Self {
        Self {
            kv: Box::new(kv),
            lock: Mutex::default(),
            releasing: Default::default(),
            alive: watch::Sender::default(),
        }
    }

    /// Gives up the owner's lock, if it is held.
    pub(crate) async fn release(&self) {
        // A second caller must not return while the first is still releasing.
        let _alone = self.releasing.lock().await;
        let lock = self.lock.lock().take();
        if let Some(lock) = lock {
            lock.release().await;
        }
    }

    /// Resolves when this backend has been dropped.
    pub(super) fn dropped(&self) -> impl Future<Output = ()> + use<> {
        let mut alive = self.alive.subscribe();
        async move { while alive.changed().await.is_ok() {} }
    }
}
