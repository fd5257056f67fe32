//! What Milvus wrote, or can leave behind.

use std::collections::BTreeSet;

use segmeta_kv::{KvExt, Write};
use segmeta_model::{PlanId, Stored, keys};
use segmeta_partition_stats::PartitionStatsMeta;
use segmeta_store::{DEFAULT_ROOT, MetaStore};
use segmeta_testkit::{Fixture, Site, on_each_backend};

use crate::{Rig, current_key, group, info, info_key, versions};

on_each_backend!(
    dangling_keys_load_and_can_be_cleared,
    milvus_records_load_and_keep_unknown_fields,
);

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
    assert_eq!((state.current_version(gone), state.current(gone)), (Some(PlanId(7)), None));

    rig.prove(|tx| state.groups().try_for_each(|group| tx.clear_dangling(group))).await;
    assert_eq!(rig.keys(keys::CURRENT_PARTITION_STATS).await, [current_key(reset)]);
    rig.prove(|tx| tx.remove(reset, PlanId(8))).await;
    assert_eq!(rig.state(), PartitionStatsMeta::default());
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
    assert_eq!(rig.state().current_version(group), Some(PlanId(469260409241600083)));
    rig.commit(|tx| tx.add(marked.clone())).await;
    rig.commit(|tx| tx.set_current(group, marked.version)).await;
    assert_eq!(rig.reopen().await.state(), state);
}
