//! An object store whose files hold rows, age in simulated time, and are slow and flaky to delete.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use segmeta_model::{Binlog, FieldBinlog, FieldId, LogId};
use segmeta_segment::{LogKind, Logs, Segment, SegmentKey};

use crate::outcome::{Event, Invariant, Recorder};
use crate::shard::{Entry, counted};
use crate::world::{KEY_FIELD, START, VECTOR_FIELD, chance, pause};

const ENTRY_BYTES: usize = 16;

#[derive(Clone, Debug)]
pub(crate) struct Bucket {
    /// Answers listings and the coordinator's own reads and writes.
    objects: Arc<InMemory>,
    files: Arc<Mutex<BTreeMap<String, File>>>,
    /// What the newest snapshot serves.
    served: Arc<Mutex<BTreeSet<String>>>,
    recorder: Recorder,
}

#[derive(Debug)]
struct File {
    entries: Vec<Entry>,
    written: SystemTime,
}

/// What a segment's files hold.
#[derive(Default)]
pub(crate) struct Contents {
    pub(crate) rows: Vec<Entry>,
    pub(crate) deletes: Vec<Entry>,
    pub(crate) paths: Vec<String>,
}

impl Contents {
    /// The rows that its own deletes leave.
    pub(crate) fn remaining(&self) -> impl Iterator<Item = Entry> {
        self.rows.iter().copied().filter(|row| !self.deletes.iter().any(|delete| delete.hits(*row)))
    }
}

impl Bucket {
    pub(crate) fn new(recorder: Recorder) -> Self {
        Self { objects: Arc::default(), files: Arc::default(), served: Arc::default(), recorder }
    }

    pub(crate) fn write(&self, path: String, entries: &[Entry]) {
        let words = entries.iter().flat_map(|entry| [entry.key, entry.time.0]);
        let bytes: Vec<u8> = words.flat_map(u64::to_be_bytes).collect();
        let stored = self.objects.put(&Path::from(path.as_str()), bytes.into()).now_or_never();
        assert!(matches!(stored, Some(Ok(_))), "memory neither waits nor fails");
        let written =
            SystemTime::UNIX_EPOCH + Duration::from_nanos(START.0) + self.recorder.elapsed();
        self.files.lock().insert(path, File { entries: entries.to_vec(), written });
    }

    /// Writes one insert log for each field.
    pub(crate) fn write_rows(&self, segment: SegmentKey, id: i64, rows: &[Entry]) -> Logs {
        let fields = [KEY_FIELD, VECTOR_FIELD].into_iter().filter(|_| !rows.is_empty());
        let write = |field| self.write_log(LogKind::Insert, segment, field, id, rows);
        let insert = fields.map(|field| FieldBinlog::new(field, [write(field)])).collect();
        Logs { insert, ..Logs::default() }
    }

    pub(crate) fn write_deletes(&self, segment: SegmentKey, id: i64, deletes: &[Entry]) -> Binlog {
        self.write_log(LogKind::Delta, segment, FieldId(0), id, deletes)
    }

    fn write_log(
        &self,
        kind: LogKind,
        segment: SegmentKey,
        field: FieldId,
        id: i64,
        entries: &[Entry],
    ) -> Binlog {
        self.write(kind.path(segment, field, LogId(id)), entries);
        let (times, size) = (entries.iter().map(|entry| entry.time), entries.len() * ENTRY_BYTES);
        Binlog {
            log_id: LogId(id),
            entries_num: counted(entries.len()),
            timestamp_from: times.clone().min().unwrap_or_default(),
            timestamp_to: times.max().unwrap_or_default(),
            log_size: size as i64,
            memory_size: size as i64,
            ..Binlog::default()
        }
    }

    /// Reads all logs of a segment, or names one that is missing.
    pub(crate) fn read(&self, segment: &Segment) -> Result<Contents, String> {
        let (files, logs, mut contents) = (self.files.lock(), segment.logs(), Contents::default());
        for kind in LogKind::ALL {
            for list in &logs[kind] {
                for log in &list.binlogs {
                    let path = kind.path(segment.key(), list.field_id, log.log_id);
                    let Some(file) = files.get(&path) else { return Err(path) };
                    match (kind, list.field_id) {
                        (LogKind::Insert, KEY_FIELD) => contents.rows.extend(&file.entries),
                        (LogKind::Delta, _) => contents.deletes.extend(&file.entries),
                        _ => {}
                    }
                    contents.paths.push(path);
                }
            }
        }
        Ok(contents)
    }

    pub(crate) fn has(&self, path: &str) -> bool {
        self.files.lock().contains_key(path)
    }

    /// From now on, deleting one of `paths` fails the run.
    pub(crate) fn protect(&self, paths: BTreeSet<String>) {
        *self.served.lock() = paths;
    }

    async fn remove(self, path: Path) -> Result<Path> {
        // Time moves only once the auditor has caught up, so it sees the files as they were.
        pause(1..20).await;
        flake()?;
        if self.served.lock().contains(path.as_ref()) {
            self.recorder.fail(Invariant::NoServedFileGone, format!("{path} was deleted"));
        }
        if self.files.lock().remove(path.as_ref()).is_some() {
            self.recorder.note(format_args!("deleted {path}"));
            self.recorder.count(Event::FileDeleted);
        }
        self.objects.delete(&path).await.map(|()| path)
    }
}

fn flake() -> Result<()> {
    let error = || object_store::Error::Generic { store: "bucket", source: "injected".into() };
    if chance(1) { Err(error()) } else { Ok(()) }
}

impl fmt::Display for Bucket {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the simulated bucket")
    }
}

#[async_trait]
impl ObjectStore for Bucket {
    async fn put_opts(&self, path: &Path, data: PutPayload, how: PutOptions) -> Result<PutResult> {
        self.objects.put_opts(path, data, how).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        how: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.objects.put_multipart_opts(path, how).await
    }

    async fn get_opts(&self, path: &Path, how: GetOptions) -> Result<GetResult> {
        pause(1..50).await;
        self.objects.get_opts(path, how).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let bucket = self.clone();
        paths.and_then(move |path| bucket.clone().remove(path)).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let files = self.files.clone();
        let date = move |mut object: ObjectMeta| {
            if let Some(file) = files.lock().get(object.location.as_ref()) {
                object.last_modified = file.written.into();
            }
            object
        };
        self.objects.list(prefix).map_ok(date).boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        flake()?;
        self.objects.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, how: CopyOptions) -> Result<()> {
        self.objects.copy_opts(from, to, how).await
    }
}
