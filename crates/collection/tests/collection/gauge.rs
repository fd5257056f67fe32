//! The gauge of collections.

use segmeta_collection::CollectionMeta;
use segmeta_testkit::{Meter, Rig, Site, on_each_backend};

use crate::{ID, new};

on_each_backend!(live_collections_are_counted);

async fn live_collections_are_counted(site: Site) {
    let rig = Rig::<CollectionMeta>::open(&site).await;
    let meter = Meter::default();
    let read = || meter.gauges(rig.meta.store())["milvus_datacoord_collection_num"];
    rig.commit(|tx| tx.create_collection(new(1, "books"))).await;
    rig.commit(|tx| tx.create_collection(new(2, "films"))).await;
    assert_eq!(read(), 2.0);
    rig.commit(|tx| tx.drop_collection(ID)).await;
    assert_eq!(read(), 1.0);
}
