//! What is refused, and changes nothing.

use segmeta_compaction_task::CompactionTaskMeta;
use segmeta_model::{
    CollectionId, CompactionTask, CompactionTaskState as State, CompactionType,
    CompactionType as Type, DataType, FieldSchema, NodeId, PartitionId, Stored, TriggerId, keys,
};
use segmeta_testkit::{Site, assert_fails, on_each_backend};

use crate::{PLAN, Rig, segments, task};

on_each_backend!(bad_tasks_are_refused, bad_updates_change_nothing);

async fn bad_tasks_are_refused(site: Site) {
    let rig = Rig::open(&site).await;
    let good = || task(1, Type::Mix, &[10]);
    for bad in [
        task(0, Type::Mix, &[10]),
        task(1, Type::Undefined, &[10]),
        task(1, Type(99), &[10]),
        task(1, Type::Mix, &[]),
        task(1, Type::Mix, &[0]),
        task(1, Type::Mix, &[10, 11, 10]),
        CompactionTask { collection_id: CollectionId(0), ..good() },
        CompactionTask { trigger_id: TriggerId(-1), ..good() },
        CompactionTask { partition_id: PartitionId::ALL, ..good() },
    ] {
        assert_fails!(rig.commit_nothing(|tx| tx.add(bad)).await, Invalid);
    }
    let slashed = CompactionTask { channel: "a/b".into(), ..good() };
    assert_fails!(rig.commit_nothing(|tx| tx.add(slashed)).await, InvalidChannel);
    rig.commit(|tx| tx.add(good())).await;
    assert_fails!(rig.commit_nothing(|tx| tx.add(task(1, Type::Mix, &[11]))).await, Conflict);
}

async fn bad_updates_change_nothing(site: Site) {
    let rig = Rig::open(&site).await;
    assert_fails!(rig.commit_nothing(|tx| tx.requeue(PLAN)).await, NotFound);
    let key = FieldSchema { data_type: DataType::Int64, ..Default::default() };
    let by_scalar =
        CompactionTask { clustering_key_field: Some(key), ..task(1, Type::Clustering, &[10]) };
    rig.commit(|tx| tx.add(by_scalar)).await;
    let changes: [fn(&mut CompactionTask); 9] = [
        |task| task.plan_id.0 += 1,
        |task| task.trigger_id.0 += 1,
        |task| task.collection_id.0 += 1,
        |task| task.partition_id.0 += 1,
        |task| task.r#type = Type::Sort,
        |task| task.channel = "other".into(),
        |task| task.input_segments.clear(),
        |task| task.result_segments = segments(&[10]),
        |task| task.tmp_segments = segments(&[20, 20]),
    ];
    for change in changes {
        assert_fails!(rig.commit_nothing(|tx| tx.update(PLAN, change)).await, Invalid);
    }
    for state in [State::Analyzing, State::MetaSaved, State::Cleaned, State::Unknown, State(99)] {
        let result = rig.commit_nothing(|tx| tx.update(PLAN, |task| task.state = state)).await;
        assert_fails!(result, IllegalTransition);
    }
    assert_fails!(rig.commit_nothing(|tx| tx.assign(PLAN, NodeId(0))).await, Invalid);
    rig.commit(|tx| tx.assign(PLAN, NodeId(3))).await;
    assert_fails!(rig.commit_nothing(|tx| tx.assign(PLAN, NodeId(4))).await, Conflict);

    rig.commit(|tx| tx.set_state(PLAN, State::Timeout)).await;
    assert_fails!(rig.commit_nothing(|tx| tx.fail(PLAN, "late")).await, IllegalTransition);
    assert_fails!(rig.commit_nothing(|tx| tx.requeue(PLAN)).await, IllegalTransition);
    let late = |task: &mut CompactionTask| task.result_segments = segments(&[20]);
    assert_fails!(rig.commit_nothing(|tx| tx.update(PLAN, late)).await, Conflict);
}

#[test]
fn of_a_task_that_is_stored_twice_the_lower_key_counts() {
    segmeta_testkit::assert_first_copy_counts::<CompactionTaskMeta>([7, 8, 9].map(|trigger| {
        let mut copy = task(1, CompactionType::Mix, &[1]);
        copy.trigger_id = trigger.into();
        (format!("{}{}/{trigger}/1", keys::COMPACTION_TASK, copy.r#type), copy.encode())
    }));
}
