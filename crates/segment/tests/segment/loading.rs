//! Loads that are large enough to use several threads.

use crate::support::*;

on_each_backend!(a_large_load_equals_its_keys_applied_one_by_one);

const SEGMENTS: i64 = 3_000;

async fn a_large_load_equals_its_keys_applied_one_by_one(site: Site) {
    let (mut rng, mut pairs) = (fastrand::Rng::with_seed(1), Vec::new());
    for id in (1..=SEGMENTS).map(SegmentId) {
        let state = [GROWING, SEALED, FLUSHED, DROPPED, SegmentState(1 << 20)][rng.usize(..5)];
        let insert_channel = format!("{:0>200}", rng.u8(..4)).into();
        // Some lists have no record.
        if rng.u8(..20) > 0 {
            let record = SegmentInfo { insert_channel, ..info(id, state) };
            pairs.push((record_key(id), record.encode()));
        }
        for field in 100..rng.i64(100..104) {
            pairs.push((log_key(keys::INSERT_LOG, id, field), list(field, id.0, 10).encode()));
        }
    }
    let mut expected = SegmentMeta::default();
    pairs.iter().for_each(|(key, value)| expected.apply(key, Some(value)).unwrap());
    let broken = [record_key(SegmentId(SEGMENTS + 1)), log_key(keys::INSERT_LOG, A, 999)];
    plant(&site, pairs.into_iter().chain(broken.clone().map(|key| (key, vec![0xff])))).await;

    let builder = Store::builder().with::<SegmentMeta>().tolerant();
    let snapshot = builder.open_read_only(site.kv().await).await.unwrap().snapshot();
    assert!(*snapshot.get::<SegmentMeta>().unwrap() == expected);
    let named = Vec::from_iter(snapshot.undecodable().map(|it| it.key.clone()));
    assert_eq!(named, [1, 0].map(|which| format!("by-dev/{}", broken[which])));
}

#[test]
fn enum_numbers_of_any_width_are_kept() {
    for number in [i32::MIN, -32_769, -32_768, -1, 32_767, 32_768, i32::MAX] {
        let record = SegmentInfo { level: SegmentLevel(number), ..info(A, SegmentState(number)) };
        let mut state = SegmentMeta::default();
        state.apply(&record_key(A), Some(&record.encode())).unwrap();
        let segment = state.require(A).unwrap();
        assert_eq!(
            (segment.state().0, segment.level().0, segment.info()),
            (number, number, record)
        );
        assert_eq!(ids(state.by_state(SegmentState(number))), [A.0]);
    }
}

#[test]
fn of_a_segment_that_is_stored_twice_the_lower_key_counts() {
    let stored = [7, 8, 9].map(|partition| {
        let record = SegmentInfo { partition_id: PartitionId(partition), ..info(A, FLUSHED) };
        let key = format!("{}{}", keys::SEGMENT, SegmentKey::of(&record));
        (key, with_logs(record, inserts(partition, 10)).encode())
    });
    segmeta_testkit::assert_first_copy_counts::<SegmentMeta>(stored);
}
