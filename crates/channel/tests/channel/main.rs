//! Channels, through the public API and on every backend.

mod bad_input;
mod gauges;
mod milvus;
mod model;
mod updates;

use segmeta_kv::{KvExt, Write};
use segmeta_model::{Channel, MsgPosition, Timestamp};
use segmeta_testkit::Site;

type Rig = segmeta_testkit::Rig<segmeta_channel::ChannelMeta>;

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
