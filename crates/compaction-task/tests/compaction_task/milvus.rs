//! What Milvus wrote, or can leave behind.

use segmeta_compaction_task::CompactionTaskMeta;
use segmeta_kv::{KvExt, Write};
use segmeta_model::{
    CompactionTask, CompactionTaskState as State, CompactionType as Type, NodeId, PlanId,
    SegmentId, Stored, keys,
};
use segmeta_store::{DEFAULT_ROOT, MetaStore, Store};
use segmeta_testkit::{Fixture, Site, on_each_backend};

use crate::{PLAN, Rig, plans, task};

on_each_backend!(
    records_load_and_keep_unknown_fields,
    unknown_types_and_states_are_updated_in_place,
    tasks_without_output_ids_load_as_they_are,
);

async fn open_with(site: &Site, tasks: &[(&str, CompactionTask)]) -> Rig {
    let writes = tasks.iter().map(|(path, task)| {
        Write::put(format!("{DEFAULT_ROOT}/{}{path}", keys::COMPACTION_TASK), task.encode())
    });
    site.kv().await.write_non_atomically(writes.collect::<Vec<_>>()).await.unwrap();
    Rig::open(site).await
}

async fn records_load_and_keep_unknown_fields(site: Site) {
    Fixture::MODERN.restore(&site.kv().await).await;
    let rig = Rig::open(&site).await;
    let state = rig.state();
    assert_eq!(state.iter().count(), 4);
    assert_eq!(plans(state.unfinished()), [469260409241603193]);
    assert!(state.holds(SegmentId(469260409241602906)));
    assert!(!state.holds(SegmentId(469260409241601320)));

    let marked = state.iter().find(|task| !task.unknown.as_bytes().is_empty()).unwrap();
    rig.commit(|tx| tx.set_state(marked.plan_id, State::Cleaned)).await;
    let rig = rig.reopen().await;
    let cleaned = rig.state().require(marked.plan_id).unwrap().clone();
    assert_eq!((cleaned.unknown, cleaned.end_time), (marked.unknown.clone(), marked.end_time));

    let builder = Store::builder().with::<CompactionTaskMeta>();
    let one = builder.open_collection(rig.kv.clone(), marked.collection_id).await.unwrap();
    let loaded = plans(one.snapshot().get::<CompactionTaskMeta>().unwrap().iter());
    assert_eq!(loaded, [marked.plan_id.0]);
}

async fn unknown_types_and_states_are_updated_in_place(site: Site) {
    let later = CompactionTask { state: State(42), ..task(1, Type(99), &[10]) };
    let earlier = CompactionTask { state: State::Pipelining, ..task(2, Type::Sort, &[11]) };
    let mut rig = open_with(&site, &[("FutureCompaction/5/1", later), ("9/5/2", earlier)]).await;
    let stored_keys = rig.keys(keys::COMPACTION_TASK).await;

    rig.prove(|tx| tx.update(PLAN, |task| task.total_rows = 7)).await;
    assert_eq!(rig.state().require(PLAN).unwrap().state, State(42));
    assert!(rig.state().holds(SegmentId(10)));
    rig.prove(|tx| tx.fail(PLAN, "unknown type")).await;
    rig.prove(|tx| tx.assign(PlanId(2), NodeId(3))).await;
    assert_eq!(rig.keys(keys::COMPACTION_TASK).await, stored_keys);
    rig.prove(|tx| tx.remove(PLAN)).await;
    assert_eq!(rig.keys(keys::COMPACTION_TASK).await, stored_keys[..1]);
}

async fn tasks_without_output_ids_load_as_they_are(site: Site) {
    let running =
        |plan, kind| CompactionTask { state: State::Executing, ..task(plan, kind, &[10]) };
    let with_ids = CompactionTask {
        pre_allocated_segment_ids: Some((20..30).into()),
        ..running(3, Type::Mix)
    };
    let tasks = [
        ("MixCompaction/5/1", running(1, Type::Mix)),
        ("Level0DeleteCompaction/5/2", running(2, Type::LevelZero)),
        ("MixCompaction/5/3", with_ids),
    ];
    let rig = open_with(&site, &tasks).await;
    assert_eq!(rig.state().without_pre_allocated_ids().collect::<Vec<_>>(), [&tasks[0].1]);
    rig.commit(|tx| tx.fail(PLAN, "no ids")).await;
    assert_eq!(rig.state().without_pre_allocated_ids().count(), 0);
    assert_eq!(plans(rig.state().by_input(SegmentId(10))), [2, 3]);
}

#[test]
fn a_value_under_another_tasks_key_is_undecodable() {
    let mut state = CompactionTaskMeta::default();
    for (path, kind) in [
        ("MixCompaction/5/2", Type::Mix),
        ("FutureCompaction/5/1", Type::Mix),
        ("FutureCompaction/6/1", Type(99)),
        ("MixCompaction/5/1", Type(99)),
        ("98/5/1", Type(99)),
    ] {
        let (key, value) = ([keys::COMPACTION_TASK, path].concat(), task(1, kind, &[10]).encode());
        assert!(state.apply(&key, Some(&value)).is_err(), "{path}");
    }
    assert_eq!(state, CompactionTaskMeta::default());
}
