//! segmeta owns the root while Milvus is stopped, and Milvus goes on from what it leaves.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use segmeta_coordinator::{Meta, MetaSnapshot};
use segmeta_index::IndexMeta;
use segmeta_model::{IndexInfo, KeyValuePair};
use segmeta_testkit::Etcd;

use crate::answers::require_agreement;
use crate::eventually;
use crate::follower::Follower;
use crate::milvus::Installation;

/// Longer than the leases of a Milvus that had to be killed.
const SESSION_TIME: Duration = Duration::from_secs(90);
/// Ids are cut from time. This many runs take ours ten minutes past the clock, so that Milvus can
/// stay clear of them only by reading the mark that we leave.
const RUNS: usize = 200;
const IDS_PER_RUN: usize = 1 << 29;

pub(crate) async fn take_a_turn(
    etcd: &Etcd,
    installation: &Installation,
    follower: &Follower,
) -> Result<()> {
    let stopped = Instant::now();
    let owner = eventually(SESSION_TIME, async || Ok(Meta::open(etcd.kv().await).await?)).await?;
    println!("we became the owner {:.0?} after Milvus stopped", stopped.elapsed());
    let earlier = ids(&owner.snapshot());
    let ours = allocate(&owner).await?;
    ensure!(earlier.last() < Some(&ours.start), "our ids {ours:?} are not above Milvus's");
    label_indexes(&owner).await?;
    owner.store().clone().close().await;

    let milvus = installation.boot().await?;
    milvus.require_same_rows().await?;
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
    let label = |index: &mut IndexInfo| {
        index.user_index_params.push(KeyValuePair::new("visited_by", "segmeta"))
    };
    let snapshot = owner.snapshot();
    let mut live = snapshot.indexes.definitions().filter(|index| !index.deleted);
    let commit = owner.store().commit(|tx| {
        live.try_for_each(|index| tx.edit::<IndexMeta>()?.alter(index.index_info.index_id, label))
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
