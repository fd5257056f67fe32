//! Creating, altering and dropping indexes.

use futures::future::join_all;
use segmeta_model::keys;
use segmeta_testkit::{START, Site, assert_fails, on_each_backend};

use super::*;

on_each_backend!(
    a3_a4_a5_b4_c2_e4_every_update_survives_faults_and_repeats,
    bad_input_changes_nothing,
    c4_sixteen_callers_create_one_index,
    requests_match_by_their_parameters,
    a_json_field_takes_one_index_for_each_path,
);

async fn a3_a4_a5_b4_c2_e4_every_update_survives_faults_and_repeats(site: Site) {
    let mut rig = Rig::open(&site).await;
    assert_eq!(rig.prove(|tx| tx.create(definition(1))).await, INDEX);
    let stamped = FieldIndex { create_time: START.timestamp(), ..definition(1) };
    assert_eq!(rig.state().definition(INDEX), Some(&stamped));

    let on_disk = |rig: &Rig, fields: &[FieldId]| rig.state().are_all_on_disk(COLLECTION, fields);
    assert!(on_disk(&rig, &[]) && !on_disk(&rig, &[FieldId(101)]));
    let params = pairs(&[("index_type", "DISKANN")]);
    rig.prove(|tx| tx.alter(INDEX, |info| info.index_params = params.clone())).await;
    assert!(on_disk(&rig, &[FieldId(101)]) && !on_disk(&rig, &[FieldId(101), FieldId(102)]));

    rig.prove(|tx| tx.drop_index(INDEX)).await;
    assert!(!on_disk(&rig, &[FieldId(101)]));
    rig.prove(|tx| tx.create(definition_with(1, |info| info.index_id = IndexId(2)))).await;
    rig.commit(|tx| tx.create(definition(3))).await;
    let state = rig.state();
    assert_eq!(index_ids(state.definitions_by_name(COLLECTION, "index_1")), [2].into());
    assert_eq!(index_ids(state.definitions_by_name(COLLECTION, "")), [2, 3].into());
    assert_eq!(index_ids(state.deleted_definitions(COLLECTION)), [1].into());

    rig.prove(|tx| tx.drop_indexes(COLLECTION)).await;
    rig.prove(|tx| tx.remove_definition(INDEX)).await;
    assert_eq!(index_ids(rig.state().all_deleted_definitions()), [2, 3].into());
}

async fn bad_input_changes_nothing(site: Site) {
    let rig = Rig::open(&site).await;
    for bad in [
        definition(0),
        definition_with(1, |info| info.collection_id = CollectionId(-1)),
        definition_with(1, |info| info.field_id = FieldId(0)),
        definition_with(1, |info| info.index_name.clear()),
        FieldIndex { deleted: true, ..definition(1) },
    ] {
        assert_fails!(rig.commit_nothing(|tx| tx.create(bad)).await, Invalid);
    }
    assert_fails!(rig.commit_nothing(|tx| tx.alter(INDEX, |_| ())).await, NotFound);
    rig.commit_nothing(|tx| tx.drop_index(INDEX)).await.unwrap();

    rig.commit(|tx| tx.create(definition(1))).await;
    for rival in [
        definition_with(2, |info| info.index_name = "index_1".into()),
        definition_with(2, |info| info.field_id = FieldId(101)),
        definition_with(2, |info| info.index_id = INDEX),
        definition_with(1, |info| info.collection_id = CollectionId(2)),
    ] {
        assert_fails!(rig.commit_nothing(|tx| tx.create(rival)).await, Conflict);
    }
    let changes: [fn(&mut IndexInfo); 4] = [
        |info| info.index_name.push('x'),
        |info| info.field_id.0 += 1,
        |info| info.collection_id.0 += 1,
        |info| info.index_params = pairs(&[("json_path", "a")]),
    ];
    for change in changes {
        assert_fails!(rig.commit_nothing(|tx| tx.alter(INDEX, change)).await, Invalid);
    }

    rig.commit(|tx| tx.drop_index(INDEX)).await;
    assert_fails!(rig.commit_nothing(|tx| tx.alter(INDEX, |_| ())).await, Conflict);
    assert_fails!(rig.commit_nothing(|tx| tx.create(definition(1))).await, Conflict);
}

async fn c4_sixteen_callers_create_one_index(site: Site) {
    let rig = Rig::open(&site).await;
    let runtime = tokio::runtime::Handle::current();
    let start = std::sync::Arc::new(std::sync::Barrier::new(16));
    let callers = (1..=16).map(|id| {
        let (meta, runtime, start) = (rig.meta.clone(), runtime.clone(), start.clone());
        let request = definition_with(1, |info| info.index_id = IndexId(id));
        tokio::task::spawn_blocking(move || {
            start.wait();
            runtime.block_on(meta.commit(|tx| tx.create(request))).unwrap().0
        })
    });
    let answers: BTreeSet<i64> = join_all(callers).await.into_iter().map(Result::unwrap).collect();

    assert_eq!(answers.len(), 1);
    assert_eq!(index_ids(rig.state().definitions()), answers);
    assert_eq!(rig.keys(keys::INDEX).await.len(), 1);
}

async fn requests_match_by_their_parameters(site: Site) {
    type Params<'a> = &'a [(&'a str, &'a str)];
    let (hnsw, auto) = (("index_type", "HNSW"), ("index_type", "AUTOINDEX"));
    let (l2, ip, mmap) = (("metric_type", "L2"), ("metric_type", "IP"), ("mmap.enabled", "true"));
    let cases: [(Params, Params, bool); 9] = [
        (&[hnsw, l2], &[l2, hnsw], true),
        (&[hnsw, l2, mmap], &[hnsw, l2], true),
        (&[hnsw, mmap], &[hnsw, mmap], true),
        (&[hnsw], &[hnsw, mmap], false),
        (&[hnsw, l2], &[hnsw, ip], false),
        (&[hnsw, l2], &[hnsw], false),
        (&[auto, l2], &[auto], true),
        (&[auto, l2], &[auto, ip], false),
        (&[hnsw, l2], &[auto], false),
    ];
    let rig = Rig::open(&site).await;
    for (id, (stored, requested, is_same)) in (1..).zip(cases) {
        let with = |params| definition_with(id, |info| info.user_index_params = pairs(params));
        rig.commit(|tx| tx.create(with(stored))).await;
        let result = rig.commit_nothing(|tx| tx.create(with(requested))).await;
        assert_eq!(result.ok(), is_same.then_some(IndexId(id)), "{stored:?}, {requested:?}");
    }

    let wider = definition_with(1, |info| info.type_params = pairs(&[("dim", "16")]));
    assert_eq!(rig.state().find_same(&wider.index_info), None);
    let bare = |kind| {
        definition_with(20, |info| {
            (info.index_params, info.user_index_params) = (pairs(&[("index_type", kind)]), vec![]);
        })
    };
    rig.commit(|tx| tx.create(bare("HNSW"))).await;
    rig.commit_nothing(|tx| tx.create(bare("HNSW"))).await.unwrap();
    assert_fails!(rig.commit_nothing(|tx| tx.create(bare("FLAT"))).await, Conflict);
}

async fn a_json_field_takes_one_index_for_each_path(site: Site) {
    let rig = Rig::open(&site).await;
    let on_path = |id, path| {
        definition_with(id, |info| {
            info.field_id = FieldId(101);
            info.index_params = pairs(&[("json_path", path)]);
        })
    };
    rig.commit(|tx| tx.create(on_path(1, "a")).and(tx.create(on_path(2, "b")))).await;
    assert_fails!(rig.commit_nothing(|tx| tx.create(on_path(3, "a"))).await, Conflict);
    assert_fails!(rig.commit_nothing(|tx| tx.create(on_path(1, "c"))).await, Conflict);
    assert_eq!(rig.state().definitions_by_field(COLLECTION, FieldId(101)).count(), 2);
}
