//! All that a program can do with a store, in an order in which each step leaves work for the next.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::FutureExt;
use futures::future::try_join_all;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use segmeta_backup::{Archive, backup, find_roots, restore};
use segmeta_coordinator::{Collected, Meta, Occupants};
use segmeta_index::IndexMeta;
use segmeta_kv::{Kv, KvExt};
use segmeta_model::{SegmentId, keys};
use segmeta_repair::{Plan, preview_undo, undo};
use segmeta_segment::SegmentMeta;
use segmeta_store::DEFAULT_ROOT as ROOT;

use super::place::{Place, write_logs};
use super::shape::{Probe, Shape};
use super::shard::{Shard, config};
use super::sheet::Job::{Constant, Items, Store};
use super::sheet::Sheet;
use super::{edits, queries};

const ROUNDS: usize = 5;
const CALLS_PER_WRITER: usize = 32;
/// A file for each log of a larger store would not fit beside it.
const MAX_KEYS_WITH_FILES: usize = 1_000_000;

pub(super) async fn run(place: &Place, sheet: &Sheet) -> Result<()> {
    let (kv, shape) = (place.connect().await?, place.shape);
    let flushed = shape.probe(Probe::Flushed);
    let (collection, key) = (flushed.collection_id, format!("{ROOT}/{}", keys::SERVER_ID));
    for _ in 0..ROUNDS {
        sheet.call("kv.get", Constant, kv.get(key.as_bytes())).await?;
        sheet.call("Occupants::read", Constant, Occupants::read(&*kv, ROOT)).await?;
    }
    sheet.call("find_roots", Constant, find_roots(&*kv)).await?;
    let opened = Meta::builder().open_collection(kv.clone(), collection);
    let share = Items(place.keys / shape.collections);
    sheet.call("open_collection", share, opened).await?.close().await;
    // The commands make these same calls, and so cover the largest store.
    if shape.segments <= 100_000 {
        sheet.tolerate("operating", operate(place, &kv, sheet).await);
    }

    let mut config = config();
    config.garbage.sweep_age = Duration::ZERO;
    let store = sheet.call("open", Store, Meta::builder().open(kv.clone())).await?;
    let meta = &Meta::new(store, config)?;
    // The first of each starts above all that the records hold.
    sheet.call("first allocate_ids", Store, meta.allocate_ids(1)).await?;
    sheet.call("first timestamp", Store, meta.timestamp()).await?;
    edits::prepare(meta, shape).await?;
    queries::run(meta, shape, sheet)?;
    edits::run(meta, shape, sheet).await?;
    sheet.tolerate("feed", feed(meta, flushed.id, sheet).await);

    let (partition, channel) = (flushed.partition_id, flushed.insert_channel);
    let shard = Shard { meta, sheet, shape, collection, partition, channel };
    let size = meta.snapshot().segments.by_collection(collection).count() * shape.indexes;
    sheet.call("schedule_builds", Items(size), meta.schedule_builds(collection)).await?;
    for _ in 0..ROUNDS {
        sheet.tolerate("round", shard.round().await);
        let small = Shard::create(meta, sheet, shape).await?;
        small.ingest().await?;
        small.drop_all("new").await?;
    }
    sheet.tolerate("writers", write_together(&shard).await);
    sheet.tolerate("garbage", collect(meta, place, sheet).await);
    sheet.tolerate("drops", shard.drop_all("seeded").await);
    if shape.is_on_etcd {
        follow(meta, place, sheet).await?;
    }
    meta.clone().close().await;
    Ok(())
}

/// Backup, restore and repair.
async fn operate(place: &Place, kv: &Arc<dyn Kv>, sheet: &Sheet) -> Result<()> {
    let (file, undo_file) = (place.path("library.backup"), place.path("library.undo"));
    let copy = Place::empty(place.shape, &place.path(""))?;
    let into = copy.connect().await?;
    sheet.call("backup", Store, backup(&**kv, ROOT, &file, |_| ())).await?;
    sheet.call("open a backup", Store, Archive::open(&file)).await?;
    sheet.call("restore", Store, restore(&*into, ROOT, &file, |_| ())).await?;

    let opened = Meta::builder().tolerant().open_read_only(kv.clone());
    let reader = Meta::new(sheet.call("open_read_only", Store, opened).await?, config())?;
    let plan = Plan::remove_segments(&reader, &[place.shape.probe(Probe::Flushed).id])?;
    // Both become the owner, and so load the store.
    sheet.call("apply a repair", Store, plan.apply(kv.clone(), &undo_file)).await?;
    let previewed = preview_undo(&**kv, ROOT, &undo_file);
    sheet.call("preview_undo", Items(plan.writes().len()), previewed).await?;
    sheet.call("undo", Store, undo(kv.clone(), ROOT, &undo_file)).await.map(drop)
}

/// A commit that changes one segment's record.
async fn touch(meta: &Meta, id: SegmentId) -> segmeta_store::Result<()> {
    meta.segments().commit(|tx| tx.update(id, |info| info.max_row_num += 1)).await
}

async fn feed(meta: &Meta, id: SegmentId, sheet: &Sheet) -> Result<()> {
    let (_, mut feed) = meta.store().subscribe(16);
    for _ in 0..ROUNDS {
        sheet.call("commit", Constant, touch(meta, id)).await?;
        let commit = sheet.call("feed.next", Constant, feed.next()).await?;
        sheet.repeat("commit.changes", &mut || {
            Ok(Items(commit.changes::<SegmentMeta>()?.len() + commit.changes::<IndexMeta>()?.len()))
        });
    }
    Ok(())
}

/// All writers at once: commits on segments of their own, then allocations in one segment.
async fn write_together(shard: &Shard<'_>) -> Result<()> {
    let Shard { meta, sheet, shape, partition, .. } = *shard;
    let Shape { writers, segments, .. } = shape;
    let commits = (0..writers).map(|writer| {
        let (meta, id) = (meta.clone(), shape.data().id(writer * 7_919 % segments));
        spawn(async move {
            for _ in 0..CALLS_PER_WRITER {
                touch(&meta, id).await?;
            }
            Ok(())
        })
    });
    let calls = Items(writers * CALLS_PER_WRITER);
    sheet.call("commits of all writers", calls, try_join_all(commits)).await?;

    meta.allocate(&shard.channel, partition, 1).await?;
    let allocations = (0..writers).map(|_| {
        let (meta, channel) = (meta.clone(), shard.channel.clone());
        spawn(async move {
            for _ in 0..CALLS_PER_WRITER {
                meta.allocate(&channel, partition, 1).await?;
            }
            Ok(())
        })
    });
    sheet.call("allocations of all writers", calls, try_join_all(allocations)).await.map(drop)
}

/// It starts when it is first polled, and so within the timing.
async fn spawn(work: impl Future<Output = Result<()>> + Send + 'static) -> Result<()> {
    tokio::spawn(work).await?
}

async fn collect(meta: &Meta, place: &Place, sheet: &Sheet) -> Result<()> {
    let (objects, snapshot) = (InMemory::new(), meta.snapshot());
    let has_files = place.keys <= MAX_KEYS_WITH_FILES;
    write_logs(&objects, snapshot.segments.iter().take(if has_files { usize::MAX } else { 1 }))
        .await?;
    sheet.call("adopt_objects", Constant, meta.adopt_objects(&objects)).await?;
    if has_files {
        let key = snapshot.segments.require(place.shape.probe(Probe::Flushed).id)?.key();
        objects.put(&format!("insert_log/{key}/0/1").into(), "stray".into()).await?;
        sheet.call("check_files", Store, snapshot.check_files(&objects)).await?;
        let plan = sheet.call("plan_sweep", Store, meta.plan_sweep(&objects)).await?;
        let swept = sheet.call("sweep", Constant, meta.sweep(&objects, &plan)).await?;
        ensure!(swept == 1, "the sweep took {swept} files instead of the stray one");
    }
    drop(snapshot);
    let due = meta.plan_garbage().due;
    let some = &due[..due.len().min(10)];
    let job = Items(place.shape.fields);
    sheet.call("remove_garbage", job, meta.remove_garbage(some)).await?;
    sheet.call("empty_trash", job, meta.empty_trash(&objects)).await?;
    // It plans over the whole store, and each record or file costs about as much as 50 keys there.
    let job = |it: &Collected| Items(place.keys / 50 + it.records + it.files);
    sheet.counted("collect_garbage", job, meta.collect_garbage(&objects)).await.map(drop)
}

async fn follow(owner: &Meta, place: &Place, sheet: &Sheet) -> Result<()> {
    let follower = Meta::builder().follow(place.connect().await?);
    let standby = Meta::new(sheet.call("follow", Store, follower).await?, config())?;
    let (_, mut feed) = standby.store().subscribe(16);
    for _ in 0..ROUNDS {
        touch(owner, place.shape.probe(Probe::Flushed).id).await?;
        sheet.call("a follower's next commit", Constant, feed.next()).await?;
    }
    sheet.call("close", Constant, owner.clone().close().map(anyhow::Ok)).await?;
    sheet.call("promote", Constant, standby.promote()).await?;
    standby.close().await;
    Ok(())
}
