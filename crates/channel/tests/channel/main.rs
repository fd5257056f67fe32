//! Channel flags and checkpoints.

mod gauge;

use std::collections::BTreeMap;

use segmeta_channel::ChannelMeta;
use segmeta_kv::{KvExt, Write};
use segmeta_model::{Channel, CollectionId, MsgPosition, Stored, Timestamp, WalName, keys};
use segmeta_store::{Change, MetaStore, Store};
use segmeta_testkit::{Fixture, Rig, Site, assert_fails, on_each_backend};

on_each_backend!(
    a3_a4_a5_b4_c2_e4_every_update_survives_faults_and_repeats,
    g1_checkpoints_never_go_back_and_dropped_channels_stay_dropped,
    g1_half_of_a_drop_counts_and_can_be_finished,
    bad_input_changes_nothing,
    an_unknown_flag_fails_the_open,
    b5_similar_names_are_kept_apart,
    milvus_2_3_channels_load,
    modern_channels_load,
    the_key_names_the_channel_and_unknown_fields_survive,
    random_histories_match_a_model,
);

fn shard(collection: i64) -> Channel {
    format!("dml_0_{collection}v0").into()
}

fn at(collection: i64, time: u64) -> MsgPosition {
    MsgPosition::new(shard(collection), time.to_be_bytes(), Timestamp(time))
}

async fn plant(site: &Site, prefix: &str, channel: &Channel, value: impl Into<Vec<u8>>) {
    let put = Write::put(format!("by-dev/{prefix}{channel}"), value.into());
    site.kv().await.write_non_atomically(vec![put]).await.unwrap();
}

async fn a3_a4_a5_b4_c2_e4_every_update_survives_faults_and_repeats(site: Site) {
    let mut rig = Rig::<ChannelMeta>::open(&site).await;
    rig.prove(|tx| tx.add(&shard(1))).await;
    assert!(rig.state().is_live(&shard(1)));
    assert!(rig.prove(|tx| tx.update_checkpoint(at(1, 5))).await);
    assert_eq!(rig.prove(|tx| tx.update_checkpoints((1..=20).map(|id| at(id, 6)))).await, 20);
    assert!(!rig.state().is_live(&shard(2)));

    let other_offset = MsgPosition::new(shard(1), "other", Timestamp(6));
    assert!(!rig.commit_nothing(|tx| tx.update_checkpoint(other_offset.clone())).await.unwrap());
    rig.prove(|tx| tx.update_checkpoints([at(1, 6), other_offset.clone()])).await;
    let before = rig.state();
    assert_eq!(before.checkpoint(&shard(1)), Some(&other_offset));

    rig.prove(|tx| tx.drop_channel(&shard(1))).await;
    let changes = rig.state().changes_since(&before);
    assert!(matches!(&changes[..], [Change::Updated { after, .. }] if after.is_dropped()));
    rig.prove(|tx| tx.remove(&shard(1))).await;
    assert_eq!(rig.state().get(&shard(1)), None);
    assert!(rig.keys(keys::CHANNEL_FLAG).await.is_empty());
    assert_eq!(rig.keys(keys::CHECKPOINT).await.len(), 19);
}

async fn g1_checkpoints_never_go_back_and_dropped_channels_stay_dropped(site: Site) {
    let rig = Rig::<ChannelMeta>::open(&site).await;
    rig.commit(|tx| tx.update_checkpoint(at(1, 20))).await;
    assert!(!rig.commit_nothing(|tx| tx.update_checkpoint(at(1, 10))).await.unwrap());
    assert_eq!(rig.commit(|tx| tx.update_checkpoints([at(2, 20), at(2, 10), at(1, 10)])).await, 1);
    for id in [1, 2] {
        assert_eq!(rig.state().checkpoint(&shard(id)), Some(&at(id, 20)));
    }

    rig.commit(|tx| tx.drop_channel(&shard(1))).await;
    let rig = rig.reopen().await;
    rig.commit_nothing(|tx| tx.update_checkpoint(at(1, 30))).await.unwrap();
    rig.commit_nothing(|tx| tx.update_checkpoints([at(1, 30)])).await.unwrap();
    rig.commit_nothing(|tx| tx.add(&shard(1))).await.unwrap();
    let state = rig.state();
    assert!(state.is_dropped(&shard(1)) && !state.is_live(&shard(1)));
    assert_eq!(state.checkpoint(&shard(1)), None);
    assert_eq!(state.checkpoints().collect::<Vec<_>>(), [&at(2, 20)]);
}

async fn g1_half_of_a_drop_counts_and_can_be_finished(site: Site) {
    plant(&site, keys::CHANNEL_FLAG, &shard(1), "removed").await;
    plant(&site, keys::CHECKPOINT, &shard(2), at(2, u64::MAX).encode()).await;
    let mut rig = Rig::<ChannelMeta>::open(&site).await;
    for id in [1, 2] {
        assert!(rig.state().is_dropped(&shard(id)));
        rig.commit_nothing(|tx| tx.add(&shard(id))).await.unwrap();
        assert!(!rig.commit_nothing(|tx| tx.update_checkpoint(at(id, 1))).await.unwrap());
        rig.prove(|tx| tx.drop_channel(&shard(id))).await;
    }
    assert_eq!(rig.keys("meta/datacoord-meta/").await.len(), 4);
}

async fn bad_input_changes_nothing(site: Site) {
    let rig = Rig::<ChannelMeta>::open(&site).await;
    let named = |name: &Channel| MsgPosition { channel_name: name.clone(), ..at(1, 1) };
    for name in &["", "a/b", "..", "a\n"].map(Channel::from) {
        assert_fails!(rig.commit_nothing(|tx| tx.add(name)).await, InvalidChannel);
        assert_fails!(rig.commit_nothing(|tx| tx.drop_channel(name)).await, InvalidChannel);
        assert_fails!(rig.commit_nothing(|tx| tx.remove(name)).await, InvalidChannel);
        let result = rig.commit_nothing(|tx| tx.update_checkpoint(named(name))).await;
        assert_fails!(result, InvalidChannel);
    }
    let batch = [at(1, 1), named(&"a/b".into())];
    let swallowed = rig.commit_nothing(|tx| Ok(tx.update_checkpoints(batch))).await;
    assert_fails!(swallowed.unwrap(), InvalidChannel);

    let no_offset = MsgPosition::new(shard(1), [], Timestamp(9));
    for bad in [no_offset.clone(), at(1, u64::MAX)] {
        assert_fails!(rig.commit_nothing(|tx| tx.update_checkpoint(bad)).await, Invalid);
    }
    let batch = [at(1, 2), no_offset.clone(), at(1, u64::MAX), named(&"".into())];
    assert_eq!(rig.commit(|tx| tx.update_checkpoints(batch)).await, 1);
    assert_eq!(rig.state().checkpoint(&shard(1)), Some(&at(1, 2)));
    let woodpecker = MsgPosition { wal_name: WalName::WoodPecker, ..no_offset };
    assert!(rig.commit(|tx| tx.update_checkpoint(woodpecker)).await);
}

async fn an_unknown_flag_fails_the_open(site: Site) {
    plant(&site, keys::CHANNEL_FLAG, &shard(1), "perhaps").await;
    assert_fails!(ChannelMeta::open(site.kv().await).await, Corrupt);
}

async fn b5_similar_names_are_kept_apart(site: Site) {
    let rig = Rig::<ChannelMeta>::open(&site).await;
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

async fn milvus_2_3_channels_load(site: Site) {
    Fixture::MILVUS_2_3.restore(&site.kv().await).await;
    let state = Rig::<ChannelMeta>::open(&site).await.state();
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
    let state = Rig::<ChannelMeta>::open(&site).await.state();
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
    let rig = Rig::<ChannelMeta>::open(&site).await;
    assert_eq!(rig.state().checkpoint(&shard(1)).unwrap().channel_name, shard(1));

    rig.commit(|tx| tx.update_checkpoint(at(1, 6))).await;
    let state = rig.reopen().await.state();
    let checkpoint = state.checkpoint(&shard(1)).unwrap();
    assert_eq!((checkpoint.timestamp.0, checkpoint.unknown.as_bytes()), (6, &field_1000[..]));
}

async fn random_histories_match_a_model(site: Site) {
    const DROPPED: (bool, Option<u64>) = (false, Some(u64::MAX));
    let mut rig = Rig::<ChannelMeta>::open(&site).await;
    // Whether each channel is live, and its stored time.
    let mut model: BTreeMap<i64, (bool, Option<u64>)> = BTreeMap::new();
    for seed in 0..6 {
        let mut rng = fastrand::Rng::with_seed(seed);
        rig.kv.inject_randomly(seed, 0.2);
        for _ in 0..60 {
            let (id, first, second) = (rng.i64(1..5), rng.u64(1..50), rng.u64(1..50));
            let (channel, step) = (shard(id), rng.u8(..6));
            rig.commit_through_faults(|tx| match step {
                0 => tx.add(&channel),
                1 => tx.drop_channel(&channel),
                2 => tx.remove(&channel),
                3 => tx.update_checkpoint(at(id, first)).map(drop),
                _ => tx.update_checkpoints([at(id, first), at(id, second)]).map(drop),
            })
            .await
            .unwrap();
            let entry = model.entry(id).or_default();
            match step {
                0 => entry.0 = *entry != DROPPED,
                1 => *entry = DROPPED,
                2 => drop(model.remove(&id)),
                3 => entry.1 = entry.1.max(Some(first)),
                _ => entry.1 = entry.1.max(Some(first.max(second))),
            }

            let state = rig.state();
            let seen = state.iter().map(|status| {
                let time = status.checkpoint().map(|position| position.timestamp.0);
                let time = time.or(status.is_dropped().then_some(u64::MAX));
                (status.name().parts().unwrap().1.0, (status.is_live(), time))
            });
            assert_eq!(seen.collect::<BTreeMap<_, _>>(), model, "seed {seed}");
        }
        rig = rig.reopen().await;
    }
}
