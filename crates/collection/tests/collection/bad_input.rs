//! What is refused, and changes nothing.

use segmeta_collection::NewCollection;
use segmeta_model::{CollectionId, DataType, DatabaseId, FieldId, KeyValuePair, PartitionId};
use segmeta_testkit::{Site, assert_fails, on_each_backend};

use crate::{ID, RED, Rig, new, with_everything};

on_each_backend!(
    bad_requests_to_create_change_nothing,
    conflicts_and_illegal_transitions_change_nothing,
);

async fn bad_requests_to_create_change_nothing(site: Site) {
    let rig = Rig::open(&site).await;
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
        assert_fails!(rig.commit_nothing(|tx| tx.add(request)).await, Invalid);
    }
    let mut slash = new(1, "books");
    slash.channels = vec!["a/b".into()];
    assert_fails!(rig.commit_nothing(|tx| tx.add(slash)).await, InvalidChannel);
    assert_fails!(rig.commit_nothing(|tx| tx.add(with_everything())).await, NotFound);
    for (id, name) in [(0, "shop"), (1, "shop"), (2, "default"), (2, "")] {
        let result = rig.commit_nothing(|tx| tx.add_database(DatabaseId(id), name)).await;
        assert_fails!(result, Invalid);
    }
}

async fn conflicts_and_illegal_transitions_change_nothing(site: Site) {
    let rig = Rig::open(&site).await;
    macro_rules! refused {
        ($variant:ident, $($call:tt)+) => {
            assert_fails!(rig.commit_nothing(|tx| tx.$($call)+).await, $variant)
        };
    }
    let on_plain = |id, name| {
        let mut request = new(id, name);
        request.channels = vec!["plain".into()];
        request
    };
    refused!(NotFound, drop_collection(ID));
    refused!(NotFound, add_partition(ID, RED, "red"));
    refused!(NotFound, set_properties(ID, []));

    rig.commit(|tx| tx.add_database(DatabaseId(2), "shop")).await;
    rig.commit(|tx| tx.add(on_plain(1, "books"))).await;
    refused!(Conflict, add_database(DatabaseId(3), "shop"));
    refused!(Conflict, add_database(DatabaseId(2), "mall"));
    refused!(Conflict, add(on_plain(1, "films")));
    refused!(Conflict, add(new(2, "books")));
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
    refused!(Conflict, add(on_plain(2, "films")));
    let mut in_shop = new(3, "books");
    in_shop.database = DatabaseId(2);
    rig.commit(|tx| tx.add(new(2, "books"))).await;
    rig.commit(|tx| tx.add(in_shop)).await;
    assert_eq!(rig.state().by_name_in_any_database("books").count(), 2);
    assert_eq!(rig.state().by_database(DatabaseId::DEFAULT).count(), 2);
}
