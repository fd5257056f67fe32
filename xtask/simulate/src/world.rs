//! What all actors share. Every random choice comes from the thread's seeded generator.

use std::cell::RefCell;
use std::fmt::{Debug, Display};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use segmeta_collection::NewCollection;
use segmeta_coordinator::{Config, GarbagePolicy, IngestPolicy, Meta, MetaSnapshot};
use segmeta_kv::{FaultyKv, Limits, MemoryKv};
use segmeta_model::{
    Channel, Clock, CollectionId, DataType, FieldId, FieldSchema, IndexInfo, KeyValuePair,
    ManualClock, PartitionId, UnixNanos,
};
use segmeta_store::{Error, Result};

use crate::audit;
use crate::bucket::Bucket;
use crate::outcome::{Event, Invariant, Recorder};
use crate::shard::{Shard, counted};

pub(crate) const START: UnixNanos = UnixNanos(1_798_761_600_000_000_000);
pub(crate) const KEY_FIELD: FieldId = FieldId(100);
pub(crate) const VECTOR_FIELD: FieldId = FieldId(101);
/// A key, a vector of two floats and the two system fields.
const ROW_BYTES: i64 = 32;

pub(crate) struct World {
    pub(crate) recorder: Recorder,
    pub(crate) bucket: Bucket,
    pub(crate) backend: MemoryKv,
    pub(crate) clock: ManualClock,
    /// The first is in a collection of its own and gets most rows.
    pub(crate) shards: Vec<RefCell<Shard>>,
    pub(crate) owner: RefCell<Owner>,
    /// A replaced owner that some callers still reach.
    pub(crate) replaced: RefCell<Option<Meta>>,
    /// The newest snapshot that any store has published.
    pub(crate) newest: RefCell<MetaSnapshot>,
}

#[derive(Clone)]
pub(crate) struct Owner {
    pub(crate) meta: Meta,
    pub(crate) kv: FaultyKv,
}

impl World {
    pub(crate) async fn create(recorder: Recorder) -> Result<Rc<Self>, Box<dyn std::error::Error>> {
        let limits =
            Limits { max_writes: fastrand::usize(6..24), max_bytes: fastrand::usize(4096..16384) };
        recorder.note(format_args!("{limits:?}"));
        let (backend, clock) = (MemoryKv::with_limits(limits), ManualClock::new(START));
        let kv = FaultyKv::new(backend.clone());
        let store = Meta::builder().clock(clock.clone()).open(kv.clone()).await?;
        let (meta, bucket) = (Meta::new(store, config())?, Bucket::new(recorder.clone()));
        meta.adopt_objects(&bucket).await?;
        let mut shards = create_collection(&meta, "busy", 1, 2).await?;
        shards.extend(create_collection(&meta, "quiet", 2, 1).await?);
        let world = Rc::new(Self {
            recorder,
            bucket,
            backend,
            clock,
            shards: shards.into_iter().map(RefCell::new).collect(),
            newest: meta.snapshot().into(),
            owner: Owner { meta: meta.clone(), kv }.into(),
            replaced: None.into(),
        });
        audit::watch(&world, &meta);
        Ok(world)
    }

    pub(crate) fn spawn<F>(self: &Rc<Self>, actor: impl FnOnce(Rc<Self>) -> F)
    where
        F: Future<Output = ()> + 'static,
    {
        let (recorder, actor) = (self.recorder.clone(), actor(self.clone()));
        tokio::task::spawn_local(async move { recorder.guard(actor).await });
    }

    /// The coordinator that a caller reaches now, with its clock brought up to date.
    pub(crate) fn meta(&self) -> Meta {
        self.clock.advance(self.recorder.elapsed().saturating_sub(self.clock.now().since(START)));
        let replaced = self.replaced.borrow().clone().filter(|_| chance(40));
        replaced.unwrap_or_else(|| self.owner.borrow().meta.clone())
    }

    pub(crate) fn any_shard(&self) -> &RefCell<Shard> {
        &self.shards[if chance(88) { 0 } else { fastrand::usize(1..self.shards.len()) }]
    }

    /// Traces a call's result, and fails the run on an error that no race or fault explains.
    pub(crate) fn trace<T: Debug>(&self, call: impl Display, result: Result<T>) -> Result<T> {
        match &result {
            Ok(value) => self.recorder.note(format_args!("{call}: {value:?}")),
            Err(error) => self.refused(call, error),
        }
        result
    }

    /// As [`trace`](Self::trace), and counts `event` if the call succeeded.
    pub(crate) fn tally(&self, event: Event, subject: impl Display, result: Result<()>) -> bool {
        let result = self.trace(format_args!("{event:?}? {subject}"), result);
        result.map(|()| self.recorder.count(event)).is_ok()
    }

    pub(crate) fn refused(&self, call: impl Display, error: &Error) {
        self.recorder.note(format_args!("{call} failed: {error}"));
        match error {
            Error::Backend(_) | Error::OutcomeUnknown(_) => self.recorder.count(Event::StoreFault),
            Error::Fenced => self.recorder.count(Event::OwnerFenced),
            Error::NotFound(_) | Error::Conflict { .. } | Error::IllegalTransition { .. } => {}
            Error::NotReady { .. } | Error::StaleAttempt { .. } | Error::Closed => {}
            _ => self.recorder.fail(Invariant::NoUnexpectedError, format!("{call}: {error}")),
        }
    }

    /// A new id, however long that takes.
    pub(crate) async fn new_id(&self) -> i64 {
        loop {
            match self.meta().allocate_id().await {
                Ok(id) => return id,
                Err(error) => self.refused("allocate an id", &error),
            }
            pause(100..400).await;
        }
    }
}

fn config() -> Config {
    let seconds = |range: Range<u64>| Duration::from_secs(fastrand::u64(range));
    Config {
        ingest: IngestPolicy {
            segment_bytes: counted(8) * ROW_BYTES,
            seal_proportion: 0.3 + fastrand::f64() * 0.3,
            allocation_lease: Duration::from_secs(1),
            max_lifetime: seconds(1..5),
            ..IngestPolicy::default()
        },
        garbage: GarbagePolicy {
            grace: seconds(1..5),
            task_retention: seconds(2..10),
            // A flusher must report a file before it is this old.
            sweep_age: seconds(20..30),
            batch: fastrand::usize(2..20),
        },
    }
}

async fn create_collection(
    meta: &Meta,
    name: &str,
    shards: usize,
    partitions: usize,
) -> Result<Vec<Shard>> {
    let collection: CollectionId = meta.allocate_id().await?;
    let partitions: Vec<_> = meta.allocate_ids(partitions).await?.map(PartitionId).collect();
    let channel = |shard| Channel::from(format!("dml_{shard}_{collection}v{shard}"));
    let channels: Vec<_> = (0..shards).map(channel).collect();
    let mut key = FieldSchema::new(KEY_FIELD, "key", DataType::Int64);
    let mut vector = FieldSchema::new(VECTOR_FIELD, "vector", DataType::FloatVector);
    (key.is_primary_key, vector.is_clustering_key) = (true, true);
    vector.type_params.push(KeyValuePair::new("dim", "2"));
    let mut new =
        NewCollection::new(collection, name, vec![key, vector], channels.clone(), partitions[0]);
    new.partitions.extend(partitions[1..].iter().map(|id| (*id, format!("part_{id}"))));
    meta.create_collection(new).await?;
    meta.create_index(vector_index(collection)).await?;
    let shard =
        |channel| Shard { channel, collection, partitions: partitions.clone(), ..Shard::default() };
    Ok(channels.into_iter().map(shard).collect())
}

pub(crate) fn vector_index(collection_id: CollectionId) -> IndexInfo {
    IndexInfo {
        collection_id,
        field_id: VECTOR_FIELD,
        index_name: "by_vector".into(),
        index_params: vec![KeyValuePair::new("index_type", "HNSW")],
        ..IndexInfo::default()
    }
}

pub(crate) fn chance(percent: u8) -> bool {
    fastrand::u8(..100) < percent
}

pub(crate) async fn pause(millis: Range<u64>) {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(millis))).await;
}

/// Snapshots list records in no fixed order, and a seed must replay.
pub(crate) fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items: Vec<T> = items.collect();
    items.sort();
    items
}
