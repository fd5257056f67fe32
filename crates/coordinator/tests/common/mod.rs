//! A coordinator with everything around it, for tests. Whatever returns no `Result` must succeed.
#![allow(dead_code)]
#![allow(unreachable_pub)]

use std::ops::Range;
use std::sync::Arc;

use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use object_store::path::Path;
use segmeta_collection::NewCollection;
use segmeta_coordinator::{Assignment, Config, DeleteReport, Meta, Output, Target};
use segmeta_index::BuildOutput;
use segmeta_kv::FaultyKv;
use segmeta_model::{
    Binlog, BuildId, Channel, CollectionId, CompactionType, DataType, FieldBinlog, FieldId,
    FieldSchema, IndexId, IndexInfo, KeyValuePair, LogId, ManualClock, MsgPosition, NodeId,
    PartitionId, SegmentId, SegmentInfo,
};
use segmeta_segment::{FlushReport, FlushStage, Logs, SegmentKey};
use segmeta_store::Result;
use segmeta_testkit::{START, Site};

pub const KEY: FieldId = FieldId(100);
pub const VECTOR: FieldId = FieldId(101);
pub const NODE: NodeId = NodeId(7);
/// What every file holds.
pub const FILE: &[u8] = b"tiny";

/// A collection with one channel and one partition.
#[derive(Clone, Debug)]
pub struct Shard {
    pub collection: CollectionId,
    pub partition: PartitionId,
    pub channel: Channel,
}

impl Shard {
    pub fn key(&self, segment: SegmentId) -> SegmentKey {
        SegmentKey::of(&self.growing(segment))
    }

    pub fn growing(&self, segment: SegmentId) -> SegmentInfo {
        SegmentInfo::growing(segment, self.collection, self.partition, self.channel.clone())
    }

    pub fn index_request(&self) -> IndexInfo {
        IndexInfo {
            collection_id: self.collection,
            field_id: VECTOR,
            index_name: "by_vector".into(),
            index_params: vec![KeyValuePair::new("index_type", "HNSW")],
            ..IndexInfo::default()
        }
    }
}

pub struct World {
    pub meta: Meta,
    pub kv: FaultyKv,
    pub clock: ManualClock,
    pub site: Site,
    pub objects: Arc<InMemory>,
}

impl World {
    /// Opens whatever `site` holds.
    pub async fn open(site: &Site) -> Self {
        Self::open_with(site, Config::default()).await
    }

    pub async fn open_with(site: &Site, config: Config) -> Self {
        Self::start(site.clone(), ManualClock::new(START), Arc::default(), config).await
    }

    async fn start(site: Site, clock: ManualClock, objects: Arc<InMemory>, config: Config) -> Self {
        let kv = FaultyKv::new(site.kv().await);
        let store = Meta::builder().clock(clock.clone()).open(kv.clone()).await.unwrap();
        Self { meta: Meta::new(store, config).unwrap(), kv, clock, site, objects }
    }

    /// Discards memory and loads from the store, as after a crash.
    pub async fn restart(self) -> Self {
        let Self { meta, kv, clock, site, objects } = self;
        let config = meta.config().clone();
        meta.close().await;
        drop(kv);
        Self::start(site, clock, objects, config).await
    }

    /// Restarts, and checks that the state is the same.
    pub async fn reopen(self) -> Self {
        let before = self.meta.snapshot();
        let world = self.restart().await;
        assert_eq!(before, world.meta.snapshot());
        world
    }

    /// Runs a call that must write nothing, whether it succeeds or is refused.
    pub async fn without_writes<T>(&self, call: impl Future<Output = T>) -> T {
        let (before, traffic) = (self.meta.snapshot(), self.kv.traffic());
        let output = call.await;
        assert_eq!(before, self.meta.snapshot());
        assert_eq!(self.kv.traffic(), traffic, "something was written");
        output
    }

    /// Makes a call, and shows that repeating it succeeds and writes nothing.
    pub async fn twice<T>(&self, call: impl AsyncFn(&Meta) -> Result<T>) -> T {
        let output = call(&self.meta).await.unwrap();
        self.without_writes(call(&self.meta)).await.expect("repeating");
        output
    }

    /// A collection whose rows take 40 bytes, and whose vector field is its clustering key.
    pub async fn create_collection(&self, name: &str) -> Shard {
        let ids = self.meta.allocate_ids(2).await.unwrap();
        let (collection, partition) = (CollectionId(ids.start), PartitionId(ids.start + 1));
        let channel = Channel::from(format!("dml_0_{collection}v0"));
        let fields = vec![
            FieldSchema { is_primary_key: true, ..FieldSchema::new(KEY, "id", DataType::Int64) },
            FieldSchema {
                is_clustering_key: true,
                type_params: vec![KeyValuePair::new("dim", "4")],
                ..FieldSchema::new(VECTOR, "vector", DataType::FloatVector)
            },
        ];
        let new = NewCollection::new(collection, name, fields, vec![channel.clone()], partition);
        self.twice(async |meta| meta.create_collection(new.clone()).await).await;
        Shard { collection, partition, channel }
    }

    /// A position later than all before it.
    pub async fn position(&self, shard: &Shard) -> MsgPosition {
        let time = self.meta.timestamp().await.unwrap();
        MsgPosition::new(shard.channel.clone(), time.0.to_be_bytes(), time)
    }

    /// Moves the checkpoint past everything so far.
    pub async fn checkpoint(&self, shard: &Shard) {
        self.meta.advance_checkpoints(vec![self.position(shard).await]).await.unwrap();
    }

    pub async fn put(&self, path: &str) {
        self.objects.put(&Path::from(path), FILE.into()).await.unwrap();
    }

    pub async fn put_logs(&self, segment: SegmentKey, logs: &Logs) {
        for (_, path, _) in logs.paths(segment) {
            self.put(&path).await;
        }
    }

    /// A new growing segment.
    pub async fn grow(&self, shard: &Shard) -> SegmentId {
        let id = self.meta.allocate_id().await.unwrap();
        self.meta.segments().commit(|segments| segments.add(shard.growing(id))).await.unwrap();
        id
    }

    /// Writes the files of a segment's only report.
    pub async fn final_report(&self, shard: &Shard, segment: SegmentId, rows: i64) -> FlushReport {
        let logs = insert_logs(self.meta.allocate_id().await.unwrap(), 2, rows);
        self.put_logs(shard.key(segment), &logs).await;
        FlushReport {
            segment,
            logs,
            rows,
            start_position: Some(self.position(shard).await),
            position: self.position(shard).await,
            stage: FlushStage::Final,
        }
    }

    /// A new flushed segment. The checkpoint stays where it is.
    pub async fn flush(&self, shard: &Shard, rows: i64) -> SegmentId {
        let id = self.grow(shard).await;
        self.meta.report_flush(self.final_report(shard, id, rows).await).await.unwrap();
        id
    }

    /// Writes the file of a batch of deletes.
    pub async fn delete_report(&self, shard: &Shard, deletes: i64) -> DeleteReport {
        let segment = self.meta.allocate_id().await.unwrap();
        let logs = vec![log(self.meta.allocate_id().await.unwrap(), deletes)];
        self.put_logs(shard.key(segment), &Logs::deltas(logs.clone())).await;
        DeleteReport {
            segment,
            channel: shard.channel.clone(),
            partition: shard.partition,
            logs,
            start_position: self.position(shard).await,
            position: self.position(shard).await,
        }
    }

    /// A new level-zero segment, with the checkpoint past it.
    pub async fn delete(&self, shard: &Shard, deletes: i64) -> SegmentId {
        let report = self.delete_report(shard, deletes).await;
        self.meta.report_deletes(report.clone()).await.unwrap();
        self.checkpoint(shard).await;
        report.segment
    }

    pub async fn create_index(&self, shard: &Shard) -> IndexId {
        self.meta.create_index(shard.index_request()).await.unwrap()
    }

    /// Finishes a build, with one file.
    pub async fn finish_build(&self, id: BuildId) {
        let attempt = self.meta.assign_build(id, NODE).await.unwrap();
        let build = self.meta.snapshot().indexes.build(id).unwrap().clone();
        let (partition, segment) = (build.partition_id, build.segment_id);
        self.put(&format!("index_files/{id}/{attempt}/{partition}/{segment}/graph")).await;
        let output = BuildOutput {
            index_file_keys: vec!["graph".into()],
            serialize_size: FILE.len() as u64,
            ..BuildOutput::default()
        };
        self.meta.finish_build(id, attempt, output).await.unwrap();
    }

    /// Schedules and finishes all missing builds.
    pub async fn build_indexes(&self, shard: &Shard) -> Vec<BuildId> {
        let builds = self.meta.schedule_builds(shard.collection).await.unwrap();
        for &build in &builds {
            self.finish_build(build).await;
        }
        builds
    }

    /// Plans, starts and assigns a compaction that needs no analysis.
    pub async fn assign(&self, kind: CompactionType, inputs: &[SegmentId]) -> Assignment {
        let task = self.meta.plan_compaction(kind, inputs).await.unwrap();
        self.twice(async |meta| meta.start_compaction(&task, None).await).await;
        self.twice(async |meta| meta.assign_compaction(task.plan_id, NODE).await).await
    }

    /// Writes the files of one unsorted output for each row count.
    pub async fn outputs(&self, work: &Assignment, rows: &[i64]) -> Vec<Output> {
        let (mut ids, mut outputs) = (work.ids.clone(), Vec::new());
        for &rows in rows {
            let output = output(&mut ids, 2, rows);
            let key = SegmentKey::of(&SegmentInfo { id: output.id, ..work.inputs[0].info() });
            self.put_logs(key, &output.logs).await;
            outputs.push(output);
        }
        outputs
    }

    /// Writes one delete for each target of a level-zero task.
    pub async fn targets(&self, work: &Assignment) -> Vec<Target> {
        let mut targets = Vec::new();
        for (segment, id) in work.targets.iter().zip(work.ids.clone()) {
            let deltas = vec![log(LogId(id), 1)];
            self.put_logs(segment.key(), &Logs::deltas(deltas.clone())).await;
            targets.push(Target { segment: segment.id(), deltas, manifest: None });
        }
        targets
    }

    /// Runs a whole mix or sort, and returns its outputs.
    pub async fn rewrite(
        &self,
        kind: CompactionType,
        inputs: &[SegmentId],
        rows: &[i64],
    ) -> Vec<SegmentId> {
        let work = self.assign(kind, inputs).await;
        let result = work.rewritten(self.outputs(&work, rows).await);
        self.twice(async |meta| meta.complete_compaction(result.clone()).await).await;
        result.outputs.iter().map(|output| output.id).collect()
    }

    pub async fn mix(&self, inputs: &[SegmentId], rows: &[i64]) -> Vec<SegmentId> {
        self.rewrite(CompactionType::Mix, inputs, rows).await
    }

    /// The healthy segments, by id.
    pub fn live(&self, shard: &Shard) -> Vec<SegmentId> {
        let segments = self.meta.snapshot().segments;
        let mut ids: Vec<_> =
            segments.healthy().by_channel(&shard.channel).map(|segment| segment.id()).collect();
        ids.sort();
        ids
    }

    /// A segment's record, with its logs.
    pub fn info(&self, segment: SegmentId) -> SegmentInfo {
        self.meta.snapshot().segments.require(segment).unwrap().full_info()
    }
}

pub fn log(id: LogId, entries: i64) -> Binlog {
    Binlog::new(id, entries, FILE.len() as i64)
}

/// One file for each of `fields` fields, or none without rows.
pub fn insert_logs(id: LogId, fields: i64, rows: i64) -> Logs {
    let list = |field| FieldBinlog::new(FieldId(KEY.0 + field), [log(id, rows)]);
    Logs { insert: (0..fields).filter(|_| rows > 0).map(list).collect(), ..Logs::default() }
}

/// An output whose files are not written.
pub fn output(ids: &mut Range<i64>, fields: i64, rows: i64) -> Output {
    let (id, log) = (SegmentId(ids.next().unwrap()), LogId(ids.next().unwrap()));
    Output { id, rows, logs: insert_logs(log, fields, rows), ..Output::default() }
}
