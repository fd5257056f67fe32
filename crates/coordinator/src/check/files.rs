//! Compares the files that records list with what the object store holds.

use std::collections::BTreeSet;

use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use segmeta_model::{Binlog, CollectionId, IndexState};
use segmeta_partition_stats::StatsGroup;
use segmeta_segment::LogKind;

use super::{FindingKind as Kind, Findings, Report, Subject};
use crate::{GarbageError, MetaSnapshot, paths};

const BATCHES_AT_ONCE: usize = 4;
/// For each batch.
const READS_AT_ONCE: usize = 16;
/// Insert and delta logs end in a Parquet file, and that ends in these bytes.
const PARQUET_END: &[u8] = b"PAR1";

impl MetaSnapshot {
    /// Finds the logs, index files and partition stats that are missing or cut short. `objects` is
    /// the storage root, the folder that holds `insert_log`.
    ///
    /// It works from listings, and reads four bytes of an insert or delta log whose size leaves a
    /// doubt. Index files and partition stats have no recorded size, so they count as cut short only
    /// if empty. It skips the logs of segments with a manifest, and builds without a segment.
    ///
    /// Use a fresh snapshot: a file that was collected after it was taken counts as missing.
    pub async fn check_files(&self, objects: &dyn ObjectStore) -> Result<Report, GarbageError> {
        let collections: BTreeSet<_> = self
            .segments
            .healthy()
            .collections()
            .chain(self.segments.dropped().collections())
            .collect();
        let batches = collections.into_iter().map(Batch::Logs).chain([Batch::Others]);
        let checks: Vec<_> = batches.map(|batch| check_batch(self, batch, objects)).collect();
        let mut results = stream::iter(checks).buffer_unordered(BATCHES_AT_ONCE).boxed();
        let mut findings = Findings::default();
        while let Some(faults) = results.try_next().await? {
            for (path, file, fault) in faults {
                let kind = match (fault, file.is_in_use) {
                    (Fault::Missing, true) => Kind::MissingFile,
                    (Fault::Missing, false) => Kind::MissingRetiredFile,
                    (Fault::Truncated, true) => Kind::TruncatedFile,
                    (Fault::Truncated, false) => Kind::TruncatedRetiredFile,
                };
                findings.add(kind, file.collection, Subject::File(path));
            }
        }
        Ok(findings.into_report())
    }
}

/// The files whose paths are held in memory together.
enum Batch {
    Logs(CollectionId),
    Others,
}

enum Fault {
    Missing,
    Truncated,
}

struct Expected {
    collection: CollectionId,
    is_in_use: bool,
    size: Size,
}

/// What a record says of a file's size.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Size {
    AtLeast(u64),
    /// A shorter file is whole only if it ends as Parquet does.
    Parquet(u64),
    /// Milvus 2.2 and 2.3 record the size in memory, so a longer file may be cut short too.
    ParquetOrInMemory(u64),
}

impl Size {
    fn of(kind: LogKind, log: &Binlog) -> Self {
        let bytes = log.log_size.max(1).unsigned_abs();
        match kind {
            LogKind::Insert if log.memory_size == log.log_size => Self::ParquetOrInMemory(bytes),
            LogKind::Insert | LogKind::Delta => Self::Parquet(bytes),
            LogKind::Stats | LogKind::Bm25 => Self::AtLeast(bytes),
        }
    }

    fn is_met_by(self, size: u64) -> bool {
        match self {
            Self::AtLeast(bytes) | Self::Parquet(bytes) => size >= bytes,
            Self::ParquetOrInMemory(bytes) => size == bytes,
        }
    }
}

fn expected_logs(meta: &MetaSnapshot, collection: CollectionId) -> HashMap<String, Expected> {
    let mut files = HashMap::default();
    let segments = [meta.segments.healthy(), meta.segments.dropped()]
        .map(|tree| tree.by_collection(collection));
    for segment in segments.into_iter().flatten().filter(|segment| !segment.has_manifest()) {
        let is_in_use = segment.state().is_healthy();
        for (kind, path, log) in segment.logs().paths(segment.key()) {
            let size = Size::of(kind, log);
            // A merged stats log is listed again each time that it is overwritten.
            let file = files.entry(path).or_insert(Expected { collection, is_in_use, size });
            file.size = file.size.min(size);
        }
    }
    files
}

fn expected_others(meta: &MetaSnapshot) -> HashMap<String, Expected> {
    let mut files = HashMap::default();
    let not_empty =
        |collection, is_in_use| Expected { collection, is_in_use, size: Size::AtLeast(1) };
    for build in meta.indexes.builds().filter(|build| build.state == IndexState::Finished) {
        let Some(segment) = meta.segments.get(build.segment_id) else { continue };
        let is_in_use = segment.state().is_healthy()
            && !build.deleted
            && meta.indexes.is_definition_live(build.collection_id, build.index_id);
        let with_size = |path| (path, not_empty(build.collection_id, is_in_use));
        files.extend(paths::build_files(build).map(with_size));
    }
    for info in meta.partition_stats.iter() {
        let group = StatsGroup::of(info);
        let is_in_use = meta.partition_stats.current_version(&group) == Some(info.version)
            && meta.collections.is_partition_live(group.collection, group.partition);
        let path = paths::partition_stats_file(&group, info.version);
        files.insert(path, not_empty(group.collection, is_in_use));
    }
    files
}

/// The folder to list for `path`: its collection's, where the layout has one.
fn folder_of(path: &str) -> &str {
    let depth = usize::from(!path.starts_with(paths::INDEX_FILES));
    path.match_indices('/').nth(depth).map_or(path, |(end, _)| &path[..end])
}

async fn check_batch(
    meta: &MetaSnapshot,
    batch: Batch,
    objects: &dyn ObjectStore,
) -> Result<Vec<(String, Expected, Fault)>, GarbageError> {
    let mut unseen = match batch {
        Batch::Logs(collection) => expected_logs(meta, collection),
        Batch::Others => expected_others(meta),
    };
    let folders: BTreeSet<&str> = unseen.keys().map(|path| folder_of(path)).collect();
    let folders: Vec<Path> = folders.into_iter().map(Path::from).collect();
    let mut doubts = Vec::new();
    for folder in folders {
        let mut listing = objects.list(Some(&folder));
        while let Some(found) =
            listing.try_next().await.map_err(GarbageError::objects("list", &folder))?
        {
            if let Some(file) = unseen.remove(found.location.as_ref())
                && !file.size.is_met_by(found.size)
            {
                doubts.push((found, file));
            }
        }
    }
    let settled = stream::iter(doubts).map(|(found, file)| settle(objects, found, file));
    let mut settled = settled.buffer_unordered(READS_AT_ONCE).boxed();
    let mut faults: Vec<_> =
        unseen.into_iter().map(|(path, file)| (path, file, Fault::Missing)).collect();
    while let Some(fault) = settled.try_next().await? {
        faults.extend(fault);
    }
    Ok(faults)
}

/// Decides about a file whose size is not the recorded one.
async fn settle(
    objects: &dyn ObjectStore,
    found: ObjectMeta,
    file: Expected,
) -> Result<Option<(String, Expected, Fault)>, GarbageError> {
    let fault = match (file.size, found.size.checked_sub(PARQUET_END.len() as u64)) {
        (Size::AtLeast(_), _) | (_, None) => Fault::Truncated,
        (_, Some(start)) => match objects.get_range(&found.location, start..found.size).await {
            Ok(end) if end == PARQUET_END => return Ok(None),
            Ok(_) => Fault::Truncated,
            Err(object_store::Error::NotFound { .. }) => Fault::Missing,
            Err(error) => return Err(GarbageError::objects("read", &found.location)(error)),
        },
    };
    Ok(Some((found.location.into(), file, fault)))
}
