//! A summary of a whole store, and who is writing to it.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::TryStreamExt;
use segmeta_kv::{KeyRange, Kv};
use segmeta_model::{
    Attempt, Channel, IndexId, IndexState, JobState, SegmentState, Timestamp, UnixSeconds, keys,
};
use segmeta_segment::Usage;
use segmeta_store::{Result, Root};

use crate::{Garbage, GarbagePolicy, IndexProgress, MetaSnapshot, Subject};

/// How long a task with no timeout of its own may take.
const PATIENCE: Duration = Duration::from_secs(3600);
/// The attempt from which a task that records no time counts as stuck.
const MANY_ATTEMPTS: Attempt = Attempt(3);

/// What an operator looks at first.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The live collections.
    pub collections: usize,
    /// How many segments are in each state that has any.
    pub segments: BTreeMap<SegmentState, usize>,
    /// The totals of the healthy segments.
    pub usage: Usage,
    /// The bytes of all index files.
    pub index_bytes: u64,
    /// Each live index, by id.
    pub indexes: Vec<(IndexId, IndexProgress)>,
    /// How far each checkpoint is behind, furthest first. Dropped channels are left out.
    pub lags: Vec<(Channel, Duration)>,
    /// Unfinished tasks that are past their timeout, an hour old, or at attempt 3 or later.
    pub stuck: Vec<StuckTask>,
    /// The records that garbage collection would remove now.
    pub garbage_records: usize,
    /// The size of the segments and builds among them.
    pub garbage_bytes: u64,
}

/// A task that should have ended by now.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct StuckTask {
    /// Which one.
    pub task: Subject,
    /// Its state, by Milvus's name.
    pub state: String,
    /// How long ago it began, if that is recorded.
    pub age: Option<Duration>,
}

impl MetaSnapshot {
    /// Sums up the store.
    pub fn status(&self, policy: &GarbagePolicy) -> Status {
        let mut segments = BTreeMap::new();
        self.segments.iter().for_each(|segment| *segments.entry(segment.state()).or_default() += 1);
        let mut lags: Vec<_> = (self.channels.iter())
            .filter(|channel| !channel.is_dropped())
            .filter_map(|channel| {
                Some((channel.name().clone(), self.lag(channel.checkpoint()?.timestamp)))
            })
            .collect();
        lags.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.as_str().cmp(b.0.as_str())));
        let due = self.plan_garbage(policy).due;
        let sizes = due.iter().filter_map(|garbage| self.garbage_size(garbage));
        Status {
            collections: self.collections.live().count(),
            segments,
            usage: self.segments.usage(),
            index_bytes: self.indexes.file_size(),
            indexes: self.all_index_progress().into_iter().collect(),
            lags,
            stuck: self.stuck_tasks(),
            garbage_records: due.len(),
            garbage_bytes: sizes.fold(0, u64::saturating_add),
        }
    }

    /// How long before this snapshot `time` was; zero if it is later.
    pub fn lag(&self, time: Timestamp) -> Duration {
        Duration::from_millis(self.taken_at.timestamp().millis().saturating_sub(time.millis()))
    }

    /// The size that a segment or a build records. Other garbage records none.
    pub fn garbage_size(&self, garbage: &Garbage) -> Option<u64> {
        match garbage {
            Garbage::Segment(id) => self.segments.get(*id)?.size().try_into().ok(),
            Garbage::Build(id) => Some(self.indexes.build(*id)?.serialize_size),
            _ => None,
        }
    }

    fn stuck_tasks(&self) -> Vec<StuckTask> {
        let age = |start: UnixSeconds| {
            let seconds = self.taken_at.seconds().0.checked_sub(start.0).filter(|_| start.0 > 0)?;
            Some(Duration::from_secs(seconds.try_into().ok()?))
        };
        let mut stuck = Vec::new();
        let mut add = |task, state: &dyn ToString, age| {
            stuck.push(StuckTask { task, state: state.to_string(), age });
        };
        for task in self.compactions.iter().filter(|task| !task.state.has_ended()) {
            let timeout =
                u64::try_from(task.timeout_in_seconds).ok().filter(|seconds| *seconds > 0);
            if age(task.start_time) > Some(timeout.map_or(PATIENCE, Duration::from_secs)) {
                add(Subject::Compaction(task.plan_id), &task.state, age(task.start_time));
            }
        }
        let waiting = [IndexState::Unissued, IndexState::InProgress, IndexState::Retry];
        for build in waiting.into_iter().flat_map(|state| self.indexes.builds_by_state(state)) {
            // What older versions store there reads as the far future, and gives no age.
            let age = build.create_time.try_into().ok().map(UnixSeconds).and_then(age);
            if !build.deleted && (age > Some(PATIENCE) || build.index_version >= MANY_ATTEMPTS) {
                add(Subject::Build(build.build_id), &build.state, age);
            }
        }
        let is_stuck = |state: JobState, attempt| !state.has_ended() && attempt >= MANY_ATTEMPTS;
        for task in self.analyze_tasks.iter().filter(|task| is_stuck(task.state, task.version)) {
            add(Subject::AnalyzeTask(task.task_id), &task.state, None);
        }
        for task in self.stats_tasks.iter().filter(|task| is_stuck(task.state, task.version)) {
            add(Subject::StatsTask(task.task_id), &task.state, None);
        }
        stuck.sort();
        stuck
    }
}

/// Who holds a lease under a root. Only a backend with leases shows any.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Occupants {
    /// The process that owns the root through segmeta.
    pub owner: Option<String>,
    /// The names of Milvus's live sessions.
    pub milvus: Vec<String>,
}

impl Occupants {
    /// Looks, and writes nothing.
    pub async fn read(kv: &dyn Kv, root: &str) -> Result<Self> {
        let root = Root::new(root)?;
        let (sessions, lock) = (root.key(keys::SESSION), root.owner_lock());
        let ranges = vec![KeyRange::prefix(&*sessions), KeyRange::key(lock)];
        let pages: Vec<_> = kv.scan(ranges).await?.try_collect().await?;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let mut occupants = Self::default();
        for entry in pages.iter().flat_map(|page| page.iter()).filter(|entry| entry.leased) {
            match entry.key.strip_prefix(sessions.as_slice()) {
                Some(name) => occupants.milvus.push(text(name)),
                None => occupants.owner = entry.value.map(text),
            }
        }
        occupants.milvus.sort();
        Ok(occupants)
    }
}
