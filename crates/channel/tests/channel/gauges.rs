//! The gauges.

use segmeta_testkit::{Meter, Site, on_each_backend};

use crate::{Rig, at, shard};

on_each_backend!(a_checkpoint_is_reported_until_its_channel_is_dropped);

async fn a_checkpoint_is_reported_until_its_channel_is_dropped(site: Site) {
    let rig = Rig::open(&site).await;
    let series =
        "milvus_datacoord_channel_checkpoint_unix_seconds node_id=0 channel_name=dml_0_1v0";
    let meter = Meter::default();
    let read = || meter.gauges(rig.meta.store())[series];
    rig.commit(|tx| tx.advance_checkpoint(at(1, 7000 << 18))).await;
    assert_eq!(read(), 7.0);
    rig.commit(|tx| tx.drop_channel(&shard(1))).await;
    assert_eq!(read(), 0.0);
}
