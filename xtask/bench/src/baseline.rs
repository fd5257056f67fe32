//! Milvus's design: hash maps of decoded records behind one lock that is held across the store write.

use std::sync::Arc;

use anyhow::{Context, Result};
use foldhash::HashMap;
use futures::TryStreamExt;
use parking_lot::{Mutex, RwLock, RwLockWriteGuard};
use segmeta_kv::{KeyRange, Kv, KvExt, Write};
use segmeta_model::{
    Channel, CollectionId, FieldBinlog, PartitionId, SegmentId, SegmentInfo, SegmentLevel,
    SegmentState, Stored, keys,
};
use segmeta_segment::{Allocation, LogKind, Logs, SegmentKey, Usage};
use segmeta_store::DEFAULT_ROOT;
use tokio::runtime::Handle;

use crate::data::{LOG_FAMILIES, puts};
use crate::pair::Update;

/// It loads the same keys as we do, but writes here, so that neither disturbs the other.
pub(crate) const ROOT: &str = "locked";

pub(crate) struct Baseline {
    maps: RwLock<Maps>,
    /// Writers queue here, as in Go's `RWMutex`, so a reader waits for one of them and not for all.
    turn: Mutex<()>,
    kv: Arc<dyn Kv>,
    runtime: Handle,
}

#[derive(Default)]
struct Maps {
    /// Allocations sit beside the record, so that setting them copies nothing.
    by_id: HashMap<SegmentId, (Arc<Record>, Vec<Allocation>)>,
    by_collection: HashMap<CollectionId, Members>,
    by_channel: HashMap<Channel, Members>,
}

type Members = HashMap<SegmentId, Arc<Record>>;

pub(crate) struct Record {
    pub(crate) info: SegmentInfo,
    logs: Logs,
    size: i64,
    deletes: i64,
}

enum Staged {
    Put(Arc<Record>),
    Remove(SegmentId),
}

impl Record {
    fn new(info: SegmentInfo, mut logs: Logs) -> Arc<Self> {
        for kind in LogKind::ALL {
            logs[kind].shrink_to_fit();
        }
        let files = LogKind::ALL.into_iter().flat_map(|kind| logs.files(kind));
        let size = files.map(|log| log.memory_size).sum();
        let deletes = logs.files(LogKind::Delta).map(|log| log.entries_num).sum();
        Arc::new(Self { info, logs, size, deletes })
    }
}

impl Maps {
    fn get(&self, id: SegmentId) -> Result<&Record> {
        Ok(&self.by_id.get(&id).with_context(|| format!("no segment {id}"))?.0)
    }

    fn healthy(&self, collection: CollectionId) -> impl Iterator<Item = &Record> {
        let members = self.by_collection.get(&collection).into_iter().flat_map(Members::values);
        members.map(|record| &**record).filter(|record| record.info.state.is_healthy())
    }

    fn insert(&mut self, record: Arc<Record>) {
        let SegmentInfo { id, collection_id, ref insert_channel, .. } = record.info;
        self.by_collection.entry(collection_id).or_default().insert(id, record.clone());
        self.by_channel.entry(insert_channel.clone()).or_default().insert(id, record.clone());
        let entry = self.by_id.entry(id).and_modify(|entry| entry.0 = record.clone());
        entry.or_insert((record, Vec::new()));
    }

    fn remove(&mut self, id: SegmentId) -> Option<Arc<Record>> {
        let (record, _) = self.by_id.remove(&id)?;
        self.by_collection.get_mut(&record.info.collection_id)?.remove(&id);
        self.by_channel.get_mut(&record.info.insert_channel)?.remove(&id)
    }

    /// Works out what `update` leads to, and appends its writes.
    fn stage(&self, update: Update, writes: &mut Vec<Write>) -> Result<Staged> {
        let copy = |id| self.get(id).map(|old| (old.info.clone(), old.logs.clone()));
        let (info, logs, has_new_logs) = match update {
            Update::Add(mut info) => {
                let logs = Logs::take_from(&mut info);
                (*info, logs, true)
            }
            Update::Seal(id) => {
                let (info, logs) = copy(id)?;
                (SegmentInfo { state: SegmentState::Sealed, ..info }, logs, false)
            }
            Update::SetExpiry(id, last_expire_time) => {
                let (info, logs) = copy(id)?;
                (SegmentInfo { last_expire_time, ..info }, logs, false)
            }
            Update::Flush(report) => {
                // The cases flush a segment in one report, so there are no lists to merge.
                let mut info = self.get(report.segment)?.info.clone();
                (info.state, info.num_of_rows) = (SegmentState::Flushed, report.rows);
                info.start_position = report.start_position;
                info.dml_position = Some(report.position);
                (info, report.logs, true)
            }
            Update::Remove(id) => {
                let old = self.get(id)?;
                let stored = puts(ROOT, &old.info, &old.logs);
                writes.extend(stored.into_iter().map(|put| Write::delete(put.key)));
                return Ok(Staged::Remove(id));
            }
        };
        let none = Logs::default();
        writes.extend(puts(ROOT, &info, if has_new_logs { &logs } else { &none }));
        Ok(Staged::Put(Record::new(info, logs)))
    }
}

impl Baseline {
    pub(crate) fn load(kv: Arc<dyn Kv>, runtime: &Handle) -> Result<Self> {
        let mut drafts: HashMap<SegmentId, (Option<Box<SegmentInfo>>, Logs)> = HashMap::default();
        let ranges = families().map(KeyRange::prefix).collect();
        runtime.block_on(decode_all(&*kv, ranges, |key, value| {
            let id = key.split('/').nth(2).context("a short key")?.parse()?;
            let (record, logs) = drafts.entry(SegmentId(id)).or_default();
            match value {
                Decoded::Record(info) => *record = Some(info.into()),
                Decoded::Logs(kind, mut list) => {
                    list.binlogs.shrink_to_fit();
                    logs[kind].push(list);
                }
            }
            Ok(())
        }))?;
        // In key order, so that the records of a collection lie together in the heap.
        let mut drafts: Vec<_> = drafts.into_values().collect();
        drafts.sort_by_cached_key(|(info, _)| info.as_deref().map(SegmentKey::of));
        let mut maps = Maps::default();
        for (info, logs) in drafts {
            maps.insert(Record::new(*info.context("logs without a record")?, logs));
        }
        Ok(Self { maps: maps.into(), turn: Mutex::default(), kv, runtime: runtime.clone() })
    }

    /// Stores `updates`, which name different segments, and blocks until they are synced.
    pub(crate) fn commit(&self, updates: impl IntoIterator<Item = Update>) -> Result<()> {
        let _turn = self.turn.lock();
        let mut maps = self.maps.write();
        let mut writes = Vec::new();
        let staged = updates.into_iter().map(|update| maps.stage(update, &mut writes));
        let staged = staged.collect::<Result<Vec<_>>>()?;
        self.runtime.block_on(self.kv.write_non_atomically(writes))?;
        for change in staged {
            match change {
                Staged::Put(record) => maps.insert(record),
                Staged::Remove(id) => drop(maps.remove(id)),
            }
        }
        RwLockWriteGuard::unlock_fair(maps);
        Ok(())
    }

    pub(crate) fn len(&self) -> usize {
        self.maps.read().by_id.len()
    }

    pub(crate) fn rows(&self, id: SegmentId) -> Option<i64> {
        self.maps.read().by_id.get(&id).map(|(record, _)| record.info.num_of_rows)
    }

    pub(crate) fn collection_rows(&self, collection: CollectionId) -> i64 {
        self.maps.read().healthy(collection).map(|record| record.info.num_of_rows).sum()
    }

    /// Visits the healthy segments of a collection that pass `filter`, by channel and partition.
    pub(crate) fn visit_groups(
        &self,
        collection: CollectionId,
        filter: impl Fn(&SegmentInfo) -> bool,
        mut visit: impl FnMut(&Channel, PartitionId, &[&Record]),
    ) {
        let maps = self.maps.read();
        let mut groups: HashMap<_, Vec<_>> = HashMap::default();
        for record in maps.healthy(collection).filter(|record| filter(&record.info)) {
            let key = (&record.info.insert_channel, record.info.partition_id);
            groups.entry(key).or_default().push(record);
        }
        for ((channel, partition), members) in groups {
            visit(channel, partition, &members);
        }
    }

    /// Visits the totals of every partition and, as [`PartitionId::ALL`], of every collection.
    pub(crate) fn visit_usage(&self, mut visit: impl FnMut(CollectionId, PartitionId, &Usage)) {
        let maps = self.maps.read();
        let mut partitions: HashMap<PartitionId, Usage> = HashMap::default();
        for &collection in maps.by_collection.keys() {
            let mut total = Usage::default();
            for Record { info, size, deletes, .. } in maps.healthy(collection) {
                for usage in [&mut total, partitions.entry(info.partition_id).or_default()] {
                    usage.segments += 1;
                    usage.rows += info.num_of_rows;
                    if !info.is_importing {
                        usage.size += size;
                        usage.level_zero_deletes +=
                            if info.level == SegmentLevel::L0 { *deletes } else { 0 };
                    }
                }
            }
            visit(collection, PartitionId::ALL, &total);
            partitions.drain().for_each(|(partition, usage)| visit(collection, partition, &usage));
        }
    }

    pub(crate) fn set_allocations(&self, id: SegmentId, allocations: &[Allocation]) {
        if let Some((_, held)) = self.maps.write().by_id.get_mut(&id) {
            allocations.clone_into(held);
        }
    }

    pub(crate) fn allocations(&self, id: SegmentId) -> Option<Vec<Allocation>> {
        self.maps.read().by_id.get(&id).map(|(_, held)| held.clone())
    }
}

/// The value of one key.
#[expect(clippy::large_enum_variant, reason = "a box would slow the bare decode that we race")]
pub(crate) enum Decoded {
    Record(SegmentInfo),
    Logs(LogKind, FieldBinlog),
}

/// The prefixes that the data lies under.
pub(crate) fn families() -> impl Iterator<Item = String> {
    let families = [keys::SEGMENT].into_iter().chain(LOG_FAMILIES.map(|(_, family)| family));
    families.map(|family| format!("{DEFAULT_ROOT}/{family}"))
}

/// Reads `ranges`, and passes on each value with the part of its key that holds the ids.
pub(crate) async fn decode_all(
    kv: &dyn Kv,
    ranges: Vec<KeyRange>,
    mut take: impl FnMut(&str, Decoded) -> Result<()>,
) -> Result<()> {
    let mut pages = kv.scan(ranges).await?;
    while let Some(page) = pages.try_next().await? {
        for entry in page.iter() {
            let key = str::from_utf8(&entry.key[DEFAULT_ROOT.len() + 1..])?;
            let value = entry.value.unwrap_or_default();
            let list = |(kind, family)| Some((kind, key.strip_prefix::<&str>(family)?));
            match LOG_FAMILIES.into_iter().find_map(list) {
                Some((kind, ids)) => take(ids, Decoded::Logs(kind, FieldBinlog::decode(value)?))?,
                None => {
                    take(&key[keys::SEGMENT.len()..], Decoded::Record(SegmentInfo::decode(value)?))?
                }
            }
        }
    }
    Ok(())
}
