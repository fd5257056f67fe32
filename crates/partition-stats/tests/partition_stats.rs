//! Partition stats and their current versions.

use std::collections::BTreeSet;

use segmeta_kv::{KvExt, Write};
use segmeta_model::{
    CollectionId, PartitionId, PartitionStatsInfo, PlanId, SegmentId, Stored, keys,
};
use segmeta_partition_stats::{PartitionStatsChange, PartitionStatsMeta, StatsGroup};
use segmeta_store::{Change, DEFAULT_ROOT, MetaStore, Store};
use segmeta_testkit::{Fixture, START, Site, assert_fails, on_each_backend};

type Rig = segmeta_testkit::Rig<PartitionStatsMeta>;

on_each_backend!(
    a3_a4_a5_b4_c2_e4_every_update_survives_faults_and_repeats,
    f4_the_current_version_never_names_removed_stats,
    dangling_keys_load_and_can_be_cleared,
    bad_input_changes_nothing,
    b5_similar_ids_are_kept_apart,
    milvus_records_load_and_keep_unknown_fields,
    random_histories_match_a_model,
);

fn group(collection: i64) -> StatsGroup {
    StatsGroup::new(CollectionId(collection), PartitionId(2), format!("dml_{collection}v0"))
}

fn info(group: &StatsGroup, version: i64) -> PartitionStatsInfo {
    PartitionStatsInfo {
        collection_id: group.collection,
        partition_id: group.partition,
        vchannel: group.channel.clone(),
        version: PlanId(version),
        segment_ids: vec![SegmentId(50)],
        ..Default::default()
    }
}

fn versions(state: &PartitionStatsMeta, group: &StatsGroup) -> Vec<i64> {
    state.versions(group).iter().map(|info| info.version.0).collect()
}

fn info_key(group: &StatsGroup, version: i64) -> String {
    format!("meta/datacoord-meta/partition-stats/{group}/{version}")
}

fn current_key(group: &StatsGroup) -> String {
    format!("meta/datacoord-meta/current-partition-stats-version/{group}")
}

async fn a3_a4_a5_b4_c2_e4_every_update_survives_faults_and_repeats(site: Site) {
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

async fn f4_the_current_version_never_names_removed_stats(site: Site) {
    let (rig, group) = (Rig::open(&site).await, &group(1));
    rig.commit(|tx| [100, 9, 20, 10].into_iter().try_for_each(|v| tx.add(info(group, v)))).await;
    let rig = rig.reopen().await;
    assert_eq!(versions(&rig.state(), group), [9, 10, 20, 100]);
    assert_eq!(rig.state().current_version(group), PlanId(0));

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
    for (removed, current) in [(9, 10), (10, 0)] {
        rig.commit(|tx| tx.remove(group, PlanId(removed))).await;
        assert_eq!(rig.state().current_version(group), PlanId(current));
    }
    assert_eq!(rig.keys("meta/datacoord-meta/").await, [info_key(group, 100)]);
}

async fn dangling_keys_load_and_can_be_cleared(site: Site) {
    let [gone, emptied, reset] = &[1, 2, 3].map(group);
    let stored = [
        (current_key(gone), b"7".to_vec()),
        (current_key(emptied), b"0".to_vec()),
        (current_key(reset), b"0".to_vec()),
        (info_key(reset, 8), info(reset, 8).encode()),
    ];
    let writes = stored
        .iter()
        .map(|(key, value)| Write::put(format!("{DEFAULT_ROOT}/{key}"), value.clone()));
    site.kv().await.write_non_atomically(writes.collect::<Vec<_>>()).await.unwrap();
    let mut rig = Rig::open(&site).await;

    let (state, mut backwards) = (rig.state(), PartitionStatsMeta::default());
    stored.iter().rev().for_each(|(key, value)| backwards.apply(key, Some(value)).unwrap());
    assert_eq!(backwards, state);
    let dangling: BTreeSet<_> = state.dangling().collect();
    assert_eq!(dangling, [(gone, PlanId(7)), (emptied, PlanId(0))].into());
    assert_eq!((state.current_version(gone), state.current(gone)), (PlanId(7), None));

    rig.prove(|tx| state.groups().try_for_each(|group| tx.clear_dangling(group))).await;
    assert_eq!(rig.keys(keys::CURRENT_PARTITION_STATS).await, [current_key(reset)]);
    rig.prove(|tx| tx.remove(reset, PlanId(8))).await;
    assert_eq!(rig.state(), PartitionStatsMeta::default());
}

async fn bad_input_changes_nothing(site: Site) {
    let (rig, one) = (Rig::open(&site).await, &group(1));
    for bad in [
        info(one, 0),
        info(&group(-1), 7),
        PartitionStatsInfo { partition_id: PartitionId::ALL, ..info(one, 7) },
        PartitionStatsInfo { segment_ids: vec![SegmentId(0)], ..info(one, 7) },
    ] {
        assert_fails!(rig.commit_nothing(|tx| tx.add(bad)).await, Invalid);
    }
    let slashed = PartitionStatsInfo { vchannel: "a/b".into(), ..info(one, 7) };
    assert_fails!(rig.commit_nothing(|tx| tx.add(slashed)).await, InvalidChannel);

    rig.commit(|tx| tx.add(info(one, 7))).await;
    let other = PartitionStatsInfo { segment_ids: vec![SegmentId(51)], ..info(one, 7) };
    assert_fails!(rig.commit_nothing(|tx| tx.add(other)).await, Conflict);
    assert_fails!(rig.commit_nothing(|tx| tx.set_current(one, PlanId(8))).await, NotFound);
    assert_fails!(rig.commit_nothing(|tx| tx.set_current(&group(2), PlanId(7))).await, NotFound);
}

#[test]
fn undecodable_keys_leave_the_state_alone() {
    let (mut state, one) = (PartitionStatsMeta::default(), &group(1));
    for (key, value) in [
        (current_key(one), b"seven".to_vec()),
        (format!("{}1/02/dml", keys::CURRENT_PARTITION_STATS), b"7".to_vec()),
        (format!("{}1/2", keys::PARTITION_STATS), info(one, 7).encode()),
        (info_key(one, 8), info(one, 7).encode()),
    ] {
        assert!(state.apply(&key, Some(&value)).is_err(), "{key}");
        assert_eq!(state, PartitionStatsMeta::default());
        state.apply(&key, None).unwrap();
    }
}

async fn b5_similar_ids_are_kept_apart(site: Site) {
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
    assert_eq!((narrow.iter().count(), narrow.current_version(one)), (2, PlanId(100)));
}

async fn milvus_records_load_and_keep_unknown_fields(site: Site) {
    Fixture::MODERN.restore(&site.kv().await).await;
    let rig = Rig::open(&site).await;
    let state = rig.state();
    let [group] = state.groups().collect::<Vec<_>>()[..] else { panic!("expected one group") };
    assert_eq!(versions(&state, group), [469260409241600083, 469260409241600112]);
    let marked = state.current(group).unwrap();
    assert!(!marked.unknown.as_bytes().is_empty());

    rig.commit(|tx| tx.remove(group, marked.version)).await;
    assert_eq!(rig.state().current_version(group), PlanId(469260409241600083));
    rig.commit(|tx| tx.add(marked.clone())).await;
    rig.commit(|tx| tx.set_current(group, marked.version)).await;
    assert_eq!(rig.reopen().await.state(), state);
}

async fn random_histories_match_a_model(site: Site) {
    let mut rig = Rig::open(&site).await;
    let mut model = [1, 10].map(|collection| (group(collection), BTreeSet::new(), 0));
    for seed in 0..6 {
        let mut rng = fastrand::Rng::with_seed(seed);
        rig.kv.inject_randomly(seed, 0.2);
        for _ in 0..80 {
            let (group, stored, current) = &mut model[rng.usize(..2)];
            let version = rng.i64(8..13);
            match rng.u8(..12) {
                0..4 => {
                    rig.commit_through_faults(|tx| tx.add(info(group, version))).await.unwrap();
                    stored.insert(version);
                }
                4..8 => {
                    let result = rig
                        .commit_through_faults(|tx| tx.set_current(group, PlanId(version)))
                        .await;
                    assert_eq!(result.is_ok(), stored.contains(&version), "seed {seed}");
                    *current = result.map_or(*current, |()| version);
                }
                8..11 => {
                    rig.commit_through_faults(|tx| tx.remove(group, PlanId(version)))
                        .await
                        .unwrap();
                    stored.remove(&version);
                    if *current == version {
                        *current = stored.range(..version).next_back().copied().unwrap_or(0);
                    }
                }
                _ => {
                    rig.commit_through_faults(|tx| tx.remove_group(group)).await.unwrap();
                    (*stored, *current) = (BTreeSet::new(), 0);
                }
            }
            let state = rig.state();
            assert_eq!(state.dangling().count(), 0, "seed {seed}");
            for (group, stored, current) in &model {
                assert!(versions(&state, group).iter().eq(stored), "seed {seed}");
                assert_eq!(state.current_version(group), PlanId(*current), "seed {seed}");
                assert_eq!(state.by_collection(group.collection).count(), stored.len());
                let listed = (!stored.is_empty()).then_some(group);
                assert!(state.groups_by_collection(group.collection).eq(listed), "seed {seed}");
                assert!(state.groups_by_channel(&group.channel).eq(listed), "seed {seed}");
            }
        }
        rig = rig.reopen().await;
    }
}
