//! Each update, against store faults and repeats, and the queries that show it.

use segmeta_index::{BuildOutput, IndexMeta};
use segmeta_model::{
    Attempt, BuildId, FieldId, FieldIndex, IndexId, IndexState, NodeId, SegmentIndex, keys,
};
use segmeta_store::Store;
use segmeta_testkit::{START, Site, on_each_backend};

use crate::{
    COLLECTION, ID, INDEX, Rig, build, definition, definition_with, ids, index_ids, pairs, populate,
};

on_each_backend!(
    every_update_of_a_build_survives_faults_and_repeats,
    similar_ids_are_kept_apart,
    every_update_of_a_definition_survives_faults_and_repeats,
);

async fn every_update_of_a_build_survives_faults_and_repeats(site: Site) {
    let mut rig = Rig::open(&site).await;
    rig.commit(|tx| tx.add_definition(definition(1))).await;
    rig.prove(|tx| tx.add_build(SegmentIndex { state: IndexState::Failed, ..build(1, 1, 1) }))
        .await;
    let attempt = rig.prove_once(|tx| tx.job(ID).next_attempt()).await;
    rig.prove(|tx| tx.job(ID).assign(attempt, NodeId(3))).await;
    rig.prove(|tx| tx.job(ID).requeue(attempt)).await;
    let attempt = Attempt(attempt.0 + 1);
    assert!(!rig.state().files_are_settled(ID));
    let output = BuildOutput {
        index_file_keys: vec!["HNSW_0".into()],
        serialize_size: 10,
        mem_size: 20,
        current_index_version: 6,
        current_scalar_index_version: 2,
    };
    rig.prove(|tx| tx.job(ID).finish(attempt, output.clone())).await;
    rig.commit_nothing(|tx| tx.add_build(build(1, 1, 1))).await.unwrap();

    let finished = SegmentIndex {
        state: IndexState::Finished,
        index_version: Attempt(2),
        node_id: NodeId(3),
        index_file_keys: output.index_file_keys,
        serialize_size: 10,
        mem_size: 20,
        current_index_version: 6,
        current_scalar_index_version: 2,
        create_time: START.seconds().0 as u64,
        finished_time: START.seconds(),
        ..build(1, 1, 1)
    };
    assert_eq!(rig.state().builds_by_node(NodeId(3)).collect::<Vec<_>>(), [&finished]);
    assert!(rig.state().files_are_settled(ID));
    rig.prove(|tx| tx.cancel_build(ID)).await;
    assert_eq!(rig.state().builds_by_node(NodeId(3)).count(), 0);
    rig.prove(|tx| tx.remove_build(ID)).await;
    rig.prove(|tx| tx.add_build(build(1, 1, 1))).await;
    rig.prove(|tx| tx.job(ID).fail(Attempt(0), "no memory")).await;
    assert_eq!(rig.state().require_build(ID).unwrap().fail_reason, "no memory");
}

async fn similar_ids_are_kept_apart(site: Site) {
    let rig = Rig::open(&site).await;
    rig.commit(|tx| [1, 10, 100].into_iter().try_for_each(|number| populate(tx, number))).await;
    let builder = Store::builder().with::<IndexMeta>();
    let one = builder.open_collection(rig.kv.clone(), COLLECTION).await.unwrap().snapshot();
    let one = one.get::<IndexMeta>().unwrap();
    assert_eq!((index_ids(one.definitions()), ids(one.builds())), ([1].into(), [1].into()));

    rig.commit(|tx| tx.remove_definition(IndexId(10)).and(tx.remove_build(BuildId(10)))).await;
    let paths = |prefix, paths: [&str; 2]| paths.map(|path| format!("meta/{prefix}/{path}"));
    assert_eq!(rig.keys(keys::INDEX).await, paths("field-index", ["1/1", "100/100"]));
    assert_eq!(rig.keys(keys::BUILD).await, paths("segment-index", ["1/2/1/1", "100/2/100/100"]));
}

async fn every_update_of_a_definition_survives_faults_and_repeats(site: Site) {
    let mut rig = Rig::open(&site).await;
    assert_eq!(rig.prove(|tx| tx.add_definition(definition(1))).await, INDEX);
    let stamped = FieldIndex { create_time: START.timestamp(), ..definition(1) };
    assert_eq!(rig.state().definition(INDEX), Some(&stamped));

    let on_disk = |rig: &Rig, fields: &[FieldId]| rig.state().are_all_on_disk(COLLECTION, fields);
    assert!(on_disk(&rig, &[]) && !on_disk(&rig, &[FieldId(101)]));
    let params = pairs(&[("index_type", "DISKANN")]);
    rig.prove(|tx| tx.update_definition(INDEX, |info| info.index_params = params.clone())).await;
    assert!(on_disk(&rig, &[FieldId(101)]) && !on_disk(&rig, &[FieldId(101), FieldId(102)]));

    rig.prove(|tx| tx.drop_definition(INDEX)).await;
    assert!(!on_disk(&rig, &[FieldId(101)]));
    rig.prove(|tx| tx.add_definition(definition_with(1, |info| info.index_id = IndexId(2)))).await;
    rig.commit(|tx| tx.add_definition(definition(3))).await;
    let state = rig.state();
    assert_eq!(state.definition_by_name(COLLECTION, "index_1"), state.definition(IndexId(2)));
    assert_eq!(state.definition_by_name(COLLECTION, ""), None);
    assert_eq!(index_ids(state.live_definitions(COLLECTION)), [2, 3].into());
    assert_eq!(index_ids(state.dropped_definitions(COLLECTION)), [1].into());

    rig.prove(|tx| tx.drop_definitions(COLLECTION)).await;
    rig.prove(|tx| tx.remove_definition(INDEX)).await;
    assert_eq!(index_ids(rig.state().all_dropped_definitions()), [2, 3].into());
}
