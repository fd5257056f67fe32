//! Builds, and what they say about a segment.

use segmeta_index::{IndexChange, Progress};
use segmeta_model::{IndexState, NodeId, Stored, keys};
use segmeta_store::{Change, MetaStore, Store};
use segmeta_testkit::{START, Site, assert_fails, on_each_backend};

use super::*;

on_each_backend!(
    a3_a4_a5_b4_c2_e4_every_update_survives_faults_and_repeats,
    c4_bad_input_changes_nothing,
    b1_g2_an_index_with_a_thousand_builds_goes_in_one_commit,
    b5_similar_ids_are_kept_apart,
    readiness_needs_live_definitions_and_uncancelled_builds,
    changes_name_definitions_and_builds,
);

const ID: BuildId = BuildId(1);
const SEGMENT: SegmentId = SegmentId(1);

async fn a3_a4_a5_b4_c2_e4_every_update_survives_faults_and_repeats(site: Site) {
    let mut rig = Rig::open(&site).await;
    rig.commit(|tx| tx.create(definition(1))).await;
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

async fn c4_bad_input_changes_nothing(site: Site) {
    let rig = Rig::open(&site).await;
    assert_fails!(rig.commit_nothing(|tx| tx.add_build(build(1, 1, 1))).await, NotFound);
    assert_fails!(rig.commit_nothing(|tx| tx.job(ID).next_attempt()).await, NotFound);
    rig.commit_nothing(|tx| tx.cancel_build(ID)).await.unwrap();

    rig.commit(|tx| populate(tx, 1)).await;
    rig.commit(|tx| tx.create(definition(2))).await;
    rig.commit(|tx| tx.create(definition(3)).and_then(|id| tx.drop_index(id))).await;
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

async fn b1_g2_an_index_with_a_thousand_builds_goes_in_one_commit(site: Site) {
    let rig = Rig::open(&site).await;
    rig.commit(|tx| tx.create(definition(1))).await;
    rig.commit(|tx| (1..=1000).try_for_each(|id| tx.add_build(build(id, id, 1)))).await;
    let rig = rig.reopen().await;
    rig.commit(|tx| {
        tx.remove_definition(INDEX)?;
        ids(tx.builds_by_index(INDEX)).into_iter().try_for_each(|id| tx.remove_build(BuildId(id)))
    })
    .await;
    assert_eq!(rig.reopen().await.state(), IndexMeta::default());
}

async fn b5_similar_ids_are_kept_apart(site: Site) {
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

async fn readiness_needs_live_definitions_and_uncancelled_builds(site: Site) {
    let rig = Rig::open(&site).await;
    let progress = |index, expected: Progress<'_>, state| {
        assert_eq!(rig.state().progress(COLLECTION, SEGMENT, IndexId(index)), expected);
        assert_eq!(expected.state(), state);
    };
    let indexed = |fields: &[FieldId]| rig.state().is_indexed(COLLECTION, SEGMENT, fields);
    let missing = || index_ids(rig.state().missing_builds(COLLECTION, SEGMENT));
    let fully = || rig.state().is_fully_indexed(COLLECTION, SEGMENT);
    let both = [FieldId(101), FieldId(102)];

    progress(1, Progress::NoDefinitions, IndexState::None);
    assert!(fully() && !indexed(&[]));
    rig.commit(|tx| tx.create(definition(1)).and(tx.create(definition(2)))).await;
    progress(9, Progress::NoBuilds, IndexState::Unissued);
    rig.commit(|tx| tx.add_build(build(1, 1, 1))).await;
    progress(9, Progress::NotLive, IndexState::None);
    progress(2, Progress::NoBuild, IndexState::Unissued);
    assert!(!indexed(&both[..1]) && missing() == [2].into());

    rig.commit(|tx| finish(tx, 1, 0)).await;
    progress(1, Progress::Build(rig.state().build(ID).unwrap()), IndexState::Finished);
    assert!(indexed(&both[..1]) && !indexed(&both) && !fully());
    rig.commit(|tx| tx.add_build(build(2, 1, 2)).and(finish(tx, 2, 0))).await;
    assert!(indexed(&both) && fully());
    rig.commit(|tx| tx.cancel_build(ID)).await;
    assert!(!indexed(&both) && !fully() && missing() == [1].into());

    // Removing the cancelled build must not take its successor's place with it.
    rig.commit(|tx| tx.add_build(build(3, 1, 1)).and(finish(tx, 3, 0))).await;
    rig.commit(|tx| tx.remove_build(ID)).await;
    assert!(indexed(&both));
    assert_eq!(ids(rig.state().current_builds(COLLECTION, SEGMENT)), [2, 3].into());

    rig.commit(|tx| tx.drop_indexes(COLLECTION)).await;
    progress(1, Progress::NotLive, IndexState::None);
    assert!(!indexed(&both[..1]));
    assert_eq!(rig.state().missing_builds(COLLECTION, SegmentId(9)).count(), 0);
}

async fn changes_name_definitions_and_builds(site: Site) {
    let rig = Rig::open(&site).await;
    rig.commit(|tx| populate(tx, 1)).await;
    let before = rig.state();
    rig.commit(|tx| tx.drop_index(INDEX).and(tx.remove_build(ID))).await;
    assert!(matches!(
        &rig.state().changes_since(&before)[..],
        [IndexChange::Definition(Change::Updated { after, .. }), IndexChange::Build(Change::Removed(old))]
            if after.deleted && old.build_id == ID
    ));
}

#[test]
fn twin_builds_count_once_in_any_order() {
    let states = [IndexState::Finished, IndexState::Finished, IndexState(42), IndexState::Failed];
    let mut stored: Vec<(String, Vec<u8>)> = (1..)
        .zip(states)
        .map(|(id, state)| {
            let twin = SegmentIndex { state, serialize_size: 5, ..build(id, 1, 1) };
            (format!("{}1/2/1/{id}", keys::BUILD), twin.encode())
        })
        .chain([1, 2].map(|id| (format!("{}1/{id}", keys::INDEX), definition(id).encode())))
        .collect();
    let mut loader = IndexMeta::loader();
    stored.iter().for_each(|(key, value)| loader.add(key, value).unwrap());
    let loaded = loader.finish();
    assert_eq!(loaded.current_build(SEGMENT, INDEX).unwrap().build_id, BuildId(2));
    assert!(loaded.is_indexed(COLLECTION, SEGMENT, &[FieldId(101)]));
    assert!(!loaded.is_indexed(COLLECTION, SEGMENT, &[FieldId(101), FieldId(102)]));

    for seed in 0..10 {
        fastrand::Rng::with_seed(seed).shuffle(&mut stored);
        let mut state = IndexMeta::default();
        stored.iter().for_each(|(key, value)| state.apply(key, Some(value)).unwrap());
        // Neither a bad value nor the delete of another key that ends in the same id has an effect.
        assert!(state.apply(&stored[0].0, Some(&[0xFF])).is_err());
        state.apply(&format!("{}1/2/9/1", keys::BUILD), None).unwrap();
        assert_eq!(state, loaded);
    }
}
