//! The gauges.

use segmeta_testkit::{Meter, Site, on_each_backend};

use crate::{ID, Rig, new};

on_each_backend!(live_collections_are_counted);

async fn live_collections_are_counted(site: Site) {
    let rig = Rig::open(&site).await;
    let meter = Meter::default();
    let read = || meter.gauges(rig.meta.store())["milvus_datacoord_collection_num"];
    rig.commit(|tx| tx.add(new(1, "books"))).await;
    rig.commit(|tx| tx.add(new(2, "films"))).await;
    assert_eq!(read(), 2.0);
    rig.commit(|tx| tx.drop_collection(ID)).await;
    assert_eq!(read(), 1.0);
}
