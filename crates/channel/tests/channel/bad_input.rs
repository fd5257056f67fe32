//! What is refused, and changes nothing.

use segmeta_channel::ChannelMeta;
use segmeta_model::{Channel, MsgPosition, Timestamp, WalName, keys};
use segmeta_store::MetaStore;
use segmeta_testkit::{Site, assert_fails, on_each_backend};

use crate::{Rig, at, plant, shard};

on_each_backend!(bad_input_changes_nothing, an_unknown_flag_fails_the_open);

async fn bad_input_changes_nothing(site: Site) {
    let rig = Rig::open(&site).await;
    let named = |name: &Channel| MsgPosition { channel_name: name.clone(), ..at(1, 1) };
    for name in &["", "a/b", "..", "a\n"].map(Channel::from) {
        assert_fails!(rig.commit_nothing(|tx| tx.add(name)).await, InvalidChannel);
        assert_fails!(rig.commit_nothing(|tx| tx.drop_channel(name)).await, InvalidChannel);
        assert_fails!(rig.commit_nothing(|tx| tx.remove(name)).await, InvalidChannel);
        let result = rig.commit_nothing(|tx| tx.advance_checkpoint(named(name))).await;
        assert_fails!(result, InvalidChannel);
    }
    let batch = [at(1, 1), named(&"a/b".into())];
    let swallowed = rig.commit_nothing(|tx| Ok(tx.advance_checkpoints(batch))).await;
    assert_fails!(swallowed.unwrap(), InvalidChannel);

    let no_offset = MsgPosition::new(shard(1), [], Timestamp(9));
    for bad in [no_offset.clone(), at(1, u64::MAX)] {
        assert_fails!(rig.commit_nothing(|tx| tx.advance_checkpoint(bad)).await, Invalid);
    }
    let batch = [at(1, 2), no_offset.clone(), at(1, u64::MAX), named(&"".into())];
    assert_eq!(rig.commit(|tx| tx.advance_checkpoints(batch)).await, 1);
    assert_eq!(rig.state().checkpoint(&shard(1)), Some(&at(1, 2)));
    let woodpecker = MsgPosition { wal_name: WalName::WoodPecker, ..no_offset };
    assert!(rig.commit(|tx| tx.advance_checkpoint(woodpecker)).await);
}

async fn an_unknown_flag_fails_the_open(site: Site) {
    plant(&site, keys::CHANNEL_FLAG, &shard(1), "perhaps").await;
    assert_fails!(ChannelMeta::open(site.kv().await).await, Corrupt);
}
