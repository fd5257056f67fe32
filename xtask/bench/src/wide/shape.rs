//! The sizes and shapes, and what a store of each holds in all eight domains.

use std::time::Duration;

use anyhow::Result;
use segmeta_channel::ChannelMeta;
use segmeta_collection::{CollectionMeta, NewCollection};
use segmeta_coordinator::Meta;
use segmeta_index::IndexMeta;
use segmeta_kv::Write;
use segmeta_model::{
    AnalyzeTask, Attempt, Binlog, BuildId, Channel, Clock, CollectionId, CompactionTask,
    CompactionTaskState, CompactionType, DataType, FieldBinlog, FieldId, FieldIndex, FieldSchema,
    IndexId, IndexInfo, IndexState, JobState, KeyValuePair, LogId, MsgPosition, NodeId,
    PartitionId, PartitionStatsInfo, PlanId, SegmentId, SegmentIndex, SegmentInfo, SegmentState,
    StatsSubJob, StatsTask, Stored, SystemClock, TaskId, Timestamp, TriggerId, UnixNanos, keys,
};
use segmeta_segment::{Logs, SegmentKey};
use segmeta_store::DEFAULT_ROOT;

use crate::data::{Data, puts, rng};

pub(crate) const VECTOR: FieldId = FieldId(102);
pub(crate) const NODE: NodeId = NodeId(1);
const AFTER_ALL_DATA_MILLIS: u64 = 1_760_000_000_000;

#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) name: &'static str,
    pub(crate) segments: usize,
    pub(crate) collections: usize,
    /// With the two system fields.
    pub(crate) fields: usize,
    /// The insert logs of the [`Probe::Flushed`] and [`Probe::Growing`] segments.
    pub(crate) logs: usize,
    pub(crate) dropped_percent: u8,
    /// Whether, beyond the first collection, half of the segments grow and the rest wait for builds.
    pub(crate) has_backlog: bool,
    /// For each collection, and so the builds for each segment.
    pub(crate) indexes: usize,
    pub(crate) writers: usize,
    /// What each request to the backend takes on top.
    pub(crate) distance: Duration,
    pub(crate) is_on_etcd: bool,
}

pub(crate) const SHAPES: &[Shape] = &[
    Shape::standard("rocksdb_1k", 1_000),
    Shape::standard("rocksdb_100k", 100_000),
    Shape { is_on_etcd: true, ..Shape::standard("etcd_1k", 1_000) },
    Shape { is_on_etcd: true, ..Shape::standard("etcd_100k", 100_000) },
    Shape { collections: 1, ..Shape::standard("one_collection", 100_000) },
    Shape { collections: 65_000, ..Shape::standard("tiny_collections", 65_000) },
    Shape { fields: 200, ..Shape::standard("many_fields", 2_000) },
    Shape { logs: 10_000, ..Shape::standard("many_logs", 1_000) },
    Shape { collections: 10, dropped_percent: 99, ..Shape::standard("mostly_dropped", 100_000) },
    Shape { fields: 25, indexes: 20, ..Shape::standard("many_builds", 100_000) },
    Shape { has_backlog: true, ..Shape::standard("many_open", 100_000) },
    Shape { writers: 1_024, ..Shape::standard("many_writers", 1_000) },
    Shape {
        distance: Duration::from_millis(5),
        is_on_etcd: true,
        ..Shape::standard("distant_store", 1_000)
    },
    Shape::standard("rocksdb_1m", 1_000_000),
];

/// Further segments in the first partition of the first collection, for operations to work on.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Probe {
    Flushed,
    /// Alone on the second channel.
    Growing,
    /// Flushed, without builds.
    Unbuilt,
    /// Flushed, for tasks to hold.
    Busy,
    Parent,
    Child,
}

impl Shape {
    pub(crate) const fn standard(name: &'static str, segments: usize) -> Self {
        Self {
            name,
            segments,
            collections: segments / 100,
            fields: 5,
            logs: 10,
            dropped_percent: 2,
            has_backlog: false,
            indexes: 1,
            writers: 64,
            distance: Duration::ZERO,
            is_on_etcd: false,
        }
    }

    /// The shape that this one is compared with.
    pub(crate) fn base(self) -> &'static str {
        match self.segments {
            _ if self.is_on_etcd => "etcd_1k",
            1_000_000.. => "rocksdb_100k",
            _ => "rocksdb_1k",
        }
    }

    /// Writers and distance are not stored, so a command would see neither.
    pub(crate) fn has_commands(self) -> bool {
        self.writers == SHAPES[0].writers && self.distance.is_zero()
    }

    /// Whether it differs from the others in size or backend alone.
    pub(crate) fn is_standard(self) -> bool {
        self.name.starts_with("rocksdb") || self.is_on_etcd
    }

    pub(crate) fn data(self) -> Data {
        Data::new(self.collections * 100)
    }

    /// A probe as it is stored, with its logs.
    pub(crate) fn probe(self, probe: Probe) -> SegmentInfo {
        let first = self.segments.next_multiple_of(self.generation());
        let shard = if probe == Probe::Growing { self.collections } else { 0 };
        let mut info = self.flushed(first + probe as usize * self.generation() + shard);
        if matches!(probe, Probe::Flushed | Probe::Growing) {
            let per_field = self.logs.div_ceil(self.fields);
            logs(info.id.0 + 1, self.fields, per_field, 2_000).put_into(&mut info);
            (info.num_of_rows, info.stats) = (2_000 * per_field as i64, None);
        }
        match probe {
            Probe::Growing => info.state = SegmentState::Growing,
            Probe::Parent => drop_long_ago(&mut info),
            Probe::Child => info.compaction_from = vec![self.probe(Probe::Parent).id],
            _ => {}
        }
        info
    }

    /// A collection with four partitions, clustered by its vectors.
    pub(crate) fn collection(self, id: CollectionId, channels: Vec<Channel>) -> NewCollection {
        let field = |id| match FieldSchema::new(id, format!("f{id}"), DataType::Int64) {
            plain if id == VECTOR => FieldSchema {
                data_type: DataType::FloatVector,
                is_clustering_key: true,
                type_params: vec![KeyValuePair::new("dim", "128")],
                ..plain
            },
            plain => FieldSchema { is_primary_key: id.0 == 100, ..plain },
        };
        let fields = field_ids(self.fields).skip(2).map(field).collect();
        let partition = |n| PartitionId(id.0 + n);
        let mut new = NewCollection::new(id, format!("c{id}"), fields, channels, partition(1));
        new.partitions.extend((2..=4).map(|n| (partition(n), format!("p{n}"))));
        new
    }

    /// The records of collection `number` itself, as the editors would add them to `empty`.
    pub(crate) fn collection_writes(self, empty: &Meta, number: usize) -> Result<Vec<Write>> {
        let id = self.data().collection(number);
        let channels =
            [0, self.collections].map(|shard| self.data().growing(number + shard).insert_channel);
        let ((), writes) = empty.store().dry_run(&empty.store().snapshot(), |tx| {
            tx.edit::<CollectionMeta>()?.add(self.collection(id, channels.to_vec()))?;
            for channel in channels {
                let time = Timestamp::from_millis(AFTER_ALL_DATA_MILLIS);
                tx.edit::<ChannelMeta>()?.add(&channel)?;
                tx.edit::<ChannelMeta>()?.advance_checkpoint(MsgPosition::new(
                    channel,
                    [1],
                    time,
                ))?;
            }
            (0..self.indexes as i64).try_for_each(|n| {
                tx.edit::<IndexMeta>()?.add_definition(definition(id, n)).map(drop)
            })
        })?;
        Ok(writes.into_iter().map(|(_, write)| write).collect())
    }

    /// A segment with its builds and tasks. A dropped one is the parent of the next in its group.
    pub(crate) fn segment_writes(self, number: usize) -> Vec<Write> {
        let is_dropped = |number: usize| rng(!number >> 1).u8(..100) < self.dropped_percent;
        let mut info = self.flushed(number);
        if self.has_backlog && !number.is_multiple_of(self.collections) {
            return match number % 2 {
                0 => self.stored(self.data().growing(number), 0, IndexState::Unissued),
                _ => self.stored(info, self.indexes, IndexState::Unissued),
            };
        }
        let parent = number.checked_sub(self.generation()).filter(|parent| is_dropped(*parent));
        info.compaction_from.extend(parent.map(|parent| self.data().id(parent)));
        if is_dropped(number) {
            drop_long_ago(&mut info);
        }
        let tasks = ended_tasks(&info);
        [self.stored(info, self.indexes, IndexState::Finished), tasks].concat()
    }

    pub(crate) fn probe_writes(self) -> Vec<Write> {
        let built = [Probe::Flushed, Probe::Parent, Probe::Child].map(|it| (it, self.indexes));
        let others = [Probe::Growing, Probe::Unbuilt, Probe::Busy].map(|it| (it, 0));
        let probes = built.into_iter().chain(others);
        probes
            .flat_map(|(probe, builds)| {
                self.stored(self.probe(probe), builds, IndexState::Finished)
            })
            .collect()
    }

    /// Numbers this far apart share a channel and a partition.
    fn generation(self) -> usize {
        8 * self.collections
    }

    fn flushed(self, number: usize) -> SegmentInfo {
        let mut info = self.data().flushed(number);
        // Further fields that are only there to be indexed share the standard lists.
        if self.fields > 5 * self.indexes {
            logs(info.id.0 + 1, self.fields, 1, info.num_of_rows).put_into(&mut info);
            info.stats = None;
        }
        info
    }

    fn stored(self, mut info: SegmentInfo, builds: usize, state: IndexState) -> Vec<Write> {
        let logs = Logs::take_from(&mut info);
        let builds = (0..builds as i64).map(|n| {
            let build = SegmentIndex {
                state,
                index_file_keys: vec!["index".into()],
                serialize_size: 1 << 20,
                node_id: NODE,
                ..build(&info, n)
            };
            put(keys::BUILD, format!("{}/{}", SegmentKey::of(&info), build.build_id), &build)
        });
        builds.chain(puts(DEFAULT_ROOT, &info, &logs)).collect()
    }
}

fn drop_long_ago(info: &mut SegmentInfo) {
    (info.state, info.compacted) = (SegmentState::Dropped, true);
    info.dropped_at = UnixNanos(AFTER_ALL_DATA_MILLIS * 1_000_000);
}

fn field_ids(count: usize) -> impl Iterator<Item = FieldId> {
    [0, 1].into_iter().chain(100..).take(count).map(FieldId)
}

/// A stats log, and insert logs of `rows` rows each, numbered from `first_id`.
pub(crate) fn logs(first_id: i64, fields: usize, per_field: usize, rows: i64) -> Logs {
    let mut files = (first_id..).map(|id| Binlog::new(LogId(id), rows, 8 * rows));
    let stats = vec![FieldBinlog::new(FieldId(100), files.next())];
    let insert = field_ids(fields).map(|id| FieldBinlog::new(id, files.by_ref().take(per_field)));
    Logs { stats, insert: insert.collect(), ..Logs::default() }
}

/// Index `n` of a collection. The first is on its vectors.
pub(crate) fn definition(collection: CollectionId, n: i64) -> FieldIndex {
    let index_info = IndexInfo {
        collection_id: collection,
        field_id: FieldId(VECTOR.0 + n),
        index_id: IndexId(collection.0 + 100 + n),
        index_name: format!("i{n}"),
        index_params: vec![KeyValuePair::new("index_type", "HNSW")],
        ..IndexInfo::default()
    };
    FieldIndex { index_info, ..FieldIndex::default() }
}

/// The build of index `n` on a segment.
pub(crate) fn build(segment: &SegmentInfo, n: i64) -> SegmentIndex {
    SegmentIndex {
        collection_id: segment.collection_id,
        partition_id: segment.partition_id,
        segment_id: segment.id,
        index_id: IndexId(segment.collection_id.0 + 100 + n),
        build_id: BuildId(segment.id.0 + 100_000 + n),
        num_rows: segment.num_of_rows,
        index_version: Attempt(1),
        ..SegmentIndex::default()
    }
}

/// A record of each of the four remaining domains, about one segment and with ids near its own.
pub(crate) struct Tasks {
    pub(crate) compaction: CompactionTask,
    pub(crate) analysis: AnalyzeTask,
    pub(crate) stats_task: StatsTask,
    pub(crate) stats: PartitionStatsInfo,
}

impl Tasks {
    pub(crate) fn on(segment: &SegmentInfo) -> Self {
        let SegmentInfo { id: SegmentId(id), collection_id, partition_id, .. } = *segment;
        let (id, channel) = (id + 110_000, || segment.insert_channel.clone());
        Self {
            compaction: CompactionTask {
                plan_id: PlanId(id),
                trigger_id: TriggerId(id),
                collection_id,
                partition_id,
                channel: channel(),
                r#type: CompactionType::Mix,
                input_segments: vec![segment.id],
                start_time: SystemClock.now().seconds(),
                pre_allocated_segment_ids: Some((id + 10..id + 20).into()),
                ..CompactionTask::default()
            },
            analysis: AnalyzeTask {
                task_id: TaskId(id + 1),
                collection_id,
                partition_id,
                segment_ids: vec![segment.id],
                version: Attempt(1),
                ..AnalyzeTask::default()
            },
            stats_task: StatsTask {
                task_id: TaskId(id + 2),
                collection_id,
                partition_id,
                segment_id: segment.id,
                insert_channel: channel(),
                sub_job_type: StatsSubJob::TextIndex,
                version: Attempt(1),
                ..StatsTask::default()
            },
            stats: PartitionStatsInfo {
                collection_id,
                partition_id,
                vchannel: channel(),
                version: PlanId(id),
                segment_ids: vec![segment.id],
                analyze_task_id: TaskId(id + 1),
                ..PartitionStatsInfo::default()
            },
        }
    }
}

/// One segment in 10 has a compaction and a stats task, and one in 100 a clustering's records too.
fn ended_tasks(segment: &SegmentInfo) -> Vec<Write> {
    let lot = rng(segment.id.0 as usize + 1).u8(..100);
    if lot >= 10 {
        return Vec::new();
    }
    let Tasks { mut compaction, mut analysis, mut stats_task, stats } = Tasks::on(segment);
    compaction.state = CompactionTaskState::Completed;
    (analysis.state, stats_task.state) = (JobState::Finished, JobState::Finished);
    let (kind, plan, channel) = (compaction.r#type, compaction.plan_id, &stats.vchannel);
    let group = format!("{}/{}/{channel}", stats.collection_id, stats.partition_id);
    let mut writes = vec![
        put(keys::COMPACTION_TASK, format!("{kind}/{plan}/{plan}"), &compaction),
        put(keys::STATS_TASK, stats_task.task_id.to_string(), &stats_task),
        put(keys::ANALYZE_TASK, analysis.task_id.to_string(), &analysis),
        put(keys::PARTITION_STATS, format!("{group}/{plan}"), &stats),
    ];
    writes.truncate(if lot == 0 { 4 } else { 2 });
    writes
}

fn put(family: &str, path: String, record: &impl Stored) -> Write {
    Write::put(format!("{DEFAULT_ROOT}/{family}{path}"), record.encode())
}
