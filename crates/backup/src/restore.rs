//! Restoring a backup or a dump.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use segmeta_kv::{Guard, Kv, KvError, KvExt, Limits, Lock, Txn, Write};
use segmeta_model::keys;
use segmeta_store::{Error, Root};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use crate::source::Source;
use crate::survey::Survey;
use crate::{BackupError, Progress, Result, blocking};

/// Longer than etcd keeps the lock of a dead process by default.
const LOCK_PATIENCE: Duration = Duration::from_secs(15);
const COMMITS_IN_FLIGHT: usize = 4;
/// Bounds the memory where the backend would take any size.
const BATCH_BYTES: usize = 4 << 20;

/// What a restore did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Restored {
    /// The root path that the keys have in the file.
    pub from_root: String,
    /// The keys that were written.
    pub keys: u64,
    /// The keys of running processes, which were left out.
    pub leased: u64,
    /// Whether it completed a restore that had been interrupted.
    pub resumed: bool,
}

/// Fills the empty `root` from a backup, or from the output of `etcdctl get --prefix "" -w json`.
///
/// A backup may be of another root. Of a dump, `root` is taken, or else the only root in it. Leased
/// keys and [`ADOPTION_KEY`](segmeta_coordinator::ADOPTION_KEY) are left out, and a half-applied commit is finished.
///
/// Nothing is written unless the whole file is sound, and neither an owner nor a Milvus is running.
/// It is not atomic: if it fails or is dropped midway, opening the root fails with
/// [`Error::HalfRestored`] until the same restore has been run again. Milvus knows no such mark, and
/// must not be started before that. That run waits up to 15 seconds for the last one's lock to lapse.
pub async fn restore(
    kv: &dyn Kv,
    root: &str,
    path: impl AsRef<Path>,
    progress: impl FnMut(Progress),
) -> Result<Restored> {
    RestorePlan::new(root, path).await?.apply(kv, progress).await
}

/// A [`restore`] in two steps, for a caller that creates its backend only once the file is accepted.
pub struct RestorePlan {
    root: Root,
    source: Source,
    survey: Survey,
}

impl RestorePlan {
    /// Reads and checks the whole file, for a restore into `root`.
    pub async fn new(root: &str, path: impl AsRef<Path>) -> Result<Self> {
        let (root, path) = (Root::new(root)?, path.as_ref().to_owned());
        blocking(move || {
            let mut source = Source::open(path)?;
            Survey::of(&mut source, root.path()).map(|survey| Self { root, source, survey })
        })
        .await
    }

    /// Reads the file again and writes its keys, with the guarantees of [`restore`].
    pub async fn apply(self, kv: &dyn Kv, mut progress: impl FnMut(Progress)) -> Result<Restored> {
        let run = Run::new(kv, &self.root, &self.survey)?;
        let lock = lock(kv, &self.root).await?;
        let restored = run.restore(self.source, self.survey, &mut progress).await;
        lock.release().await;
        restored
    }
}

/// Waits only where a restore has begun, whose lock may have outlived its process.
async fn lock(kv: &dyn Kv, root: &Root) -> Result<Box<dyn Lock>> {
    let deadline = Instant::now() + LOCK_PATIENCE;
    loop {
        match root.lock(kv).await {
            Err(Error::Backend(KvError::Locked { .. }))
                if Instant::now() < deadline && kv.get(&root.restore_marker()).await?.is_some() =>
            {
                sleep(LOCK_PATIENCE / 100).await;
            }
            outcome => return Ok(outcome?),
        }
    }
}

impl fmt::Debug for RestorePlan {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("RestorePlan")
            .field("file", &self.source.path)
            .finish_non_exhaustive()
    }
}

/// One attempt at a restore.
struct Run<'a> {
    kv: &'a dyn Kv,
    root: &'a Root,
    /// Names the content. The marker's value starts with it.
    content: String,
    /// The marker's value. It is new for each attempt, which shuts out an earlier one's requests.
    mark: String,
    /// What a commit can carry beside its guards.
    room: Limits,
}

impl<'a> Run<'a> {
    fn new(kv: &'a dyn Kv, root: &'a Root, survey: &Survey) -> Result<Self> {
        let content = format!("{:016x} ", survey.digest);
        let mark = format!("{content}{:016x}", fastrand::u64(..));
        let mut run = Self { kv, root, content, mark, room: kv.limits() };
        let guards = run.guards(Some(run.mark.clone().into())).iter().map(Guard::size).sum();
        run.room.max_bytes = run.room.max_bytes.saturating_sub(guards);

        let (key, size) = &survey.largest;
        let moved = Write::delete(root.key(survey.root.relative(key).unwrap_or_default()));
        let (bytes, limit) = (moved.size() + size - key.len(), run.room.max_bytes);
        if bytes > limit {
            let key = String::from_utf8_lossy(&moved.key).into_owned();
            return Err(Error::TooLarge { key, bytes, limit }.into());
        }
        run.room.max_bytes = limit.min(BATCH_BYTES);
        Ok(run)
    }

    async fn restore(
        &self,
        source: Source,
        survey: Survey,
        progress: &mut impl FnMut(Progress),
    ) -> Result<Restored> {
        let resumed = self.begin().await?;
        let (from_root, leased) = (survey.root.path().to_owned(), survey.leased);
        let (mut keys, total) = (0, Some(survey.keys));
        progress(Progress { keys, total });

        let (sender, mut batches) = mpsc::channel(1);
        let (target, room) = (Root::new(self.root.path())?, self.room);
        let reader = blocking(move || send_batches(source, &survey, &target, room, &sender));
        let mut commits = stream::poll_fn(move |context| batches.poll_recv(context))
            .map(|batch| self.commit(batch))
            .buffer_unordered(COMMITS_IN_FLIGHT);
        while let Some(written) = commits.try_next().await? {
            keys += written;
            progress(Progress { keys, total });
        }
        let server_id = reader.await?;
        keys += u64::from(server_id.is_some());
        self.end(server_id).await?;
        progress(Progress { keys, total: Some(keys) });
        Ok(Restored { from_root, keys, leased, resumed })
    }

    /// Sets the marker. Returns whether an earlier attempt had left one.
    async fn begin(&self) -> Result<bool> {
        let marker = self.root.restore_marker();
        let earlier = self.kv.get(&marker).await?;
        match &earlier {
            None => self.require_empty().await?,
            Some(mark) if mark.starts_with(self.content.as_bytes()) => {}
            Some(_) => return Err(BackupError::OtherRestore { root: self.root.path().into() }),
        }
        let resumed = earlier.is_some();
        let writes = vec![Write::put(marker, self.mark.clone())];
        self.send(Txn { guards: self.guards(earlier), writes }).await.map(|()| resumed)
    }

    /// Leased keys, such as that of our own lock, do not count.
    async fn require_empty(&self) -> Result<()> {
        let mut pages = self.kv.scan(vec![self.root.range()]).await?;
        while let Some(page) = pages.try_next().await? {
            if let Some(entry) = page.iter().find(|entry| entry.value.is_some() && !entry.leased) {
                let key = String::from_utf8_lossy(entry.key).into_owned();
                return Err(BackupError::NotEmpty { root: self.root.path().into(), key });
            }
        }
        Ok(())
    }

    async fn end(&self, server_id: Option<Write>) -> Result<()> {
        let marker = self.root.restore_marker();
        let writes = server_id.into_iter().chain([Write::delete(marker.clone())]).collect();
        match self.commit(writes).await {
            // Running it again would find the root whole, and be refused.
            Err(BackupError::Store(Error::Backend(KvError::OutcomeUnknown(_))))
                if self.kv.get(&marker).await == Ok(None) =>
            {
                Ok(())
            }
            ended => ended.map(drop),
        }
    }

    async fn commit(&self, writes: Vec<Write>) -> Result<u64> {
        let count = writes.len() as u64;
        self.send(Txn { guards: self.guards(Some(self.mark.clone().into())), writes }).await?;
        Ok(count)
    }

    async fn send(&self, txn: Txn) -> Result<()> {
        match self.kv.commit(txn).await {
            Ok(_) => Ok(()),
            Err(KvError::GuardFailed) => {
                Err(BackupError::Disturbed { root: self.root.path().into() })
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Every Milvus that starts writes its server id counter, so ours is written last.
    fn guards(&self, mark: Option<Vec<u8>>) -> Vec<Guard> {
        vec![
            Guard::Value { key: self.root.restore_marker(), value: mark },
            Guard::absent(self.root.key(keys::SERVER_ID)),
            Guard::Unleased(self.root.key(keys::SESSION)),
        ]
    }
}

/// Sends all puts but that of the server id counter, which it returns.
fn send_batches(
    mut source: Source,
    survey: &Survey,
    target: &Root,
    room: Limits,
    batches: &mpsc::Sender<Vec<Write>>,
) -> Result<Option<Write>> {
    let send = |batch: Vec<Write>| match batch.is_empty() {
        true => Ok(()),
        false => batches.blocking_send(batch).map_err(|_| BackupError::Cancelled),
    };
    let (counter, mut server_id) = (target.key(keys::SERVER_ID), None);
    let (mut batch, mut bytes) = (Vec::new(), 0);
    survey.puts(&mut source, target, |write| {
        if write.key == counter {
            server_id = Some(write);
            return Ok(());
        }
        if !room.admits(batch.len() + 1, bytes + write.size()) {
            send(std::mem::take(&mut batch))?;
            bytes = 0;
        }
        bytes += write.size();
        batch.push(write);
        Ok(())
    })?;
    send(batch).map(|()| server_id)
}
