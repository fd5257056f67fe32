//! Repairs and their undoing, on every backend.

mod applying;
mod planning;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use segmeta_coordinator::{Config, Meta};
use segmeta_kv::{KeyRange, Kv, KvExt, Write};
use segmeta_model::*;
use segmeta_repair::Plan;
use segmeta_testkit::Site;
use tempfile::TempDir;

const ROOT: &str = "by-dev";
const CHANNEL: &str = "dml_0_1v0";

struct Scene {
    kv: Arc<dyn Kv>,
    folder: TempDir,
    _site: Site,
}

impl Scene {
    /// A live channel whose checkpoint is at 100, an index, and `writes`.
    async fn new(site: Site, writes: Vec<Write>) -> Self {
        let scene = Self { kv: site.kv().await, folder: tempfile::tempdir().unwrap(), _site: site };
        let index_info = IndexInfo {
            collection_id: CollectionId(1),
            index_id: IndexId(20),
            ..Default::default()
        };
        scene
            .plant(vec![
                put(keys::CHANNEL_FLAG, CHANNEL, "non-removed"),
                put(keys::CHECKPOINT, CHANNEL, position(100).encode()),
                put(keys::INDEX, "1/20", FieldIndex { index_info, ..Default::default() }.encode()),
            ])
            .await;
        scene.plant(writes).await;
        scene
    }

    async fn plant(&self, writes: Vec<Write>) {
        self.kv.write_non_atomically(writes).await.unwrap();
    }

    async fn read(&self) -> Meta {
        let store = Meta::builder().tolerant().open_read_only(self.kv.clone()).await.unwrap();
        Meta::new(store, Config::default()).unwrap()
    }

    /// Every key of Milvus's.
    async fn stored(&self) -> BTreeMap<Vec<u8>, Vec<u8>> {
        self.kv.read(KeyRange::prefix("by-dev/meta/")).await.unwrap()
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    async fn removal(&self, ids: &[i64]) -> segmeta_repair::Result<Plan> {
        Plan::remove_segments(
            &self.read().await,
            &Vec::from_iter(ids.iter().copied().map(SegmentId)),
        )
    }

    async fn apply(&self, plan: &Plan, name: &str) -> segmeta_repair::Result<()> {
        plan.apply(self.kv.clone(), self.file(name)).await
    }
}

fn put(prefix: &str, path: impl std::fmt::Display, value: impl Into<Vec<u8>>) -> Write {
    Write::put(format!("{ROOT}/{prefix}{path}"), value)
}

fn position(time: u64) -> MsgPosition {
    MsgPosition::new(CHANNEL, [1], Timestamp(time))
}

fn logs(field: i64) -> FieldBinlog {
    FieldBinlog::new(FieldId(field), [Binlog::new(LogId(7), 5, 64)])
}

fn segment(id: i64, change: impl FnOnce(&mut SegmentInfo)) -> Write {
    let mut info = SegmentInfo::growing(SegmentId(id), CollectionId(1), PartitionId(2), CHANNEL);
    (info.state, info.num_of_rows) = (SegmentState::Flushed, 5);
    info.dml_position = Some(position(50));
    change(&mut info);
    put(keys::SEGMENT, format!("1/2/{id}"), info.encode())
}

fn log_key(segment: i64, field: i64) -> Write {
    put(keys::INSERT_LOG, format!("1/2/{segment}/{field}"), logs(field).encode())
}

fn build(id: i64, segment: i64, change: impl FnOnce(&mut SegmentIndex)) -> Write {
    let mut build = SegmentIndex {
        collection_id: CollectionId(1),
        partition_id: PartitionId(2),
        segment_id: SegmentId(segment),
        index_id: IndexId(20),
        build_id: BuildId(id),
        ..Default::default()
    };
    change(&mut build);
    put(keys::BUILD, format!("1/{}/{segment}/{id}", build.partition_id), build.encode())
}
