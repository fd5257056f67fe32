//! What Milvus wrote, or can leave behind.

use std::collections::BTreeMap;

use segmeta_collection::{CollectionMeta, NewCollection};
use segmeta_kv::{KvExt, Write};
use segmeta_model::{
    CollectionId, CollectionInfo, CollectionSchema, CollectionState, DatabaseId, KeyValuePair,
    PartitionId, PartitionInfo, PartitionState, Stored, keys,
};
use segmeta_store::MetaStore;
use segmeta_testkit::{Fixture, Site, assert_fails, on_each_backend};

use crate::{ID, Rig, new, vector};

on_each_backend!(
    milvus_2_3_loads_as_its_api_described_it,
    a_created_collection_has_the_records_that_milvus_wrote,
    modern_records_load_and_tombstones_can_be_removed,
    a_record_under_a_database_wins_over_a_legacy_one,
    an_inline_record_is_served_and_can_gain_partitions,
    remnants_are_neither_served_nor_inherited,
    unknown_fields_and_states_survive,
    a_value_under_the_wrong_key_fails_the_open,
);

async fn plant(site: &Site, prefix: &str, path: &str, value: Vec<u8>) {
    let put = Write::put(format!("by-dev/{prefix}{path}"), value);
    site.kv().await.write_non_atomically(vec![put]).await.unwrap();
}

fn record(name: &str) -> CollectionInfo {
    let schema = CollectionSchema { name: name.into(), ..Default::default() };
    CollectionInfo { id: ID, schema, ..Default::default() }
}

async fn milvus_2_3_loads_as_its_api_described_it(site: Site) {
    Fixture::MILVUS_2_3.restore(&site.kv().await).await;
    let state = Rig::open(&site).await.state();
    for expected in Fixture::MILVUS_2_3.json("expected.json")["collections"].as_array().unwrap() {
        let [database, name] = ["db", "name"].map(|key| expected[key].as_str().unwrap());
        let found = state.by_name(database, name).unwrap();
        assert_eq!(expected["id"], found.id().0);
        assert_eq!(expected["shards"], found.record().shards_num);
        let channels: Vec<_> = found.channels().iter().map(|channel| channel.as_str()).collect();
        assert_eq!(expected["virtual_channels"].as_array().unwrap(), &channels);
        for channel in found.channels() {
            assert_eq!(state.by_channel(channel), Some(found));
            assert_eq!(state.start_position(channel).unwrap().msg_id.0.len(), 8);
        }

        let partitions = found.live_partitions();
        let partitions = partitions.map(|info| (&info.partition_name, info.partition_id.0));
        let listed = expected["partitions"].as_object().unwrap().iter();
        let listed = listed.map(|(name, id)| (name, id.as_i64().unwrap()));
        assert_eq!(partitions.collect::<BTreeMap<_, _>>(), listed.collect());

        // The API hides the system fields and the dynamic one.
        let (schema, listed) = (found.schema(), &expected["schema"]);
        assert_eq!(listed["enable_dynamic_field"], schema.enable_dynamic_field);
        let fields: Vec<_> = schema.fields[2..].iter().filter(|field| !field.is_dynamic).collect();
        let listed = listed["fields"].as_array().unwrap();
        assert_eq!(fields.len(), listed.len());
        for (field, listed) in fields.iter().zip(listed) {
            assert_eq!(listed["fieldID"], field.field_id.0);
            assert_eq!(listed["name"], field.name);
            assert_eq!(listed["is_primary_key"], field.is_primary_key);
            assert_eq!(listed["data_type"], field.data_type.to_string());
            assert_eq!(listed["element_type"], field.element_type.to_string());
            for pair in listed["type_params"].as_array().unwrap() {
                let value = KeyValuePair::find(&field.type_params, pair["key"].as_str().unwrap());
                assert_eq!(value, pair["value"].as_str());
            }
        }
    }
    assert_eq!((state.iter().count(), state.live().count()), (4, 3));
    let dropped = state.require(CollectionId(471619722319495233)).unwrap();
    assert_eq!((dropped.name(), dropped.state()), ("dropped", CollectionState::Dropping));
    let string_keys = state.by_name("default", "string_keys").unwrap();
    let gone = string_keys.partition(PartitionId(471619722319495222)).unwrap();
    assert_eq!(gone.state, PartitionState::Dropping);
}

async fn a_created_collection_has_the_records_that_milvus_wrote(site: Site) {
    Fixture::MILVUS_2_3.restore(&site.kv().await).await;
    let rig = Rig::open(&site).await;
    let (before, keys) = (rig.state(), rig.keys("meta/root-coord/").await);
    let real = before.by_name("default", "indexed").unwrap();
    let (id, partition) = (real.id(), real.partitions().next().unwrap().partition_id);
    rig.commit(|tx| tx.drop_collection(id).and_then(|()| tx.remove(id))).await;

    let user_fields = real.schema().fields[2..].to_vec();
    let mut copy =
        NewCollection::new(id, "indexed", user_fields, real.channels().to_vec(), partition);
    copy.start_positions = real.record().start_positions.clone();
    copy.create_time = Some(real.record().create_time);
    copy.schema.enable_dynamic_field = true;
    rig.commit(|tx| tx.add(copy)).await;
    assert_eq!(rig.state().changes_since(&before), []);
    assert_eq!(rig.keys("meta/root-coord/").await, keys);
}

async fn modern_records_load_and_tombstones_can_be_removed(site: Site) {
    Fixture::MODERN.restore(&site.kv().await).await;
    let mut rig = Rig::open(&site).await;
    let state = rig.state();
    for expected in Fixture::MODERN.json("expected.json")["collections"].as_array().unwrap() {
        let found = state.by_name("default", expected["name"].as_str().unwrap()).unwrap();
        assert_eq!(expected["id"], found.id().0);
        assert_eq!(expected["channel"], found.channels()[0].as_str());
        assert_eq!(found.property("collection.ttl.seconds"), Some("0"));
        assert!(found.schema().primary_key().is_some());
    }
    let buried = CollectionId(469260409241604036);
    assert_eq!((state.iter().count(), state.get(buried)), (2, None));
    assert_eq!(state.remnants().collect::<Vec<_>>(), [buried]);
    rig.prove(|tx| tx.remove(buried)).await;
    assert_eq!(rig.keys(keys::COLLECTION).await.len(), 2);
    assert_eq!(rig.state().changes_since(&state), []);
}

async fn a_record_under_a_database_wins_over_a_legacy_one(site: Site) {
    plant(&site, keys::LEGACY_COLLECTION, "1", record("old").encode()).await;
    plant(&site, keys::DATABASE, "2", keys::TOMBSTONE.into()).await;
    plant(&site, "meta/root-coord/collection-alias/", "1", vec![0xFF]).await;
    let mut rig = Rig::open(&site).await;
    assert_eq!(rig.state().by_name("default", "old").unwrap().database_id(), DatabaseId::DEFAULT);
    rig.prove(|tx| tx.set_properties(ID, [KeyValuePair::new("ttl", "1")])).await;
    assert!(rig.keys(keys::COLLECTION).await.is_empty());

    let newer = record("new").encode();
    let mut state = rig.state();
    state.apply(&format!("{}1/1", keys::COLLECTION), Some(&newer)).unwrap();
    assert_eq!(state.collection_names(ID), Some(("default", "new")));
    assert_eq!(state.by_name("default", "old"), None);
    state.apply(&format!("{}1/1", keys::COLLECTION), Some(keys::TOMBSTONE)).unwrap();
    assert_eq!(state.collection_names(ID), Some(("default", "old")));
}

async fn an_inline_record_is_served_and_can_gain_partitions(site: Site) {
    let mut inline = record("old");
    inline.schema.fields = new(1, "old").schema.fields;
    inline.partition_ids = vec![PartitionId(2), PartitionId(3)];
    inline.partition_names = vec!["_default".into(), "red".into()];
    plant(&site, keys::LEGACY_COLLECTION, "1", inline.encode()).await;
    plant(&site, keys::FIELD, "1/999", vector(999, "hidden").encode()).await;
    let mut rig = Rig::open(&site).await;
    assert_eq!(**rig.state().require(ID).unwrap().schema(), inline.schema);
    assert!(rig.state().is_partition_live(ID, PartitionId(3)));

    rig.prove(|tx| tx.add_partition(ID, PartitionId(4), "blue")).await;
    let state = rig.state();
    let moved = state.require(ID).unwrap();
    assert_eq!((&**moved.schema(), moved.record()), (&inline.schema, &record("old")));
    assert_eq!(moved.live_partitions().count(), 3);
}

async fn remnants_are_neither_served_nor_inherited(site: Site) {
    plant(&site, keys::FIELD, "1/999", vector(999, "stale").encode()).await;
    plant(&site, keys::PARTITION, "1/7", keys::TOMBSTONE.into()).await;
    // The new collection has this very field, so its key needs no write.
    plant(&site, keys::FIELD, "1/101", vector(101, "vector").encode()).await;
    let mut rig = Rig::open(&site).await;
    assert_fails!(rig.state().require(ID), NotFound);
    assert_eq!(rig.state().remnants().collect::<Vec<_>>(), [ID]);
    rig.prove(|tx| tx.remove_partition(ID, PartitionId(7))).await;
    rig.prove(|tx| tx.add(new(1, "books"))).await;
    assert_eq!(rig.state().require(ID).unwrap().schema().fields.len(), 4);
}

async fn unknown_fields_and_states_survive(site: Site) {
    let field_1000 = [0xC0, 0x3E, 42];
    let partition = |id, state| {
        let info = PartitionInfo { partition_id: PartitionId(id), state, ..Default::default() };
        [&info.encode()[..], &field_1000].concat()
    };
    plant(&site, keys::COLLECTION, "1/1", [&record("c").encode()[..], &field_1000].concat()).await;
    plant(&site, keys::PARTITION, "1/2", partition(2, PartitionState::Creating)).await;
    plant(&site, keys::PARTITION, "1/3", partition(3, PartitionState(77))).await;
    let rig = Rig::open(&site).await;
    let result = rig.commit_nothing(|tx| tx.drop_partition(ID, PartitionId(3))).await;
    assert_fails!(result, IllegalTransition);
    rig.commit(|tx| {
        tx.set_properties(ID, [KeyValuePair::new("ttl", "1")])?;
        tx.drop_partition(ID, PartitionId(2))?;
        tx.drop_collection(ID)
    })
    .await;

    let state = rig.reopen().await.state();
    let found = state.require(ID).unwrap();
    assert_eq!(found.record().unknown.as_bytes(), field_1000);
    let stored = |id| found.partition(PartitionId(id)).unwrap().encode();
    assert_eq!(stored(2), partition(2, PartitionState::Dropping));
    assert_eq!(stored(3), partition(3, PartitionState(77)));
}

async fn a_value_under_the_wrong_key_fails_the_open(site: Site) {
    plant(&site, keys::FIELD, "1/100", vector(101, "misplaced").encode()).await;
    assert_fails!(CollectionMeta::open(site.kv().await).await, Corrupt);
}

#[test]
fn the_state_does_not_depend_on_the_order_of_keys() {
    let prefixes = CollectionMeta::prefixes(segmeta_store::Scope::All);
    let mut pairs: Vec<_> = (Fixture::MILVUS_2_3.writes().into_iter())
        .map(|write| (String::from_utf8_lossy(&write.key["by-dev/".len()..]).into_owned(), write))
        .filter(|(key, _)| prefixes.iter().any(|prefix| key.starts_with(prefix)))
        .collect();
    let mut first = None;
    for seed in 0..5 {
        fastrand::Rng::with_seed(seed).shuffle(&mut pairs);
        let mut state = CollectionMeta::default();
        pairs.iter().for_each(|(key, write)| state.apply(key, write.value.as_deref()).unwrap());
        assert_eq!(state.iter().count(), 4);
        assert_eq!(first.get_or_insert_with(|| state.clone()), &state);
        pairs.iter().for_each(|(key, _)| state.apply(key, None).unwrap());
        assert_eq!(state, CollectionMeta::default());
    }
}
