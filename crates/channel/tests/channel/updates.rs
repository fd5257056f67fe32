//! Each update, against store faults and repeats, and the queries that show it.

use std::assert_matches;

use segmeta_channel::ChannelMeta;
use segmeta_model::{Channel, CollectionId, MsgPosition, Timestamp, keys};
use segmeta_store::{Change, MetaStore, Store};
use segmeta_testkit::{Site, assert_fails, on_each_backend};

use crate::{Rig, at, shard};

on_each_backend!(
    every_update_survives_faults_and_repeats,
    checkpoints_never_go_back_and_dropped_channels_stay_dropped,
    similar_names_are_kept_apart,
);

async fn every_update_survives_faults_and_repeats(site: Site) {
    let mut rig = Rig::open(&site).await;
    rig.prove(|tx| tx.add(&shard(1))).await;
    assert!(rig.state().is_live(&shard(1)));
    assert!(rig.prove(|tx| tx.advance_checkpoint(at(1, 5))).await);
    assert_eq!(rig.prove(|tx| tx.advance_checkpoints((1..=20).map(|id| at(id, 6)))).await, 20);
    assert!(!rig.state().is_live(&shard(2)));

    let other_offset = MsgPosition::new(shard(1), "other", Timestamp(6));
    assert!(!rig.commit_nothing(|tx| tx.advance_checkpoint(other_offset.clone())).await.unwrap());
    rig.prove(|tx| tx.advance_checkpoints([at(1, 6), other_offset.clone()])).await;
    let before = rig.state();
    assert_eq!(before.checkpoint(&shard(1)), Some(&other_offset));

    rig.prove(|tx| tx.drop_channel(&shard(1))).await;
    let changes = rig.state().changes_since(&before);
    assert_matches!(&changes[..], [Change::Updated { after, .. }] if after.is_dropped());
    rig.prove(|tx| tx.remove(&shard(1))).await;
    assert_fails!(rig.state().require(&shard(1)), NotFound);
    assert!(rig.keys(keys::CHANNEL_FLAG).await.is_empty());
    assert_eq!(rig.keys(keys::CHECKPOINT).await.len(), 19);
}

async fn checkpoints_never_go_back_and_dropped_channels_stay_dropped(site: Site) {
    let rig = Rig::open(&site).await;
    rig.commit(|tx| tx.advance_checkpoint(at(1, 20))).await;
    assert!(!rig.commit_nothing(|tx| tx.advance_checkpoint(at(1, 10))).await.unwrap());
    assert_eq!(rig.commit(|tx| tx.advance_checkpoints([at(2, 20), at(2, 10), at(1, 10)])).await, 1);
    for id in [1, 2] {
        assert_eq!(rig.state().checkpoint(&shard(id)), Some(&at(id, 20)));
    }

    rig.commit(|tx| tx.drop_channel(&shard(1))).await;
    let rig = rig.reopen().await;
    rig.commit_nothing(|tx| tx.advance_checkpoint(at(1, 30))).await.unwrap();
    rig.commit_nothing(|tx| tx.advance_checkpoints([at(1, 30)])).await.unwrap();
    rig.commit_nothing(|tx| tx.add(&shard(1))).await.unwrap();
    let state = rig.state();
    assert!(state.is_dropped(&shard(1)) && !state.is_live(&shard(1)));
    assert_eq!(state.checkpoint(&shard(1)), None);
    assert_eq!(state.checkpoints().collect::<Vec<_>>(), [&at(2, 20)]);
}

async fn similar_names_are_kept_apart(site: Site) {
    let rig = Rig::open(&site).await;
    for name in ["dml_1v1", "dml_1v10", "dml_10v1", "plain"].map(Channel::from) {
        rig.commit(|tx| tx.drop_channel(&name)).await;
    }
    rig.commit(|tx| tx.remove(&"dml_1v1".into())).await;
    for prefix in [keys::CHECKPOINT, keys::CHANNEL_FLAG] {
        let left = ["dml_10v1", "dml_1v10", "plain"].map(|name| format!("{prefix}{name}"));
        assert_eq!(rig.keys(prefix).await, left);
    }

    let builder = Store::builder().with::<ChannelMeta>();
    let one = builder.open_collection(rig.kv.clone(), CollectionId(1)).await.unwrap().snapshot();
    let mut names: Vec<_> =
        one.get::<ChannelMeta>().unwrap().names().map(Channel::as_str).collect();
    names.sort();
    assert_eq!(names, ["dml_1v10", "plain"]);
}
