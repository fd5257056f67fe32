//! What these tests add to a world.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::TryStreamExt;
use object_store::ObjectStore;
use segmeta_coordinator::{Collected, Garbage, GarbageError, Keep, MetaSnapshot};
use segmeta_kv::{KvExt, Write};
use segmeta_model::{SegmentId, SegmentInfo, SegmentState, Stored, keys};
use segmeta_segment::Segment;
use segmeta_store::DEFAULT_ROOT;

use crate::common::{Shard, World};

pub(crate) const HOUR: Duration = Duration::from_secs(3600);
/// Enough to need an index.
pub(crate) const BIG: i64 = 2000;

pub(crate) fn ids(segments: &[Segment]) -> Vec<SegmentId> {
    segments.iter().map(Segment::id).collect()
}

pub(crate) fn raw(key: impl std::fmt::Display, value: impl Into<Vec<u8>>) -> Write {
    Write::put(format!("{DEFAULT_ROOT}/{key}"), value)
}

/// Every file but the adoption's.
pub(crate) async fn files_in(objects: &dyn ObjectStore) -> BTreeSet<String> {
    let paths = objects.list(None).map_ok(|file| String::from(file.location));
    let mut paths: BTreeSet<_> = paths.try_collect().await.unwrap();
    paths.remove("segmeta-adoption");
    paths
}

/// The logs that segments list.
pub(crate) fn listed_logs(meta: &MetaSnapshot) -> BTreeSet<String> {
    let paths = |segment: &Segment| -> Vec<_> {
        segment.logs().paths(segment.key()).map(|(_, path, _)| path).collect()
    };
    meta.segments.iter().flat_map(paths).collect()
}

impl Shard {
    /// A big, flushed segment.
    pub(crate) fn flushed(&self, id: i64, parents: &[i64]) -> SegmentInfo {
        SegmentInfo {
            state: SegmentState::Flushed,
            num_of_rows: BIG,
            compaction_from: parents.iter().copied().map(SegmentId).collect(),
            ..self.growing(SegmentId(id))
        }
    }

    /// The same, dropped long ago.
    pub(crate) fn dropped(&self, id: i64, parents: &[i64]) -> SegmentInfo {
        SegmentInfo { state: SegmentState::Dropped, ..self.flushed(id, parents) }
    }
}

impl World {
    /// Restarts with keys that Milvus wrote.
    pub(crate) async fn with_keys(self, writes: Vec<Write>) -> Self {
        self.kv.write_non_atomically(writes).await.unwrap();
        self.restart().await
    }

    pub(crate) async fn with_segments(
        self,
        segments: impl IntoIterator<Item = SegmentInfo>,
    ) -> Self {
        let write = |info: SegmentInfo| {
            let SegmentInfo { collection_id, partition_id, id, .. } = info;
            raw(format!("{}{collection_id}/{partition_id}/{id}", keys::SEGMENT), info.encode())
        };
        self.with_keys(segments.into_iter().map(write).collect()).await
    }

    pub(crate) fn served(&self, shard: &Shard) -> Vec<SegmentId> {
        ids(&self.meta.snapshot().recovery_view(&shard.channel).unwrap().flushed)
    }

    pub(crate) async fn adopt(&self) {
        self.meta.adopt_objects(&*self.objects).await.unwrap();
    }

    pub(crate) async fn try_collect(&self) -> Result<Collected, GarbageError> {
        self.meta.collect_garbage(&*self.objects).await
    }

    pub(crate) async fn collect(&self) -> Collected {
        self.adopt().await;
        self.try_collect().await.unwrap()
    }

    pub(crate) async fn files(&self) -> BTreeSet<String> {
        files_in(&*self.objects).await
    }

    pub(crate) async fn assert_only_listed_logs_remain(&self) {
        assert_eq!(self.files().await, listed_logs(&self.meta.snapshot()));
        assert_eq!(self.meta.snapshot().garbage.notes().count(), 0);
    }

    pub(crate) fn kept(&self, garbage: Garbage) -> Option<Keep> {
        let kept = self.meta.plan_garbage().kept;
        kept.into_iter().find(|(other, _)| *other == garbage).map(|(_, reason)| reason)
    }

    /// Leaves two compacted segments and their task due.
    pub(crate) async fn make_garbage(&self, name: &str) -> Shard {
        let shard = self.create_collection(name).await;
        let inputs = [self.flush(&shard, 10).await, self.flush(&shard, 10).await];
        self.mix(&inputs, &[20]).await;
        self.checkpoint(&shard).await;
        self.clock.advance(25 * HOUR);
        shard
    }

    pub(crate) async fn build_index_of(&self, segments: &[SegmentId], shard: &Shard) {
        self.meta.schedule_builds(shard.collection).await.unwrap();
        let indexes = self.meta.snapshot().indexes;
        for build in segments.iter().flat_map(|id| indexes.builds_by_segment(*id)) {
            self.finish_build(build.build_id).await;
        }
    }
}
