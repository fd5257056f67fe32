//! Each update, against store faults and repeats, and the queries that show it.

use std::assert_matches;

use segmeta_collection::{CollectionChange, CollectionMeta};
use segmeta_model::{
    CollectionId, CollectionState, DatabaseId, KeyValuePair, MsgPosition, PartitionId, keys,
};
use segmeta_store::{Change, MetaStore, Store};
use segmeta_testkit::{START, Site, on_each_backend};

use crate::{ID, RED, Rig, new, vector, with_everything};

on_each_backend!(
    every_update_survives_faults_and_repeats,
    similar_ids_are_kept_apart,
    wide_collections_with_many_partitions_come_and_go,
);

async fn every_update_survives_faults_and_repeats(site: Site) {
    let mut rig = Rig::open(&site).await;
    rig.prove(|tx| tx.add_database(DatabaseId(2), "shop")).await;
    let empty = rig.state();
    rig.prove(|tx| tx.add(with_everything())).await;
    let changes = rig.state().changes_since(&empty);
    assert_matches!(changes[..], [CollectionChange::Collection(Change::Added(_))]);
    rig.prove(|tx| tx.add_partition(ID, RED, "red")).await;
    rig.prove(|tx| tx.set_properties(ID, [KeyValuePair::new("ttl", "1")])).await;
    rig.prove(|tx| tx.set_properties(ID, [KeyValuePair::new("ttl", "2")])).await;

    let (state, channel) = (rig.state(), "dml_0_1v0".into());
    let books = state.by_name("shop", "books").unwrap();
    let fields: Vec<_> = books.schema().all_fields().map(|field| field.field_id.0).collect();
    assert_eq!(fields, [0, 1, 100, 101, 104, 103]);
    assert_eq!(books.schema().functions, with_everything().schema.functions);
    assert_eq!((books.property("kept"), books.property("ttl")), (Some("yes"), Some("2")));
    assert_eq!(books.schema().properties, books.properties());
    assert!(books.record().schema.fields.is_empty());
    assert_eq!(books.partition_by_name("red").unwrap().partition_id, RED);
    assert_eq!(state.collection_names(ID), Some(("shop", "books")));
    assert_eq!(state.by_name("default", "books"), None);
    let start = MsgPosition::new("dml_0_1v0", [9], START.timestamp());
    assert_eq!(state.start_position(&channel), Some(start));
    assert!(state.is_partition_live(ID, RED) && state.is_partition_live(ID, PartitionId::ALL));

    rig.prove(|tx| tx.remove_properties(ID, &["ttl"])).await;
    assert_eq!(rig.state().require(ID).unwrap().properties().len(), 1);
    rig.prove(|tx| tx.drop_partition(ID, RED)).await;
    rig.commit_nothing(|tx| tx.add_partition(ID, RED, "red")).await.unwrap();
    assert!(!rig.state().is_partition_live(ID, RED));
    rig.prove(|tx| tx.remove_partition(ID, RED)).await;

    rig.prove(|tx| tx.drop_collection(ID)).await;
    rig.commit_nothing(|tx| tx.add(with_everything())).await.unwrap();
    let state = rig.state();
    assert_eq!(state.by_channel(&channel).unwrap().state(), CollectionState::Dropping);
    assert!(!state.is_partition_live(ID, PartitionId(1001)));
    rig.prove(|tx| tx.remove(ID)).await;
    assert_eq!(rig.state(), empty);
    assert_eq!(rig.keys("meta/root-coord/").await, [format!("{}2", keys::DATABASE)]);
}

async fn similar_ids_are_kept_apart(site: Site) {
    let rig = Rig::open(&site).await;
    for id in [1, 10, 100] {
        rig.commit(|tx| tx.add(new(id, &format!("c{id}")))).await;
    }
    let ten = CollectionId(10);
    let builder = Store::builder().with::<CollectionMeta>();
    let one = builder.open_collection(rig.kv.clone(), ten).await.unwrap().snapshot();
    let one = one.get::<CollectionMeta>().unwrap();
    assert_eq!(one.iter().collect::<Vec<_>>(), [rig.state().require(ten).unwrap()]);
    assert_eq!(one.by_name("default", "c10").unwrap().id(), ten);

    rig.commit(|tx| tx.drop_collection(ten).and_then(|()| tx.remove(ten))).await;
    let under = |prefix: &str, paths: [&str; 2]| paths.map(|path| format!("{prefix}{path}"));
    assert_eq!(rig.keys(keys::COLLECTION).await, under(keys::COLLECTION, ["1/1", "1/100"]));
    assert_eq!(rig.keys(keys::PARTITION).await, under(keys::PARTITION, ["1/1001", "100/1100"]));
    assert_eq!(rig.keys(keys::FIELD).await.len(), 8);
    assert_eq!(rig.keys(keys::DATABASE).await, [format!("{}1", keys::DATABASE)]);
}

async fn wide_collections_with_many_partitions_come_and_go(site: Site) {
    let rig = Rig::open(&site).await;
    let mut wide = new(1, "wide");
    wide.schema.fields.extend((900..1098).map(|id| vector(id, &format!("f{id}"))));
    wide.partitions = (1..=4096).map(|id| (PartitionId(id), id.to_string())).collect();
    rig.commit(|tx| tx.add(wide)).await;

    let rig = rig.reopen().await;
    let state = rig.state();
    let wide = state.require(ID).unwrap();
    assert_eq!((wide.schema().fields.len(), wide.live_partitions().count()), (202, 4096));
    assert!(wide.schema().fields.is_sorted_by_key(|field| field.field_id));
    rig.commit(|tx| tx.drop_collection(ID).and_then(|()| tx.remove(ID))).await;
    assert_eq!(rig.keys("meta/root-coord/").await.len(), 1);
}
