//! A coordinator with one collection, on an object store whose uploads can fail or stall.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use futures::stream::BoxStream;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use segmeta_binlog::KeyType;
use segmeta_collection::NewCollection;
use segmeta_coordinator::{Config, Meta};
use segmeta_kv::FaultyKv;
use segmeta_model::{
    CollectionId, DataType, KeyValuePair, ManualClock, MsgPosition, PartitionId, SegmentId,
    SegmentInfo, SegmentLevel, SegmentState, Timestamp,
};
use segmeta_segment::Segment;
use segmeta_sort::{Options, Sorter};
use segmeta_testkit::{START, Site};
use tokio::sync::Notify;

use crate::files::{self, Row, add_batch, int, read_rows, row};

pub(crate) const CHANNEL: &str = "dml_0_5v0";

#[derive(Clone, Copy, Debug)]
pub(crate) enum Trouble {
    Fail,
    Stall,
}

#[derive(Debug)]
pub(crate) struct Objects {
    inner: Arc<dyn ObjectStore>,
    /// What befalls one upload, after so many others.
    pub(crate) trouble: Mutex<Option<(usize, Trouble)>>,
    pub(crate) stalled: Notify,
    pub(crate) resume: Notify,
}

impl std::fmt::Display for Objects {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.inner.fmt(formatter)
    }
}

#[async_trait::async_trait]
impl ObjectStore for Objects {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let due = {
            let mut trouble = self.trouble.lock();
            let due = trouble.take_if(|(left, _)| *left == 0);
            trouble.iter_mut().for_each(|(left, _)| *left -= 1);
            due
        };
        match due {
            Some((_, Trouble::Fail)) => {
                return Err(object_store::Error::Generic {
                    store: "test",
                    source: "disk full".into(),
                });
            }
            Some((_, Trouble::Stall)) => {
                self.stalled.notify_one();
                self.resume.notified().await;
            }
            None => {}
        }
        self.inner.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.inner.get_opts(path, options).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.inner.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}

pub(crate) struct World {
    pub(crate) meta: Meta,
    pub(crate) kv: FaultyKv,
    pub(crate) objects: Arc<Objects>,
    pub(crate) sorter: Sorter,
    clock: ManualClock,
    site: Site,
}

impl World {
    pub(crate) async fn new(site: Site) -> Self {
        Self::on(site, Arc::new(InMemory::new())).await
    }

    pub(crate) async fn on(site: Site, inner: Arc<dyn ObjectStore>) -> Self {
        Self::with_properties(site, inner, Vec::new()).await
    }

    pub(crate) async fn with_properties(
        site: Site,
        inner: Arc<dyn ObjectStore>,
        properties: Vec<KeyValuePair>,
    ) -> Self {
        let objects = Objects {
            inner,
            trouble: Mutex::default(),
            stalled: Notify::new(),
            resume: Notify::new(),
        };
        let world = Self::start(site, ManualClock::new(START), Arc::new(objects)).await;
        let fields = files::schema(DataType::Int64, 2).fields.split_off(2);
        let mut new = NewCollection::new(
            CollectionId(5),
            "books",
            fields,
            vec![CHANNEL.into()],
            PartitionId(6),
        );
        new.schema.properties = properties;
        world.meta.create_collection(new).await.unwrap();
        world.meta.adopt_objects(&*world.objects).await.unwrap();
        world
    }

    async fn start(site: Site, clock: ManualClock, objects: Arc<Objects>) -> Self {
        let kv = FaultyKv::new(site.kv().await);
        let store = Meta::builder().clock(clock.clone()).open(kv.clone()).await.unwrap();
        let mut config = Config::default();
        // Four rows.
        config.ingest.segment_bytes = 4 * 32;
        let sorter = Sorter::new(objects.clone(), Options::default());
        Self { meta: Meta::new(store, config).unwrap(), kv, objects, sorter, clock, site }
    }

    pub(crate) async fn restart(self) -> Self {
        let Self { meta, kv, objects, clock, site, .. } = self;
        meta.close().await;
        drop(kv);
        Self::start(site, clock, objects).await
    }

    /// A flushed segment of rows with these keys and timestamps.
    pub(crate) async fn flush(&self, rows: &[(i64, i64)]) -> SegmentId {
        self.flush_with(rows, |_| ()).await
    }

    pub(crate) async fn flush_with(
        &self,
        rows: &[(i64, i64)],
        change: impl FnOnce(&mut SegmentInfo),
    ) -> SegmentId {
        let id = self.meta.allocate_id().await.unwrap();
        let position = |time: Option<i64>| {
            time.map(|time| MsgPosition::new(CHANNEL, [1], Timestamp(time as u64)))
        };
        let mut info = SegmentInfo {
            state: SegmentState::Flushed,
            start_position: position(rows.iter().map(|row| row.1).min()),
            dml_position: position(rows.iter().map(|row| row.1).max()),
            ..SegmentInfo::growing(id, CollectionId(5), PartitionId(6), CHANNEL)
        };
        change(&mut info);
        let rows = Vec::from_iter(
            rows.iter().enumerate().map(|(id, &(key, time))| row(id, int(key), time, 2)),
        );
        for batch in rows.chunks(3) {
            add_batch(&*self.objects, &mut info, &files::schema(DataType::Int64, 2), batch).await;
        }
        self.meta.segments().commit(|segments| segments.add(info)).await.unwrap();
        id
    }

    pub(crate) async fn delete(&self, segment: SegmentId, deletes: &[(i64, i64)]) {
        let deletes = Vec::from_iter(deletes.iter().map(|&(key, time)| (int(key), time)));
        let (key, id) = (self.segment(segment).key(), self.meta.allocate_id().await.unwrap());
        let logs = files::write_deletes(&*self.objects, key, id, KeyType::Int64, &deletes).await;
        self.meta.segments().commit(|segments| segments.add_logs(segment, logs)).await.unwrap();
    }

    pub(crate) fn segment(&self, id: SegmentId) -> Segment {
        self.meta.snapshot().segments.require(id).unwrap().clone()
    }

    pub(crate) fn live(&self) -> Vec<SegmentId> {
        let segments = self.meta.snapshot().segments;
        let live = segments
            .iter()
            .filter(|segment| segment.state().is_healthy() && segment.level() != SegmentLevel::L0);
        BTreeSet::from_iter(live.map(Segment::id)).into_iter().collect()
    }

    pub(crate) async fn live_rows(&self) -> Vec<Row> {
        let mut rows = Vec::new();
        for segment in self.live().into_iter().map(|id| self.segment(id)) {
            let version = segment.info().storage_version;
            rows.extend(read_rows(&*self.objects, segment.key(), &segment.logs(), version).await);
        }
        rows
    }

    pub(crate) async fn live_keys(&self) -> Vec<i64> {
        self.live_rows().await.iter().map(|row| files::number(&row[&files::KEY])).collect()
    }

    /// No task is left, and after garbage collection the files are those that the records list.
    pub(crate) async fn assert_tidy(&self) {
        assert_eq!(self.meta.snapshot().compactions.iter().count(), 0);
        self.clock.advance(self.meta.config().garbage.grace + Duration::from_secs(2));
        self.meta.collect_garbage(&*self.objects).await.unwrap();
        let mut listed = BTreeSet::from(["segmeta-adoption".to_owned()]);
        for segment in self.meta.snapshot().segments.iter() {
            listed.extend(segment.logs().paths(segment.key()).map(|(_, path, _)| path));
        }
        let stored = self.objects.list(None).map_ok(|file| file.location.to_string());
        assert_eq!(stored.try_collect::<BTreeSet<_>>().await.unwrap(), listed);
    }
}
