//! What Milvus wrote, or can leave behind.

use segmeta_model::{Stored, Timestamp, keys};
use segmeta_testkit::{Fixture, Site, on_each_backend};

use crate::{Rig, at, plant, shard};

on_each_backend!(
    half_of_a_drop_counts_and_can_be_finished,
    milvus_2_3_channels_load,
    modern_channels_load,
    the_key_names_the_channel_and_unknown_fields_survive,
);

async fn half_of_a_drop_counts_and_can_be_finished(site: Site) {
    plant(&site, keys::CHANNEL_FLAG, &shard(1), "removed").await;
    plant(&site, keys::CHECKPOINT, &shard(2), at(2, u64::MAX).encode()).await;
    let mut rig = Rig::open(&site).await;
    for id in [1, 2] {
        assert!(rig.state().is_dropped(&shard(id)));
        rig.commit_nothing(|tx| tx.add(&shard(id))).await.unwrap();
        assert!(!rig.commit_nothing(|tx| tx.advance_checkpoint(at(id, 1))).await.unwrap());
        rig.prove(|tx| tx.drop_channel(&shard(id))).await;
    }
    assert_eq!(rig.keys("meta/datacoord-meta/").await.len(), 4);
}

async fn milvus_2_3_channels_load(site: Site) {
    Fixture::MILVUS_2_3.restore(&site.kv().await).await;
    let state = Rig::open(&site).await.state();
    for collection in Fixture::MILVUS_2_3.json("expected.json")["collections"].as_array().unwrap() {
        for name in collection["virtual_channels"].as_array().unwrap() {
            let channel = name.as_str().unwrap().into();
            assert!(state.is_live(&channel));
            assert_eq!(state.checkpoint(&channel).unwrap().channel_name, channel);
        }
    }
    // The dropped collection's two channels have lost their flags but not their checkpoints.
    assert_eq!(state.names().count(), 8);
    assert_eq!(state.iter().filter(|status| status.is_live()).count(), 6);
}

async fn modern_channels_load(site: Site) {
    Fixture::MODERN.restore(&site.kv().await).await;
    let state = Rig::open(&site).await.state();
    for collection in Fixture::MODERN.json("expected.json")["collections"].as_array().unwrap() {
        let channel = collection["channel"].as_str().unwrap().into();
        assert!(state.is_live(&channel));
        assert_eq!(state.checkpoint(&channel).unwrap().timestamp, Timestamp(469262768537600000));
    }
    assert!(state.is_dropped(&"by-dev-rootcoord-dml_2_469260409241604036v0".into()));
    assert_eq!((state.names().count(), state.checkpoints().count()), (3, 2));
}

async fn the_key_names_the_channel_and_unknown_fields_survive(site: Site) {
    let field_1000 = [0xC0, 0x3E, 42];
    plant(&site, keys::CHECKPOINT, &shard(1), [&at(2, 5).encode()[..], &field_1000].concat()).await;
    let rig = Rig::open(&site).await;
    assert_eq!(rig.state().checkpoint(&shard(1)).unwrap().channel_name, shard(1));

    rig.commit(|tx| tx.advance_checkpoint(at(1, 6))).await;
    let state = rig.reopen().await.state();
    let checkpoint = state.checkpoint(&shard(1)).unwrap();
    assert_eq!((checkpoint.timestamp.0, checkpoint.unknown.as_bytes()), (6, &field_1000[..]));
}
