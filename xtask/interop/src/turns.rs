//! segmeta owns the root while Milvus is stopped, and Milvus goes on from what it leaves.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use segmeta_collection::{CollectionMeta, NewCollection};
use segmeta_coordinator::{Meta, MetaSnapshot};
use segmeta_index::IndexMeta;
use segmeta_model::{CollectionId, IndexInfo, KeyValuePair};
use segmeta_testkit::Etcd;
use serde_json::Value;

use crate::answers::require_agreement;
use crate::eventually;
use crate::follower::Follower;
use crate::milvus::{Installation, SMALL_BUFFERS};

/// Longer than the leases of a Milvus that had to be killed.
const SESSION_TIME: Duration = Duration::from_secs(90);
/// Ids are cut from time. This many runs take ours ten minutes past the clock, so that Milvus can
/// stay clear of them only by reading the mark that we leave.
const RUNS: usize = 200;
const IDS_PER_RUN: usize = 1 << 29;
/// What we do to the collections, by name.
const ALTERED: &str = "all_types";
const CREATED: &str = "made_by_segmeta";
const DROPPED: &str = "string_keys";

pub(crate) async fn take_a_turn(
    etcd: &Etcd,
    installation: &Installation,
    follower: &Follower,
) -> Result<()> {
    let owner = become_owner(etcd).await?;
    change_collections(&owner).await?;
    let earlier = ids(&owner.snapshot());
    let ours = allocate(&owner).await?;
    ensure!(earlier.last() < Some(&ours.start), "our ids {ours:?} are not above Milvus's");
    label_indexes(&owner).await?;
    owner.store().clone().close().await;

    let milvus = installation.boot(&[SMALL_BUFFERS]).await?;
    milvus.require_rows_without(&[DROPPED], &installation.recorded()).await?;
    require_changed_collections(&milvus.answers().await?)?;
    milvus.run_workload("newcomer").await?;
    // This also shows that Milvus has read the labels.
    require_agreement(&follower.meta, &milvus).await?;
    follower.audit(etcd).await?;

    let later = &ids(&follower.meta.snapshot()) - &earlier;
    let least = later.first().context("Milvus took no new id")?;
    ensure!(*least >= ours.end, "Milvus took id {least}, and ours were {ours:?}");
    println!(
        "we took ids in {ours:?}; the {} that Milvus stored next start at {least}",
        later.len()
    );
    Ok(())
}

/// Waits for a stopped Milvus's sessions to end, and opens its root.
pub(crate) async fn become_owner(etcd: &Etcd) -> Result<Meta> {
    let stopped = Instant::now();
    let owner = eventually(SESSION_TIME, async || Ok(Meta::open(etcd.kv().await).await?)).await?;
    println!("we became the owner after {:.0?}", stopped.elapsed());
    Ok(owner)
}

fn label() -> KeyValuePair {
    KeyValuePair::new("visited_by", "segmeta")
}

async fn change_collections(owner: &Meta) -> Result<()> {
    let collections = owner.snapshot().collections;
    let named = |name| collections.by_name("default", name).with_context(|| format!("no {name}"));
    let altered = named(ALTERED)?;
    let alter = owner
        .store()
        .commit(|tx| tx.edit::<CollectionMeta>()?.set_properties(altered.id(), [label()]));
    alter.await?;

    let id: CollectionId = owner.allocate_id().await?;
    let queue = altered.record().physical_channel_names.first().context("no physical channel")?;
    let (fields, channels) =
        (altered.schema().fields.clone(), vec![format!("{queue}_{id}v0").into()]);
    let new = NewCollection::new(id, CREATED, fields, channels, owner.allocate_id().await?);
    owner.create_collection(new).await?;
    Ok(owner.drop_collection(named(DROPPED)?.id()).await?)
}

fn require_changed_collections(answers: &Value) -> Result<()> {
    let listed = answers["collections"].as_array().context("no collections")?;
    let named = |name: &str| listed.iter().find(|collection| collection["name"] == name);
    let properties = &named(ALTERED).context("Milvus lost a collection")?["properties"];
    let mut pairs = properties.as_array().into_iter().flatten();
    ensure!(pairs.any(|pair| pair["key"] == label().key), "{ALTERED} has only {properties}");
    ensure!(named(CREATED).is_some(), "Milvus does not list {CREATED}");
    ensure!(named(DROPPED).is_none(), "Milvus still lists {DROPPED}");
    println!("Milvus lists {CREATED} and not {DROPPED}, and {ALTERED} has {properties}");
    Ok(())
}

/// Returns a range that spans all the ids taken.
async fn allocate(owner: &Meta) -> Result<Range<i64>> {
    let mut span = owner.allocate_ids(IDS_PER_RUN).await?;
    for _ in 1..RUNS {
        span.end = owner.allocate_ids(IDS_PER_RUN).await?.end;
    }
    Ok(span)
}

/// Rewrites each index definition, with a parameter that Milvus only echoes.
async fn label_indexes(owner: &Meta) -> Result<()> {
    let label = |index: &mut IndexInfo| index.user_index_params.push(label());
    let snapshot = owner.snapshot();
    let mut live = snapshot.indexes.definitions().filter(|index| !index.deleted);
    let commit = owner.store().commit(|tx| {
        live.try_for_each(|index| {
            tx.edit::<IndexMeta>()?.update_definition(index.index_info.index_id, label)
        })
    });
    Ok(commit.await?)
}

/// The ids of collections, partitions, segments, indexes and builds.
fn ids(meta: &MetaSnapshot) -> BTreeSet<i64> {
    let partitions = meta.collections.iter().flat_map(|collection| collection.partitions());
    partitions
        .map(|partition| partition.partition_id.0)
        .chain(meta.collections.iter().map(|collection| collection.id().0))
        .chain(meta.segments.iter().map(|segment| segment.id().0))
        .chain(meta.indexes.definitions().map(|index| index.index_info.index_id.0))
        .chain(meta.indexes.builds().map(|build| build.build_id.0))
        .collect()
}
