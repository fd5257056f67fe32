//! What Milvus wrote, or can leave behind.

use segmeta_model::{CollectionId, FieldIndex, IndexState, KeyValuePair, SegmentId, SegmentIndex};
use segmeta_testkit::{Fixture, Site, on_each_backend};

use crate::{INDEX, Rig, ids};

on_each_backend!(milvus_2_3_loads_to_what_it_reported, modern_records_keep_unknown_fields);

async fn milvus_2_3_loads_to_what_it_reported(site: Site) {
    Fixture::MILVUS_2_3.restore(&site.kv().await).await;
    let rig = Rig::open(&site).await;
    let (state, expected) = (rig.state(), Fixture::MILVUS_2_3.json("expected.json"));
    let collections = expected["collections"].as_array().unwrap();
    assert_eq!(collections.len(), 3);
    for collection in collections {
        let id = CollectionId(collection["id"].as_i64().unwrap());
        let indexes = collection["indexes"].as_array().unwrap();
        let fields = collection["schema"]["fields"].as_array().unwrap();
        let segments = collection["segments"].as_array().unwrap().iter();
        let segments: Vec<_> =
            segments.map(|segment| SegmentId(segment["segmentID"].as_i64().unwrap())).collect();
        assert_eq!(state.live_definitions(id).count(), indexes.len());

        for index in indexes {
            let name = index["index_name"].as_str().unwrap();
            let stored = state.definition_by_name(id, name).unwrap();
            let info = &stored.index_info;
            let field = fields.iter().find(|field| field["name"] == index["field_name"]).unwrap();
            assert_eq!(index["indexID"], info.index_id.0);
            assert_eq!(field["fieldID"], info.field_id.0);
            for pair in index["params"].as_array().unwrap() {
                let value =
                    KeyValuePair::find(&info.user_index_params, pair["key"].as_str().unwrap());
                assert_eq!(value, pair["value"].as_str());
            }

            let builds = segments.iter().filter_map(|&id| state.current_build(id, info.index_id));
            assert_eq!(index["indexed_rows"], builds.map(|build| build.num_rows).sum::<i64>());
            assert!(segments.iter().all(|&segment| state.is_indexed(
                id,
                segment,
                &[info.field_id]
            )));

            let mut again = stored.clone();
            again.index_info.index_id = INDEX;
            assert_eq!(
                rig.commit_nothing(|tx| tx.add_definition(again)).await.unwrap(),
                info.index_id
            );
        }
        let size: u64 = state.builds_by_collection(id).map(|build| build.serialize_size).sum();
        assert_eq!(state.collection_file_size(id), size);
    }
    assert!(
        state.all_dropped_definitions().any(|found| found.index_info.index_name == "first_try")
    );
}

async fn modern_records_keep_unknown_fields(site: Site) {
    Fixture::MODERN.restore(&site.kv().await).await;
    let rig = Rig::open(&site).await;
    let before = rig.state();
    assert_eq!((before.definitions().count(), before.builds().count()), (2, 12));
    assert_eq!(ids(before.builds_by_state(IndexState::InProgress)), [469260409241602557].into());
    assert_eq!(before.collection_file_size(CollectionId(469260409241600009)), 68_400_000);
    assert!(before.definitions().any(|found| !found.unknown.as_bytes().is_empty()));
    assert!(before.builds().any(|build| !build.unknown.as_bytes().is_empty()));

    rig.commit(|tx| {
        before.builds().try_for_each(|build| tx.cancel_build(build.build_id))?;
        before.definitions().try_for_each(|found| tx.drop_definition(found.index_info.index_id))
    })
    .await;
    let after = rig.reopen().await.state();
    for old in before.definitions() {
        let dropped = FieldIndex { deleted: true, ..old.clone() };
        assert_eq!(after.definition(old.index_info.index_id), Some(&dropped));
    }
    for old in before.builds() {
        assert_eq!(after.build(old.build_id), Some(&SegmentIndex { deleted: true, ..old.clone() }));
    }
}
