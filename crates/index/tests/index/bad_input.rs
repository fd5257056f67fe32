//! What is refused, and changes nothing.

use segmeta_model::{
    Attempt, BuildId, CollectionId, FieldId, FieldIndex, IndexInfo, NodeId, PartitionId,
    SegmentIndex, Stored, keys,
};
use segmeta_testkit::{Site, assert_fails, on_each_backend};

use crate::{ID, INDEX, Rig, build, definition, definition_with, finish, pairs, populate};

on_each_backend!(bad_builds_change_nothing, bad_definitions_change_nothing);

async fn bad_builds_change_nothing(site: Site) {
    let rig = Rig::open(&site).await;
    assert_fails!(rig.commit_nothing(|tx| tx.add_build(build(1, 1, 1))).await, NotFound);
    assert_fails!(rig.commit_nothing(|tx| tx.job(ID).next_attempt()).await, NotFound);
    assert_fails!(rig.commit_nothing(|tx| tx.cancel_build(ID)).await, NotFound);

    rig.commit(|tx| populate(tx, 1)).await;
    rig.commit(|tx| tx.add_definition(definition(2))).await;
    rig.commit(|tx| tx.add_definition(definition(3)).and_then(|id| tx.drop_definition(id))).await;
    for bad in [
        build(0, 2, 1),
        build(2, -1, 1),
        build(2, 2, 0),
        SegmentIndex { partition_id: PartitionId::ALL, ..build(2, 2, 1) },
        SegmentIndex { num_rows: -1, ..build(2, 2, 1) },
        SegmentIndex { deleted: true, ..build(2, 2, 1) },
    ] {
        assert_fails!(rig.commit_nothing(|tx| tx.add_build(bad)).await, Invalid);
    }
    for rival in [
        build(1, 2, 1),
        build(1, 1, 2),
        build(2, 1, 1),
        build(2, 2, 3),
        SegmentIndex { collection_id: CollectionId(2), ..build(2, 2, 1) },
        SegmentIndex { partition_id: PartitionId(9), ..build(2, 1, 2) },
    ] {
        assert_fails!(rig.commit_nothing(|tx| tx.add_build(rival)).await, Conflict);
    }

    let attempt = rig.commit(|tx| tx.job(ID).next_attempt()).await;
    assert_fails!(rig.commit_nothing(|tx| finish(tx, 1, 0)).await, StaleAttempt);
    rig.commit(|tx| tx.cancel_build(ID)).await;
    assert_fails!(rig.commit_nothing(|tx| tx.job(ID).assign(attempt, NodeId(3))).await, Conflict);
    rig.commit(|tx| tx.add_build(build(2, 1, 1))).await;
    rig.commit(|tx| tx.job(BuildId(2)).fail(Attempt(0), "lost")).await;
    assert_fails!(rig.commit_nothing(|tx| finish(tx, 2, 0)).await, IllegalTransition);
}

async fn bad_definitions_change_nothing(site: Site) {
    let rig = Rig::open(&site).await;
    for bad in [
        definition(0),
        definition_with(1, |info| info.collection_id = CollectionId(-1)),
        definition_with(1, |info| info.field_id = FieldId(0)),
        definition_with(1, |info| info.index_name.clear()),
        FieldIndex { deleted: true, ..definition(1) },
    ] {
        assert_fails!(rig.commit_nothing(|tx| tx.add_definition(bad)).await, Invalid);
    }
    assert_fails!(rig.commit_nothing(|tx| tx.update_definition(INDEX, |_| ())).await, NotFound);
    assert_fails!(rig.commit_nothing(|tx| tx.drop_definition(INDEX)).await, NotFound);

    rig.commit(|tx| tx.add_definition(definition(1))).await;
    for rival in [
        definition_with(2, |info| info.index_name = "index_1".into()),
        definition_with(2, |info| info.field_id = FieldId(101)),
        definition_with(2, |info| info.index_id = INDEX),
        definition_with(1, |info| info.collection_id = CollectionId(2)),
    ] {
        assert_fails!(rig.commit_nothing(|tx| tx.add_definition(rival)).await, Conflict);
    }
    let changes: [fn(&mut IndexInfo); 4] = [
        |info| info.index_name.push('x'),
        |info| info.field_id.0 += 1,
        |info| info.collection_id.0 += 1,
        |info| info.index_params = pairs(&[("json_path", "a")]),
    ];
    for change in changes {
        assert_fails!(rig.commit_nothing(|tx| tx.update_definition(INDEX, change)).await, Invalid);
    }

    rig.commit(|tx| tx.drop_definition(INDEX)).await;
    assert_fails!(rig.commit_nothing(|tx| tx.update_definition(INDEX, |_| ())).await, Conflict);
    assert_fails!(rig.commit_nothing(|tx| tx.add_definition(definition(1))).await, Conflict);
}

#[test]
fn of_a_build_that_is_stored_twice_the_lower_key_counts() {
    segmeta_testkit::assert_first_copy_counts::<segmeta_index::IndexMeta>([7, 8, 9].map(
        |segment| {
            let copy = build(1, segment, 1);
            (format!("{}{}/2/{segment}/1", keys::BUILD, copy.collection_id), copy.encode())
        },
    ));
}
