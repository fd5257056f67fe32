//! How a request compares with the definitions that exist.

use std::collections::BTreeSet;

use futures::future::join_all;
use segmeta_model::{FieldId, IndexId, keys};
use segmeta_store::Result;
use segmeta_testkit::{Site, assert_fails, on_each_backend};

use crate::{COLLECTION, Rig, definition_with, index_ids, pairs};

on_each_backend!(
    sixteen_callers_create_one_index,
    requests_match_by_their_parameters,
    a_json_field_takes_one_index_for_each_path,
);

async fn sixteen_callers_create_one_index(site: Site) {
    let rig = Rig::open(&site).await;
    let runtime = tokio::runtime::Handle::current();
    let start = std::sync::Arc::new(std::sync::Barrier::new(16));
    let callers = (1..=16).map(|id| {
        let (meta, runtime, start) = (rig.meta.clone(), runtime.clone(), start.clone());
        let request = definition_with(1, |info| info.index_id = IndexId(id));
        tokio::task::spawn_blocking(move || {
            start.wait();
            runtime.block_on(meta.commit(|tx| tx.add_definition(request))).unwrap().0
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
        rig.commit(|tx| tx.add_definition(with(stored))).await;
        let result = rig.commit_nothing(|tx| tx.add_definition(with(requested))).await;
        assert_eq!(result.ok(), is_same.then_some(IndexId(id)), "{stored:?}, {requested:?}");
    }

    let wider = definition_with(1, |info| info.type_params = pairs(&[("dim", "16")]));
    assert_eq!(rig.state().find_same(&wider.index_info), None);
    let bare = |kind| {
        definition_with(20, |info| {
            (info.index_params, info.user_index_params) = (pairs(&[("index_type", kind)]), vec![]);
        })
    };
    rig.commit(|tx| tx.add_definition(bare("HNSW"))).await;
    rig.commit_nothing(|tx| tx.add_definition(bare("HNSW"))).await.unwrap();
    assert_fails!(rig.commit_nothing(|tx| tx.add_definition(bare("FLAT"))).await, Conflict);
}

async fn a_json_field_takes_one_index_for_each_path(site: Site) {
    let rig = Rig::open(&site).await;
    let on_path = |id, path| {
        definition_with(id, |info| {
            info.field_id = FieldId(101);
            info.index_params = pairs(&[("json_path", path)]);
        })
    };
    rig.commit(|tx| tx.add_definition(on_path(1, "a")).and(tx.add_definition(on_path(2, "b"))))
        .await;
    assert_fails!(rig.commit_nothing(|tx| tx.add_definition(on_path(3, "a"))).await, Conflict);
    assert_fails!(rig.commit_nothing(|tx| tx.add_definition(on_path(1, "c"))).await, Conflict);
    assert_eq!(rig.state().definitions_by_field(COLLECTION, FieldId(101)).count(), 2);
}
