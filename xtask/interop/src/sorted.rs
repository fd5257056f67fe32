//! Milvus serves the segments that we have sorted.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use segmeta_coordinator::{Config, Meta, MetaSnapshot};
use segmeta_model::{SegmentId, SegmentState};
use segmeta_segment::{Segment, SegmentMeta};
use segmeta_sort::{Monitor, Options, Plan, Sorter, open_folder};
use segmeta_testkit::{Etcd, Fixture};
use serde_json::Value;

use crate::eventually;
use crate::milvus::Installation;
use crate::turns::become_owner;

/// Milvus looks for segments without an index once a minute.
const INDEX_TIME: Duration = Duration::from_secs(180);
/// A few hundred kilobytes fill a segment. Its flush then leaves the checkpoint behind.
const SMALL_SEGMENTS: [&str; 2] = ["--set", "dataCoord.segment.maxSize=2"];

/// With the inputs and the queue gone, the flushed rows can only come from our files.
pub(crate) async fn serve_our_files_alone(etcd: &Etcd, installation: &Installation) -> Result<()> {
    installation.restore(&Fixture::MILVUS_2_3.path("")).await?;
    let owner = become_owner(etcd).await?;
    let ours = sort_all(&owner, installation).await?;
    remove_dropped(owner, etcd, installation).await?;
    require_only_listed_files(&load(etcd).await?, &installation.data())?;

    let milvus = installation.boot(&[]).await?;
    milvus.require_rows(&Fixture::MILVUS_2_3.path("expected.json")).await?;
    require_served(&milvus.answers().await?, &ours)?;
    milvus.delete_some_rows().await?;
    milvus.answers().await?;
    drop(milvus);

    // Milvus logs a delete only for the segments whose bloom filter admits its key.
    let segments = load(etcd).await?.segments;
    let deletes = ours.iter().map(|id| Ok(segments.require(*id)?.deletes()));
    let deletes = deletes.collect::<Result<Vec<_>>>()?;
    println!("Milvus logged these numbers of deletes for our segments: {deletes:?}");
    ensure!(!deletes.contains(&0), "one of our segments got no delete");
    installation.empty_queue()?;
    installation.boot(&[]).await?.require_rows(&installation.recorded()).await
}

/// Milvus replays its queue from the checkpoint, and must skip the rows of the dropped inputs.
pub(crate) async fn replay_an_intact_queue(etcd: &Etcd, installation: &Installation) -> Result<()> {
    let milvus = installation.boot(&SMALL_SEGMENTS).await?;
    milvus.run_workload("unfinished").await?;
    milvus.answers().await?;
    drop(milvus);
    let expected = installation.folder().join("before.json");
    fs::rename(installation.recorded(), &expected)?;

    let owner = become_owner(etcd).await?;
    let ours = sort_all(&owner, installation).await?;
    let meta = owner.snapshot();
    owner.close().await;
    let inputs = meta.segments.by_state(SegmentState::Dropped);
    let ahead = inputs.filter(|input| meta.could_be_replayed(input)).count();
    println!("{ahead} of the dropped inputs are ahead of their channel's checkpoint");
    ensure!(ahead > 0, "the queue holds no input's rows, so this run would prove nothing");

    let milvus = installation.boot(&SMALL_SEGMENTS).await?;
    milvus.require_rows(&expected).await?;
    // Until an output has its index, Milvus serves the input in its place.
    eventually(INDEX_TIME, async || require_served(&milvus.answers().await?, &ours)).await?;
    milvus.require_rows(&expected).await?;
    // Rows that the replay had stored a second time would show now.
    milvus.flush().await?;
    milvus.require_rows(&expected).await
}

/// Sorts every flushed segment, and returns the outputs.
async fn sort_all(owner: &Meta, installation: &Installation) -> Result<BTreeSet<SegmentId>> {
    let sorter = Sorter::new(open_folder(installation.data())?, Options::default());
    let (plan, mut rows_in, mut rows_out) = (Plan::of(&owner.snapshot()), 0, 0);
    for candidate in &plan.sortable {
        let report = sorter.sort(owner, candidate.segment, &Monitor::new()).await?.report;
        rows_in += report.rows_in;
        rows_out += report.rows_out;
    }
    println!("we sorted {} segments, and kept {rows_out} of {rows_in} rows", plan.sortable.len());
    let segments = owner.snapshot().segments;
    let flushed = || segments.by_state(SegmentState::Flushed);
    ensure!(rows_out > 0 && flushed().all(Segment::is_sorted), "refused: {:?}", plan.refused);
    Ok(flushed().map(Segment::id).collect())
}

/// Removes every dropped segment by name, and its files.
async fn remove_dropped(owner: Meta, etcd: &Etcd, installation: &Installation) -> Result<()> {
    let meta = owner.snapshot();
    let dropped = || meta.segments.by_state(SegmentState::Dropped);
    // A repair rightly refuses these. It cannot know that the queue is empty.
    let (ahead, passed): (Vec<_>, Vec<_>) = dropped().partition(|it| meta.could_be_replayed(it));
    let commit = owner
        .store()
        .commit(|tx| ahead.iter().try_for_each(|it| tx.edit::<SegmentMeta>()?.remove(it.id())));
    commit.await?;
    let named: Vec<_> = passed.into_iter().map(Segment::id).collect();
    let plan = segmeta_repair::Plan::remove_segments(&owner, &named)?;
    owner.close().await;
    plan.apply(etcd.kv().await, installation.folder().join("undo")).await?;

    let files = files_of(dropped(), &installation.data());
    files.iter().try_for_each(fs::remove_file)?;
    let (named, ahead, files) = (named.len(), ahead.len(), files.len());
    println!("a repair removed {named} segments and the editor {ahead}, with {files} files");
    Ok(())
}

/// Fails unless the files under `data` are exactly those of our segments and the growing ones.
fn require_only_listed_files(meta: &MetaSnapshot, data: &Path) -> Result<()> {
    let growing = || meta.segments.by_state(SegmentState::Growing);
    let ours = files_of(meta.segments.iter().filter(|segment| segment.is_sorted()), data);
    let (theirs, mut found, mut folders) =
        (files_of(growing(), data), BTreeSet::new(), vec![data.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            match entry?.path() {
                path if path.is_dir() => folders.push(path),
                path => drop(found.insert(path)),
            }
        }
    }
    let odd = &found ^ &(&ours | &theirs);
    ensure!(odd.is_empty(), "these files are missing or left over: {odd:?}");
    let (ours, theirs, growing) = (ours.len(), theirs.len(), growing().count());
    println!("{ours} files of ours remain, and {theirs} of {growing} growing segments");
    Ok(())
}

fn files_of<'a>(segments: impl Iterator<Item = &'a Segment>, data: &Path) -> BTreeSet<PathBuf> {
    let mut files = BTreeSet::new();
    for segment in segments {
        files.extend(segment.logs().paths(segment.key()).map(|(_, path, _)| data.join(path)));
    }
    files
}

fn require_served(answers: &Value, ours: &BTreeSet<SegmentId>) -> Result<()> {
    let collections = answers["collections"].as_array().into_iter().flatten();
    let served = collections.filter_map(|collection| collection["served_segments"].as_array());
    let served = served.flatten().filter_map(Value::as_i64).map(SegmentId).collect();
    let missing = ours - &served;
    ensure!(missing.is_empty(), "Milvus does not serve our segments {missing:?}");
    println!("Milvus serves all {} of our segments", ours.len());
    Ok(())
}

async fn load(etcd: &Etcd) -> Result<MetaSnapshot> {
    let store = Meta::builder().open_read_only(etcd.kv().await).await?;
    Ok(Meta::new(store, Config::default())?.snapshot())
}
