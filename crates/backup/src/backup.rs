//! Taking a backup.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use futures::TryStreamExt;
use segmeta_kv::{Kv, Page, Revision};
use segmeta_store::{Error, Root};
use tokio::sync::mpsc;

use crate::format::{Encoder, MAGIC};
use crate::source::first_bytes;
use crate::{BackupError, Progress, Result, blocking, find_roots};

/// Lets the scan go on while a page is being compressed.
const PAGES_AHEAD: usize = 2;
/// After so many bytes of keys and values, the disk is set to work.
const SYNC_BYTES: usize = 16 << 20;

/// What a backup holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackedUp {
    /// The backend's revision that it shows.
    pub revision: Revision,
    /// The keys that were scanned, leased ones included.
    pub keys: u64,
    /// The changes that follow them, if the scan lost its first revision.
    pub changes: u64,
    /// The size of the file.
    pub file_bytes: u64,
}

enum Message {
    Page(Page),
    /// Without this, the temporary file is deleted.
    Finish(Revision),
}

/// Saves every key under `root`, at one revision, in a file that only its owner can read.
///
/// It only reads, so it works beside any writer. A half-applied commit is saved with its journal.
/// `path` gets the whole backup, synced, or stays as it was, also if the future is dropped. An
/// earlier backup there is replaced; any other file is not.
pub async fn backup(
    kv: &dyn Kv,
    root: &str,
    path: impl AsRef<Path>,
    mut progress: impl FnMut(Progress),
) -> Result<BackedUp> {
    let root = Root::new(root)?;
    let (sender, receiver) = mpsc::channel(PAGES_AHEAD);
    let (path, name) = (path.as_ref().to_owned(), root.path().to_owned());
    let written = blocking(move || write_file(&path, &name, receiver));
    let scanned = scan(kv, &root, sender, &mut progress).await;
    match (scanned, written.await) {
        (Ok(summary), Ok(file_bytes)) => Ok(BackedUp { file_bytes, ..summary }),
        (Err(BackupError::Cancelled) | Ok(_), Err(error)) | (Err(error), _) => Err(error),
    }
}

async fn scan(
    kv: &dyn Kv,
    root: &Root,
    writer: mpsc::Sender<Message>,
    progress: &mut impl FnMut(Progress),
) -> Result<BackedUp> {
    let (mut summary, marker) = (BackedUp::default(), root.restore_marker());
    let (mut has_keys, mut is_half_restored) = (false, false);
    let mut pages = kv.scan(vec![root.range()]).await?;
    while let Some(page) = pages.try_next().await? {
        for entry in page.iter() {
            has_keys |= entry.value.is_some() && !entry.leased;
            if entry.key == marker {
                is_half_restored = entry.value.is_some();
            }
        }
        let count = if page.holds_changes() { &mut summary.changes } else { &mut summary.keys };
        *count += page.iter().len() as u64;
        summary.revision = page.revision();
        writer.send(Message::Page(page)).await.map_err(|_| BackupError::Cancelled)?;
        progress(Progress { keys: summary.keys, total: None });
    }
    if is_half_restored {
        return Err(Error::HalfRestored { root: root.path().into() }.into());
    }
    if !has_keys {
        // A user who may read only one root still learns that it is empty.
        let found = find_roots(kv).await.unwrap_or_default();
        return Err(BackupError::EmptyRoot { root: root.path().into(), found });
    }
    let finish = Message::Finish(summary.revision);
    writer.send(finish).await.map_err(|_| BackupError::Cancelled)?;
    Ok(summary)
}

/// Returns the size of the file.
fn write_file(path: &Path, root: &str, mut messages: mpsc::Receiver<Message>) -> Result<u64> {
    let failed = BackupError::file("write", path);
    require_replaceable(path)?;
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    // It is created with mode 0600.
    let file = tempfile::Builder::new()
        .prefix(".segmeta-partial-")
        .tempfile_in(folder)
        .map_err(&failed)?;
    let finished = sync_behind(file.as_file(), |sync_soon| {
        let mut encoder = Encoder::new(file.as_file(), root)?;
        let mut unsynced = 0;
        while let Some(message) = messages.blocking_recv() {
            match message {
                Message::Page(page) => {
                    encoder.page(&page)?;
                    unsynced += page.size();
                }
                Message::Finish(revision) => return encoder.finish(revision).map(Some),
            }
            if unsynced >= SYNC_BYTES {
                unsynced = 0;
                sync_soon();
            }
        }
        Ok(None)
    });
    finished.map_err(&failed)?.ok_or(BackupError::Cancelled)?;
    file.as_file().sync_all().map_err(&failed)?;
    require_replaceable(path)?;
    let file = file.persist(path).map_err(|refused| failed(refused.error))?;
    if cfg!(unix) {
        File::open(folder).and_then(|folder| folder.sync_all()).map_err(&failed)?;
    }
    Ok(file.metadata().map_err(&failed)?.len())
}

/// Runs `write`, which can have another thread sync `file`, so that little is left to sync at the
/// end. The system reports a failed write to one sync only, so that thread's error counts.
fn sync_behind<T>(file: &File, write: impl FnOnce(&dyn Fn()) -> io::Result<T>) -> io::Result<T> {
    let (ask, asked) = std::sync::mpsc::sync_channel(1);
    std::thread::scope(|scope| {
        let syncing = scope.spawn(move || asked.iter().try_for_each(|()| file.sync_data()));
        let written = write(&|| ask.try_send(()).unwrap_or(()));
        drop(ask);
        syncing.join().expect("syncing does not panic").and(written)
    })
}

/// An empty file, as `mktemp` leaves, has nothing to lose.
fn require_replaceable(path: &Path) -> Result<()> {
    let is_replaceable = || -> io::Result<bool> {
        let found = path.metadata()?;
        Ok(found.is_file() && (found.len() == 0 || first_bytes(&File::open(path)?)? == MAGIC))
    };
    match is_replaceable() {
        Ok(true) => Ok(()),
        Ok(false) => Err(BackupError::WouldOverwrite(path.into())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(BackupError::file("write", path)(error)),
    }
}
