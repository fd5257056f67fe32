//! Failed uploads, crashes, cancellation and bad files.

use std::assert_matches;

use object_store::ObjectStoreExt;
use segmeta_binlog::KeyType;
use segmeta_segment::LogKind;
use segmeta_sort::{Error, Monitor};
use segmeta_testkit::Site;

use crate::files::{get, int, write_deletes};
use crate::world::{Trouble, World};

const ROWS: [(i64, i64); 4] = [(4, 10), (2, 10), (3, 10), (1, 10)];
/// Four fields, and the key statistics.
const UPLOADS: usize = 5;

#[tokio::test]
async fn s4_a_failed_upload_leaves_the_input_live() {
    let world = World::new(Site::memory()).await;
    let input = world.flush(&ROWS).await;
    for upload in 0..UPLOADS {
        *world.objects.trouble.lock() = Some((upload, Trouble::Fail));
        let error = world.sorter.sort(&world.meta, input, &Monitor::new()).await.unwrap_err();
        assert_matches!(error, Error::Storage { .. });
        assert_eq!(world.live(), [input]);
        world.assert_tidy().await;
    }
}

#[tokio::test]
async fn a_sort_that_is_dropped_at_any_upload_can_be_run_again() {
    let (mut world, monitor) = (World::new(Site::memory()).await, Monitor::new());
    let input = world.flush(&ROWS).await;
    for upload in 0..UPLOADS {
        *world.objects.trouble.lock() = Some((upload, Trouble::Stall));
        tokio::select! {
            result = world.sorter.sort(&world.meta, input, &monitor) => panic!("{result:?}"),
            () = world.objects.stalled.notified() => {}
        }
        if upload % 2 == 0 {
            world = world.restart().await;
        }
        assert_eq!(world.live(), [input]);
    }
    world.sorter.sort(&world.meta, input, &monitor).await.unwrap();
    assert_eq!(world.live_keys().await, [1, 2, 3, 4]);
    world.assert_tidy().await;
}

#[tokio::test]
async fn a_crash_after_any_commit_leaves_one_copy_and_no_stray_file() {
    for trouble in [None, Some((3, Trouble::Fail))] {
        for commits in 0.. {
            let world = World::new(Site::memory()).await;
            let input = world.flush(&ROWS).await;
            *world.objects.trouble.lock() = trouble;
            let before = world.kv.traffic().commits;
            world.kv.go_down_after(commits);
            let result = world.sorter.sort(&world.meta, input, &Monitor::new()).await;
            let needs_no_more = world.kv.traffic().commits - before < commits;
            let world = world.restart().await;
            world.sorter.recover(&world.meta).await.unwrap();
            assert_eq!(
                world.live_keys().await,
                if result.is_ok() { [1, 2, 3, 4] } else { [4, 2, 3, 1] }
            );
            world.assert_tidy().await;
            if needs_no_more {
                assert_eq!(result.is_ok(), trouble.is_none());
                break;
            }
        }
    }
}

#[tokio::test]
async fn cancelling_releases_the_input() {
    let (world, monitor) = (World::new(Site::memory()).await, Monitor::new());
    let input = world.flush(&ROWS).await;
    *world.objects.trouble.lock() = Some((2, Trouble::Stall));
    let (sorter, meta, watched) = (world.sorter.clone(), world.meta.clone(), monitor.clone());
    let sorting = tokio::spawn(async move { sorter.sort(&meta, input, &watched).await });
    world.objects.stalled.notified().await;
    monitor.cancel();
    assert_matches!(sorting.await.unwrap(), Err(Error::Cancelled));
    assert_eq!(world.live(), [input]);
    world.assert_tidy().await;
}

#[tokio::test]
async fn a_bad_file_is_named() {
    let (world, monitor) = (World::new(Site::memory()).await, Monitor::new());
    let input = world.flush(&ROWS).await;
    world.delete(input, &[(1, 11)]).await;
    let segment = world.segment(input);
    let paths = Vec::from_iter(segment.logs().paths(segment.key()).map(|(_, path, _)| path));
    for (place, path) in paths.iter().enumerate() {
        let good = get(&*world.objects, path).await;
        // The next file has another number of rows, another field or another kind.
        let next = get(&*world.objects, &paths[(place + 1) % paths.len()]).await;
        for bad in [Some(good.slice(..good.len() - 9)), Some(good.slice(1..)), Some(next), None] {
            match bad {
                Some(bad) => {
                    drop(world.objects.put(&path.as_str().into(), bad.into()).await.unwrap())
                }
                None => world.objects.delete(&path.as_str().into()).await.unwrap(),
            }
            let error = world.sorter.sort(&world.meta, input, &monitor).await.unwrap_err();
            assert!(error.to_string().contains(path), "{path}: {error}");
        }
        world.objects.put(&path.as_str().into(), good.into()).await.unwrap();
    }
    assert_eq!(world.live(), [input]);
    world.assert_tidy().await;
}

#[tokio::test]
async fn a_delta_log_that_lacks_deletes_is_named() {
    let world = World::new(Site::memory()).await;
    let input = world.flush(&ROWS).await;
    world.delete(input, &[(1, 11), (2, 11)]).await;
    let segment = world.segment(input);
    let id = segment.files(LogKind::Delta)[0].log_id;
    write_deletes(&*world.objects, segment.key(), id, KeyType::Int64, &[(int(1), 11)]).await;
    let error = world.sorter.sort(&world.meta, input, &Monitor::new()).await.unwrap_err();
    assert_matches!(&error, Error::Mismatch { file, .. } if file.starts_with("delta_log"));
    assert_eq!(world.live(), [input]);
}
