//! A real S3 server.

use std::assert_matches;
use std::sync::Arc;

use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};
use segmeta_model::{
    CollectionId, DataType, MsgPosition, PartitionId, SegmentId, SegmentInfo, Timestamp,
};
use segmeta_segment::SegmentKey;
use segmeta_sort::{Error, Job, Monitor, Options, Sorter};
use segmeta_testkit::{S3Server, Site};

use crate::files::{self, get};
use crate::fixture::sort_and_compare;
use crate::world::{CHANNEL, Trouble, World};

const ROOT: &str = "tenants/one/files";
const ROWS: [(i64, i64); 3] = [(5, 10), (1, 10), (3, 10)];

#[tokio::test]
async fn sorting_under_a_nested_root_keeps_what_milvus_answered() {
    let server = S3Server::start();
    let bucket = server.store();
    sort_and_compare(Arc::new(PrefixStore::new(bucket.clone(), ROOT))).await;
    let top = bucket.list_with_delimiter(None).await.unwrap();
    assert_eq!((top.common_prefixes, top.objects), (vec!["tenants".into()], vec![]));
}

#[tokio::test]
async fn a_merge_is_checked_and_its_inputs_are_collected() {
    let server = S3Server::start();
    let bucket = server.store();
    let world = World::on(Site::memory(), Arc::new(PrefixStore::new(bucket.clone(), ROOT))).await;
    let inputs = [world.flush(&ROWS).await, world.flush(&[(6, 20), (2, 20), (4, 20)]).await];
    world.delete(inputs[0], &[(3, 11)]).await;
    let paths = |id| {
        let segment = world.segment(id);
        Vec::from_iter(segment.logs().paths(segment.key()).map(|(_, path, _)| path))
    };
    // Its name begins with the root's, which is all that S3 knows of folders.
    let neighbour = format!("{ROOT}2/{}", paths(inputs[0])[0]);
    bucket.put(&neighbour.as_str().into(), "theirs".into()).await.unwrap();
    let file_errors = async || {
        let report = world.meta.snapshot().check_files(&*world.objects).await.unwrap();
        report.errors().map(|found| found.count).sum::<usize>()
    };

    let merged = world.sorter.merge(&world.meta, &inputs, &Monitor::new()).await.unwrap();
    let past_the_inputs = MsgPosition::new(CHANNEL, [1], Timestamp(30));
    world.meta.advance_checkpoints(vec![past_the_inputs]).await.unwrap();
    world.assert_tidy().await;
    assert!(inputs.iter().all(|id| world.meta.snapshot().segments.get(*id).is_none()));
    assert_eq!(world.live_keys().await, [1, 2, 4, 5, 6]);
    assert_eq!(get(&*bucket, &neighbour).await, "theirs");
    assert_eq!(file_errors().await, 0);

    let files = paths(merged.outputs[0].id);
    world.objects.delete(&files[0].as_str().into()).await.unwrap();
    let cut = get(&*world.objects, &files[1]).await.slice(..100);
    world.objects.put(&files[1].as_str().into(), cut.into()).await.unwrap();
    assert_eq!(file_errors().await, 2);
}

#[tokio::test]
async fn a_wrong_key_is_reported_and_leaves_the_input_live() {
    let server = S3Server::start();
    let client = server.client(&server.new_bucket());
    let world = World::on(Site::memory(), Arc::new(client.clone().build().unwrap())).await;
    let input = world.flush(&ROWS).await;
    let wrong = client.with_secret_access_key("a-mistyped-secret").build().unwrap();
    let sorter = Sorter::new(Arc::new(wrong), Options::default());

    let error = sorter.sort(&world.meta, input, &Monitor::new()).await.unwrap_err();
    let text = error.to_string();
    assert!(text.starts_with("cannot access insert_log/"), "{text}");
    assert!(text.contains("SignatureDoesNotMatch") && !text.contains("mistyped"), "{text}");
    assert_eq!(world.live_keys().await, [5, 1, 3]);
    world.assert_tidy().await;
}

#[tokio::test]
async fn a_server_that_stops_is_reported_and_leaves_the_input_live() {
    let (mut server, monitor) = (S3Server::start(), Monitor::new());
    let world = World::on(Site::memory(), server.store()).await;
    let input = world.flush(&ROWS).await;
    *world.objects.trouble.lock() = Some((2, Trouble::Stall));
    let (uploading, ()) = tokio::join!(world.sorter.sort(&world.meta, input, &monitor), async {
        world.objects.stalled.notified().await;
        server.kill();
        world.objects.resume.notify_one();
    });
    let downloading = world.sorter.sort(&world.meta, input, &monitor).await;

    for error in [uploading, downloading].map(Result::unwrap_err) {
        assert_matches!(error, Error::Storage { .. });
        assert!(error.to_string().contains(&server.endpoint()), "{error}");
    }
    assert_eq!(world.live(), [input]);
    assert_eq!(world.meta.snapshot().compactions.iter().count(), 0);
}

#[tokio::test]
async fn a_column_group_is_fetched_in_ranges() {
    let server = S3Server::start();
    let (bucket, schema) = (server.store(), files::schema(DataType::Int64, 32_768));
    let mut input = SegmentInfo::growing(SegmentId(3), CollectionId(1), PartitionId(2), CHANNEL);
    input.storage_version = 2;
    let rows =
        Vec::from_iter((0..20).map(|id| files::row(id, files::int(-(id as i64)), 1, 32_768)));
    files::add_batch(&*bucket, &mut input, &schema, &rows).await;
    let key = SegmentKey::of(&input);
    let job = Job { schema, inputs: vec![input], ids: 100..200, ..Job::default() };
    let sorter =
        Sorter::new(bucket.clone(), Options { batch_bytes: 4 << 20, ..Options::default() });
    let output = &sorter.run(job, &Monitor::new()).await.unwrap().outputs[0];
    let key = SegmentKey { segment: output.id, ..key };
    let sorted = files::read_rows(&*bucket, key, &output.logs, 2).await;
    assert!(sorted.iter().eq(rows.iter().rev()));
}
