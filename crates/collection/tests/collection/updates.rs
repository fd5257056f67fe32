//! Creating, changing and removing.

use segmeta_collection::{CollectionChange, CollectionMeta, NewCollection};
use segmeta_model::{
    Blob, CollectionId, CollectionState, DataType, DatabaseId, FieldId, FunctionId, FunctionSchema,
    KeyDataPair, KeyValuePair, MsgPosition, PartitionId, StructArrayFieldSchema, keys,
};
use segmeta_store::{Change, MetaStore, Store};
use segmeta_testkit::{Rig, START, Site, assert_fails, on_each_backend};

use crate::{ID, new, vector};

on_each_backend!(
    a3_a4_a5_b4_c2_e4_every_update_survives_faults_and_repeats,
    bad_requests_to_create_change_nothing,
    conflicts_and_illegal_transitions_change_nothing,
    b5_similar_ids_are_kept_apart,
    b1_wide_collections_with_many_partitions_come_and_go,
);

const RED: PartitionId = PartitionId(5);

fn with_everything() -> NewCollection {
    let mut books = NewCollection { database: DatabaseId(2), ..new(1, "books") };
    books.schema.enable_dynamic_field = true;
    books.schema.properties.push(KeyValuePair::new("kept", "yes"));
    books.schema.struct_array_fields.push(StructArrayFieldSchema {
        field_id: FieldId(102),
        name: "chapters".into(),
        fields: vec![vector(103, "chapters[vector]")],
        ..Default::default()
    });
    books.schema.functions.push(FunctionSchema {
        id: FunctionId(100),
        name: "embed".into(),
        output_field_ids: vec![FieldId(101)],
        ..Default::default()
    });
    books.start_positions.push(KeyDataPair {
        key: "dml_0".into(),
        data: Blob(vec![9]),
        ..Default::default()
    });
    books
}

async fn a3_a4_a5_b4_c2_e4_every_update_survives_faults_and_repeats(site: Site) {
    let mut rig = Rig::<CollectionMeta>::open(&site).await;
    rig.prove(|tx| tx.create_database(DatabaseId(2), "shop")).await;
    let empty = rig.state();
    rig.prove(|tx| tx.create_collection(with_everything())).await;
    let changes = rig.state().changes_since(&empty);
    assert!(matches!(changes[..], [CollectionChange::Collection(Change::Added(_))]));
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
    rig.commit_nothing(|tx| tx.create_collection(with_everything())).await.unwrap();
    let state = rig.state();
    assert_eq!(state.by_channel(&channel).unwrap().state(), CollectionState::Dropping);
    assert!(!state.is_partition_live(ID, PartitionId(1001)));
    rig.prove(|tx| tx.remove(ID)).await;
    assert_eq!(rig.state(), empty);
    assert_eq!(rig.keys("meta/root-coord/").await, [format!("{}2", keys::DATABASE)]);
}

async fn bad_requests_to_create_change_nothing(site: Site) {
    let rig = Rig::<CollectionMeta>::open(&site).await;
    let spoilers: &[fn(&mut NewCollection)] = &[
        |new| new.id = CollectionId(0),
        |new| new.database = DatabaseId(-1),
        |new| new.schema.name.clear(),
        |new| new.schema.name = "a/b".into(),
        |new| new.schema.name = "1st".into(),
        |new| new.schema.name = "a".repeat(256),
        |new| new.schema.fields[1].field_id = FieldId(100),
        |new| new.schema.fields[1].field_id = FieldId(1),
        |new| new.schema.fields[1].field_id = FieldId(i64::MAX),
        |new| new.schema.fields[1].name = "id".into(),
        |new| new.schema.fields[1].name = "RowID".into(),
        |new| new.schema.fields[1].name = "a b".into(),
        |new| new.schema.fields[0].is_primary_key = false,
        |new| new.schema.fields[1].is_primary_key = true,
        |new| new.schema.fields[0].data_type = DataType::Float,
        |new| new.schema.fields[1].data_type = DataType::None,
        |new| new.schema.fields[1].data_type = DataType::BinaryVector,
        |new| new.schema.fields[1].type_params.clear(),
        |new| new.schema.struct_array_fields[0].fields[0].type_params[0].value = "0".into(),
        |new| new.schema.struct_array_fields[0].field_id = FieldId(101),
        |new| new.schema.functions[0].input_field_ids.push(FieldId(999)),
        |new| new.schema.properties.push(KeyValuePair::new("kept", "twice")),
        |new| new.channels.clear(),
        |new| new.channels.push("dml_0_1v0".into()),
        |new| new.channels.push("dml_0_2v0".into()),
        |new| new.start_positions[0].key = "elsewhere".into(),
        |new| new.partitions.clear(),
        |new| new.partitions.push((PartitionId::ALL, "all".into())),
        |new| new.partitions.push((RED, "_default".into())),
        |new| new.partitions.push((PartitionId(1001), "red".into())),
    ];
    for spoil in spoilers {
        let mut request = with_everything();
        spoil(&mut request);
        assert_fails!(rig.commit_nothing(|tx| tx.create_collection(request)).await, Invalid);
    }
    let slash = NewCollection { channels: vec!["a/b".into()], ..new(1, "books") };
    assert_fails!(rig.commit_nothing(|tx| tx.create_collection(slash)).await, InvalidChannel);
    assert_fails!(rig.commit_nothing(|tx| tx.create_collection(with_everything())).await, NotFound);
    for (id, name) in [(0, "shop"), (1, "shop"), (2, "default"), (2, "")] {
        let result = rig.commit_nothing(|tx| tx.create_database(DatabaseId(id), name)).await;
        assert_fails!(result, Invalid);
    }
}

async fn conflicts_and_illegal_transitions_change_nothing(site: Site) {
    let rig = Rig::<CollectionMeta>::open(&site).await;
    macro_rules! refused {
        ($variant:ident, $($call:tt)+) => {
            assert_fails!(rig.commit_nothing(|tx| tx.$($call)+).await, $variant)
        };
    }
    let on_plain = |id, name| NewCollection { channels: vec!["plain".into()], ..new(id, name) };
    refused!(NotFound, drop_collection(ID));
    refused!(NotFound, add_partition(ID, RED, "red"));
    refused!(NotFound, set_properties(ID, []));

    rig.commit(|tx| tx.create_database(DatabaseId(2), "shop")).await;
    rig.commit(|tx| tx.create_collection(on_plain(1, "books"))).await;
    refused!(Conflict, create_database(DatabaseId(3), "shop"));
    refused!(Conflict, create_database(DatabaseId(2), "mall"));
    refused!(Conflict, create_collection(on_plain(1, "films")));
    refused!(Conflict, create_collection(new(2, "books")));
    refused!(Conflict, add_partition(ID, RED, "_default"));
    refused!(Conflict, add_partition(ID, PartitionId(1001), "red"));
    refused!(Invalid, add_partition(ID, PartitionId(0), "red"));
    refused!(Invalid, set_properties(ID, [KeyValuePair::new("", "1")]));
    refused!(Invalid, drop_partition(ID, PartitionId(1001)));
    refused!(NotFound, drop_partition(ID, RED));
    refused!(IllegalTransition, remove(ID));
    refused!(IllegalTransition, remove_partition(ID, PartitionId(1001)));

    rig.commit(|tx| tx.drop_collection(ID)).await;
    refused!(Conflict, add_partition(ID, RED, "red"));
    refused!(Conflict, set_properties(ID, []));
    refused!(Conflict, create_collection(on_plain(2, "films")));
    let in_shop = NewCollection { database: DatabaseId(2), ..new(3, "books") };
    rig.commit(|tx| tx.create_collection(new(2, "books"))).await;
    rig.commit(|tx| tx.create_collection(in_shop)).await;
    assert_eq!(rig.state().by_name_in_any_database("books").count(), 2);
    assert_eq!(rig.state().by_database(DatabaseId::DEFAULT).count(), 2);
}

async fn b5_similar_ids_are_kept_apart(site: Site) {
    let rig = Rig::<CollectionMeta>::open(&site).await;
    for id in [1, 10, 100] {
        rig.commit(|tx| tx.create_collection(new(id, &format!("c{id}")))).await;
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

async fn b1_wide_collections_with_many_partitions_come_and_go(site: Site) {
    let rig = Rig::<CollectionMeta>::open(&site).await;
    let mut wide = new(1, "wide");
    wide.schema.fields.extend((900..1098).map(|id| vector(id, &format!("f{id}"))));
    wide.partitions = (1..=4096).map(|id| (PartitionId(id), id.to_string())).collect();
    rig.commit(|tx| tx.create_collection(wide)).await;

    let rig = rig.reopen().await;
    let state = rig.state();
    let wide = state.require(ID).unwrap();
    assert_eq!((wide.schema().fields.len(), wide.live_partitions().count()), (202, 4096));
    assert!(wide.schema().fields.is_sorted_by_key(|field| field.field_id));
    rig.commit(|tx| tx.drop_collection(ID).and_then(|()| tx.remove(ID))).await;
    assert_eq!(rig.keys("meta/root-coord/").await.len(), 1);
}
