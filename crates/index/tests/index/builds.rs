//! Builds, and what they say about a segment.

use std::assert_matches;

use segmeta_index::{IndexChange, IndexMeta, Readiness};
use segmeta_model::{BuildId, FieldId, IndexId, IndexState, SegmentId, SegmentIndex, Stored, keys};
use segmeta_store::{Change, MetaStore};
use segmeta_testkit::{Site, on_each_backend};

use crate::{COLLECTION, ID, INDEX, Rig, build, definition, finish, ids, index_ids, populate};

on_each_backend!(
    an_index_with_a_thousand_builds_goes_in_one_commit,
    readiness_needs_live_definitions_and_uncancelled_builds,
    changes_name_definitions_and_builds,
);

const SEGMENT: SegmentId = SegmentId(1);

async fn an_index_with_a_thousand_builds_goes_in_one_commit(site: Site) {
    let rig = Rig::open(&site).await;
    rig.commit(|tx| tx.add_definition(definition(1))).await;
    rig.commit(|tx| (1..=1000).try_for_each(|id| tx.add_build(build(id, id, 1)))).await;
    let rig = rig.reopen().await;
    rig.commit(|tx| {
        tx.remove_definition(INDEX)?;
        ids(tx.builds_by_index(INDEX)).into_iter().try_for_each(|id| tx.remove_build(BuildId(id)))
    })
    .await;
    assert_eq!(rig.reopen().await.state(), IndexMeta::default());
}

async fn readiness_needs_live_definitions_and_uncancelled_builds(site: Site) {
    let rig = Rig::open(&site).await;
    let readiness = |index, expected: Readiness<'_>, state| {
        assert_eq!(rig.state().readiness(COLLECTION, SEGMENT, IndexId(index)), expected);
        assert_eq!(expected.state(), state);
    };
    let indexed = |fields: &[FieldId]| rig.state().is_indexed(COLLECTION, SEGMENT, fields);
    let missing = || index_ids(rig.state().missing_builds(COLLECTION, SEGMENT));
    let fully = || rig.state().is_fully_indexed(COLLECTION, SEGMENT);
    let both = [FieldId(101), FieldId(102)];

    readiness(1, Readiness::NoDefinitions, IndexState::None);
    assert!(fully() && !indexed(&[]));
    rig.commit(|tx| tx.add_definition(definition(1)).and(tx.add_definition(definition(2)))).await;
    readiness(9, Readiness::NoBuilds, IndexState::Unissued);
    rig.commit(|tx| tx.add_build(build(1, 1, 1))).await;
    readiness(9, Readiness::NotLive, IndexState::None);
    readiness(2, Readiness::NoBuild, IndexState::Unissued);
    assert!(!indexed(&both[..1]) && missing() == [2].into());

    rig.commit(|tx| finish(tx, 1, 0)).await;
    readiness(1, Readiness::Build(rig.state().build(ID).unwrap()), IndexState::Finished);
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

    rig.commit(|tx| tx.drop_definitions(COLLECTION)).await;
    readiness(1, Readiness::NotLive, IndexState::None);
    assert!(!indexed(&both[..1]));
    assert_eq!(rig.state().missing_builds(COLLECTION, SegmentId(9)).count(), 0);
}

async fn changes_name_definitions_and_builds(site: Site) {
    let rig = Rig::open(&site).await;
    rig.commit(|tx| populate(tx, 1)).await;
    let before = rig.state();
    rig.commit(|tx| tx.drop_definition(INDEX).and(tx.remove_build(ID))).await;
    assert_matches!(&rig.state().changes_since(&before)[..],
        [IndexChange::Definition(Change::Updated { after, .. }), IndexChange::Build(Change::Removed(old))]
            if after.deleted && old.build_id == ID);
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
    let loader = IndexMeta::loader();
    for (key, value) in &stored {
        loader.add(&[(key, value)], &mut |key, reason| panic!("{key}: {reason}"));
    }
    let loaded = loader.finish(&mut |key, _| panic!("{key}"));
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
