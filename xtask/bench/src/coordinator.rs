//! Garbage planning, the checker and the recovery view, in a store whose collector has stalled.
//!
//! At full size it holds 3,000 live and 500,000 dropped segments in the same channels, and 2,000,000
//! index builds, three quarters of them orphans.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::hint::black_box;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use segmeta_collection::{CollectionMeta, NewCollection};
use segmeta_coordinator::{GarbagePolicy, Meta, MetaSnapshot};
use segmeta_kv::{KvExt, MemoryKv, Write};
use segmeta_model::{
    BuildId, Channel, DataType, FieldId, FieldIndex, FieldSchema, IndexId, IndexInfo, IndexState,
    KeyValuePair, MsgPosition, PartitionId, SegmentIndex, SegmentInfo, SegmentState, Stored,
    Timestamp, UnixNanos, keys,
};
use segmeta_segment::{Logs, SegmentKey};
use segmeta_store::DEFAULT_ROOT;
use tokio::runtime::Handle;

use crate::data::{Data, puts};
use crate::heap::{growth, peak_growth};
use crate::pair::agree;
use crate::report::{Measurement, Unit};
use crate::stage::Stage;

const LIVE: usize = 3_000;
/// Numbers this far apart share a channel and a partition, and at most one of them is live.
const GENERATION: usize = 3_120;
const REPEATS: usize = 3;
const VIEWS: u32 = 500;

/// The rows of this module, as arguments to [`row`].
pub(crate) const PLAN_GARBAGE: usize = 0;
pub(crate) const CHECK: usize = 1;
pub(crate) const PLAN_GARBAGE_MEMORY: usize = 2;
pub(crate) const CHECK_MEMORY: usize = 3;
pub(crate) const RECOVERY_VIEW: usize = 4;

type Rows = [(Unit, Vec<[f64; 2]>); 5];

/// One of the rows. Building the store takes longest, so all are measured at the first call.
pub(crate) fn row<const ROW: usize>(stage: &mut Stage) -> Result<Vec<Measurement>> {
    static MEASURED: Mutex<BTreeMap<usize, Rows>> = Mutex::new(BTreeMap::new());
    stage.close_pair();
    let (unit, samples) = match MEASURED.lock().entry(stage.data.segments) {
        Entry::Occupied(rows) => rows.get()[ROW].clone(),
        Entry::Vacant(slot) => slot.insert(measure(stage)?)[ROW].clone(),
    };
    Ok(vec![Measurement { suffix: None, unit, samples }])
}

fn measure(stage: &Stage) -> Result<Rows> {
    let runtime = &stage.runtime;
    let dropped = stage.data.segments / 2;
    let backlog = Backlog { data: Data::new(LIVE), live: dropped..dropped + LIVE };
    let tidy = load(runtime, &runtime.block_on(backlog.store(backlog.live.clone(), LIVE))?)?;
    let kv = runtime.block_on(backlog.store(0..backlog.live.end, 4 * dropped))?;

    // Counting slows the allocator down, so bytes and time come from separate runs.
    let (counted, live_heap) = growth(|| load(runtime, &kv));
    drop(counted?);
    let (meta, load_millis) = timed(|| load(runtime, &kv));
    let meta = meta?;

    let policy = GarbagePolicy::default();
    let plan = || meta.plan_garbage(&policy).due.len();
    let check = || meta.check().errors().count();
    ensure!(plan() > dropped && check() == 0, "the store is not a sound one with much garbage");
    let time = |work: &dyn Fn() -> usize| {
        (Unit::Millis, (0..REPEATS).map(|_| [timed(work).1, load_millis]).collect())
    };
    let memory = |work: &dyn Fn() -> usize| {
        let bytes = [peak_growth(work).1, live_heap / 4.0];
        (Unit::Bytes, vec![bytes.map(|bytes| bytes / backlog.live.end as f64)])
    };

    let channel = backlog.data.growing(0).insert_channel;
    let served = |meta: &MetaSnapshot| meta.recovery_view(&channel).map(|view| view.flushed.len());
    agree(served(&meta)?, served(&tidy)?)?;
    let views = (0..REPEATS).map(|_| [&meta, &tidy].map(|meta| view_nanos(meta, &channel)));
    Ok([time(&plan), time(&check), memory(&plan), memory(&check), (Unit::Nanos, views.collect())])
}

fn load(runtime: &Handle, kv: &Arc<MemoryKv>) -> Result<MetaSnapshot> {
    let store = runtime.block_on(Meta::builder().open_read_only(kv.clone()))?;
    let meta = MetaSnapshot::of(&store.snapshot(), store.now())?;
    runtime.block_on(store.close());
    Ok(meta)
}

/// The result of `work`, and its milliseconds.
fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let start = Instant::now();
    (black_box(work()), start.elapsed().as_secs_f64() * 1e3)
}

fn view_nanos(meta: &MetaSnapshot, channel: &Channel) -> f64 {
    let (_, millis) =
        timed(|| (0..VIEWS).for_each(|_| drop(black_box(meta.recovery_view(channel)))));
    millis * 1e6 / f64::from(VIEWS)
}

/// Lineages in which each output is compacted again with a fresh flush, up to a live segment.
struct Backlog {
    data: Data,
    live: Range<usize>,
}

impl Backlog {
    /// The segments with these numbers, each with its build, and orphans up to `builds` in all.
    async fn store(&self, numbers: Range<usize>, builds: usize) -> Result<Arc<MemoryKv>> {
        let kv = Arc::new(MemoryKv::new());
        let meta = Meta::open(kv.clone()).await?;
        for number in 0..self.data.collections() {
            kv.write_non_atomically(self.create_collection(&meta, number).await?).await?;
        }
        meta.store().clone().close().await;

        for number in self.live.end..self.live.end + builds - numbers.len() {
            kv.write_non_atomically(vec![build(&self.data.growing(number))]).await?;
        }
        for number in numbers {
            let mut info = self.segment(number);
            let logs = Logs::take_from(&mut info);
            let mut writes = puts(DEFAULT_ROOT, &info, &logs);
            writes.push(build(&info));
            kv.write_non_atomically(writes).await?;
        }
        Ok(kv)
    }

    /// Returns the collection's index and checkpoints, which are still to be written.
    async fn create_collection(&self, meta: &Meta, number: usize) -> Result<Vec<Write>> {
        let id = self.data.collection(number);
        let channels =
            [number, number + self.data.collections()].map(|n| self.data.growing(n).insert_channel);
        let key = FieldSchema::new(FieldId(100), "id", DataType::Int64);
        let vector = FieldSchema {
            type_params: vec![KeyValuePair::new("dim", "128")],
            ..FieldSchema::new(FieldId(102), "vector", DataType::FloatVector)
        };
        let fields = vec![FieldSchema { is_primary_key: true, ..key }, vector];
        let partition = |n| PartitionId(id.0 + n);
        let new = NewCollection::new(id, format!("c{id}"), fields, channels.to_vec(), partition(1));
        meta.create_collection(new).await?;
        let partitions = meta.store().commit(|tx| {
            let mut collections = tx.edit::<CollectionMeta>()?;
            (2..=4).try_for_each(|n| collections.add_partition(id, partition(n), &format!("p{n}")))
        });
        partitions.await?;

        let index_info = IndexInfo {
            collection_id: id,
            field_id: FieldId(102),
            index_id: IndexId(id.0),
            ..IndexInfo::default()
        };
        let index = FieldIndex { index_info, ..FieldIndex::default() }.encode();
        let checkpoints = channels.map(|channel| {
            let key = format!("{DEFAULT_ROOT}/{}{channel}", keys::CHECKPOINT);
            let after_all_data = Timestamp::from_millis(1_760_000_000_000);
            Write::put(key, MsgPosition::new(channel, [1], after_all_data).encode())
        });
        let index = Write::put(format!("{DEFAULT_ROOT}/{}{id}/{id}", keys::INDEX), index);
        Ok(checkpoints.into_iter().chain([index]).collect())
    }

    fn segment(&self, number: usize) -> SegmentInfo {
        let mut info = self.data.flushed(number);
        let age = (self.live.end - 1 - number) / GENERATION;
        if age.is_multiple_of(2) {
            let parents = [2, 1].into_iter().filter_map(|n| number.checked_sub(n * GENERATION));
            info.compaction_from = parents.map(|parent| self.data.id(parent)).collect();
            info.created_by_compaction = !info.compaction_from.is_empty();
        }
        if !self.live.contains(&number) {
            (info.state, info.compacted) = (SegmentState::Dropped, true);
            info.dropped_at = UnixNanos(1_755_000_000_000_000_000);
        }
        info
    }
}

fn build(segment: &SegmentInfo) -> Write {
    let build = SegmentIndex {
        collection_id: segment.collection_id,
        partition_id: segment.partition_id,
        segment_id: segment.id,
        index_id: IndexId(segment.collection_id.0),
        build_id: BuildId(segment.id.0 + 1),
        num_rows: segment.num_of_rows,
        state: IndexState::Finished,
        index_file_keys: vec!["HNSW".into()],
        ..SegmentIndex::default()
    };
    let key =
        format!("{DEFAULT_ROOT}/{}{}/{}", keys::BUILD, SegmentKey::of(segment), build.build_id);
    Write::put(key, build.encode())
}
