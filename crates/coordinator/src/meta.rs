//! The coordinator's handle on its metadata.

use std::sync::Arc;

use segmeta_analyze::AnalyzeMeta;
use segmeta_channel::ChannelMeta;
use segmeta_collection::{CollectionMeta, NewCollection};
use segmeta_compaction_task::CompactionTaskMeta;
use segmeta_index::IndexMeta;
use segmeta_kv::Kv;
use segmeta_model::{CollectionId, PartitionId};
use segmeta_partition_stats::PartitionStatsMeta;
use segmeta_segment::{Allocations, SegmentMeta};
use segmeta_stats_task::StatsTaskMeta;
use segmeta_store::{Builder, Handle, Record, Result, Role, Store};

use crate::marks::Marks;
use crate::{Config, GarbageMeta, MetaSnapshot};

/// Every domain on one store. Clones share everything.
///
/// For a change within one domain, or one that also touches a domain of your own, use
/// [`store`](Self::store). Such a commit passes that domain's checks but not those here.
#[derive(Clone, Debug)]
pub struct Meta {
    pub(crate) segments: Handle<SegmentMeta>,
    pub(crate) collections: Handle<CollectionMeta>,
    pub(crate) marks: Handle<Marks>,
    pub(crate) config: Arc<Config>,
    /// Lets one caller renew a window of ids or timestamps for all who wait.
    pub(crate) renewing: Arc<tokio::sync::Mutex<()>>,
}

impl Meta {
    /// Becomes the owner of the default root path, with the default settings.
    pub async fn open(kv: impl Kv) -> Result<Self> {
        Self::new(Self::builder().open(kv).await?, Config::default())
    }

    /// A store builder with every domain. Set the root or the clock on it, add domains of your
    /// own, open it in any way, and pass the store to [`new`](Self::new).
    pub fn builder() -> Builder {
        Store::builder()
            .with::<SegmentMeta>()
            .with::<IndexMeta>()
            .with::<AnalyzeMeta>()
            .with::<PartitionStatsMeta>()
            .with::<CompactionTaskMeta>()
            .with::<StatsTaskMeta>()
            .with::<ChannelMeta>()
            .with::<CollectionMeta>()
            .with::<GarbageMeta>()
            .with::<Marks>()
    }

    /// Wraps a store from [`builder`](Self::builder). It writes nothing.
    pub fn new(store: Store, config: Config) -> Result<Self> {
        MetaSnapshot::of(&store.snapshot(), store.now())?;
        let meta = Self {
            segments: store.handle()?,
            collections: store.handle()?,
            marks: store.handle()?,
            config: Arc::new(config),
            renewing: Arc::default(),
        };
        if store.role() == Role::Owner {
            meta.inherit_allocations()?;
        }
        Ok(meta)
    }

    /// Makes a follower the owner. See [`Store::promote`].
    pub async fn promote(&self) -> Result<()> {
        self.store().promote().await?;
        self.inherit_allocations()
    }

    /// The last owner's allocations were never stored, but none can outlast its timestamps by more
    /// than a lease.
    fn inherit_allocations(&self) -> Result<()> {
        let latest = self.marks.snapshot().timestamps().max(self.store().now()).timestamp();
        self.segments.assume_allocated_until(latest.plus(self.config.ingest.allocation_lease))
    }

    /// Every domain at the latest durable commit. Takes no lock.
    pub fn snapshot(&self) -> MetaSnapshot {
        MetaSnapshot::of(&self.store().snapshot(), self.store().now())
            .expect("`new` found every domain")
    }

    /// The store: commits, feeds, single domains and closing.
    pub fn store(&self) -> &Store {
        self.segments.store()
    }

    /// Waits for staged commits and gives up ownership. See [`Store::close`].
    pub async fn close(self) {
        self.segments.close().await;
    }

    /// The segment domain, which also has the calls for [claims](segmeta_segment::Claims).
    pub fn segments(&self) -> &Handle<SegmentMeta> {
        &self.segments
    }

    /// The settings.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Creates a collection and flags its channels as live.
    pub async fn create_collection(&self, new: NewCollection) -> Result<()> {
        let channels = new.channels.clone();
        self.store()
            .commit(|tx| {
                let id = new.id;
                if tx.get::<CollectionMeta>()?.get(id).is_none() {
                    let known = tx.get::<ChannelMeta>()?;
                    if let Some(dropped) = channels.iter().find(|channel| known.is_dropped(channel))
                    {
                        return Err(Record::new("channel", dropped).conflict("it was dropped"));
                    }
                }
                tx.edit::<CollectionMeta>()?.add(new)?;
                channels.iter().try_for_each(|channel| tx.edit::<ChannelMeta>()?.add(channel))
            })
            .await
    }

    /// Adds a partition to a live collection. The same call again changes nothing.
    pub async fn create_partition(
        &self,
        collection: CollectionId,
        id: PartitionId,
        name: &str,
    ) -> Result<()> {
        self.store()
            .commit(|tx| tx.edit::<CollectionMeta>()?.add_partition(collection, id, name))
            .await
    }
}
