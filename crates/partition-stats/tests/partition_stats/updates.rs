//! Each update, against store faults and repeats, and the queries that show it.

use segmeta_model::{PartitionStatsInfo, PlanId, keys};
use segmeta_partition_stats::{PartitionStatsChange, PartitionStatsMeta};
use segmeta_store::{Change, MetaStore, Store};
use segmeta_testkit::{START, Site, on_each_backend};

use crate::{Rig, group, info, info_key, versions};

on_each_backend!(
    every_update_survives_faults_and_repeats,
    the_current_version_never_names_removed_stats,
    similar_ids_are_kept_apart,
);

async fn every_update_survives_faults_and_repeats(site: Site) {
    let (mut rig, group) = (Rig::open(&site).await, &group(1));
    for version in [7, 8, 9] {
        rig.prove(|tx| tx.add(info(group, version))).await;
    }
    rig.prove(|tx| tx.set_current(group, PlanId(9))).await;
    let stamped = PartitionStatsInfo { commit_time: START.seconds(), ..info(group, 9) };
    assert_eq!(rig.state().current(group), Some(&stamped));
    rig.prove(|tx| tx.remove(group, PlanId(9))).await;
    rig.prove(|tx| tx.clear_current(group)).await;
    assert_eq!((versions(&rig.state(), group), rig.state().current(group)), (vec![7, 8], None));
    rig.commit(|tx| tx.set_current(group, PlanId(7))).await;
    rig.prove(|tx| tx.remove_group(group)).await;
    assert_eq!(rig.state(), PartitionStatsMeta::default());
}

async fn the_current_version_never_names_removed_stats(site: Site) {
    let (rig, group) = (Rig::open(&site).await, &group(1));
    rig.commit(|tx| [100, 9, 20, 10].into_iter().try_for_each(|v| tx.add(info(group, v)))).await;
    let rig = rig.reopen().await;
    assert_eq!(versions(&rig.state(), group), [9, 10, 20, 100]);
    assert_eq!(rig.state().current_version(group), None);

    rig.commit(|tx| tx.set_current(group, PlanId(20))).await;
    let before = rig.state();
    rig.commit(|tx| tx.remove(group, PlanId(20))).await;
    let removed = before.require(group, PlanId(20)).unwrap().clone();
    let moved = Change::Updated { before: PlanId(20), after: PlanId(10) };
    assert_eq!(
        rig.state().changes_since(&before),
        [
            PartitionStatsChange::Info(Change::Removed(removed.into())),
            PartitionStatsChange::Current(group.clone(), moved),
        ]
    );
    for (removed, current) in [(9, Some(10)), (10, None)] {
        rig.commit(|tx| tx.remove(group, PlanId(removed))).await;
        assert_eq!(rig.state().current_version(group), current.map(PlanId));
    }
    assert_eq!(rig.keys("meta/datacoord-meta/").await, [info_key(group, 100)]);
}

async fn similar_ids_are_kept_apart(site: Site) {
    let (rig, groups) = (Rig::open(&site).await, [1, 10, 100].map(group));
    for group in &groups {
        rig.commit(|tx| [1, 10, 100].into_iter().try_for_each(|v| tx.add(info(group, v)))).await;
        rig.commit(|tx| tx.set_current(group, PlanId(100))).await;
    }
    let [one, ten, hundred] = &groups;
    rig.commit(|tx| tx.remove_group(ten)).await;
    rig.commit(|tx| tx.remove(one, PlanId(10))).await;
    assert_eq!(
        rig.keys(keys::PARTITION_STATS).await,
        [(one, 1), (one, 100), (hundred, 1), (hundred, 10), (hundred, 100)]
            .map(|(group, version)| info_key(group, version))
    );

    let builder = Store::builder().with::<PartitionStatsMeta>();
    let narrow = builder.open_collection(rig.kv.clone(), one.collection).await.unwrap().snapshot();
    let narrow = narrow.get::<PartitionStatsMeta>().unwrap();
    assert_eq!(narrow.groups().collect::<Vec<_>>(), [one]);
    assert_eq!((narrow.iter().count(), narrow.current_version(one)), (2, Some(PlanId(100))));
}
