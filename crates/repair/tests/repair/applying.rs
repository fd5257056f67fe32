//! Applying and undoing.

use std::assert_matches;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use segmeta_coordinator::Meta;
use segmeta_kv::{FaultyKv, KeyRange, KvError, KvExt, Limits, MemoryKv, Write};
use segmeta_model::keys;
use segmeta_repair::{Action, Plan, RepairError, preview_undo, undo};
use segmeta_store::{Error, Order};
use segmeta_testkit::{Site, assert_fails, on_each_backend};

use crate::{ROOT, Scene, build, log_key, put, segment};

on_each_backend!(
    o3_a_removal_takes_all_keys_and_can_be_undone,
    o3_a_running_owner_is_refused,
    a_stale_plan_is_refused,
    an_undo_refuses_changed_keys_and_bad_files,
    an_interrupted_repair_is_whole_or_absent_and_can_be_undone,
    a_conflicting_journal_is_given_up,
);

/// Segment 12 has fifteen keys, one of them undecodable. Segment 123 shares its prefix.
async fn scene(site: Site) -> Scene {
    let mut writes = vec![segment(12, |_| ()), segment(123, |_| ()), log_key(123, 100)];
    writes.extend((100..112).map(|field| log_key(12, field)));
    writes.extend([build(30, 12, |_| ()), put(keys::DELTA_LOG, "1/2/12/0", [0xff])]);
    Scene::new(site, writes).await
}

async fn o3_a_removal_takes_all_keys_and_can_be_undone(site: Site) {
    let scene = scene(site).await;
    let (before, file) = (scene.stored().await, scene.file("undo"));
    assert_matches!(scene.removal(&[]).await, Err(RepairError::NothingNamed(_)));
    assert_matches!(scene.removal(&[12, 9]).await, Err(RepairError::Store(Error::NotFound(_))));
    let plan = scene.removal(&[12, 12]).await.unwrap();
    let first = &plan.steps()[0];
    assert_eq!((first.action, first.subject.to_string()), (Action::Remove, "segment 12".into()));
    assert_eq!(scene.stored().await, before);

    scene.apply(&plan, "undo").await.unwrap();
    let mut expected = before.clone();
    expected.retain(|key, _| !String::from_utf8_lossy(key).split('/').any(|part| part == "12"));
    assert_eq!(scene.stored().await, expected);
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);

    let preview = preview_undo(&*scene.kv, ROOT, &file).await.unwrap();
    assert_eq!((preview.len(), scene.stored().await), (15, expected));
    assert_eq!(undo(scene.kv.clone(), ROOT, &file).await.unwrap(), preview);
    assert_eq!(undo(scene.kv.clone(), ROOT, &file).await.unwrap(), []);

    let again = scene.apply(&scene.removal(&[12]).await.unwrap(), "undo").await;
    assert_matches!(again, Err(RepairError::WouldOverwrite(_)));
    assert_eq!(scene.stored().await, before);
}

async fn o3_a_running_owner_is_refused(site: Site) {
    let scene = scene(site).await;
    scene.apply(&scene.removal(&[12]).await.unwrap(), "first").await.unwrap();
    let (before, _owner) = (scene.stored().await, Meta::open(scene.kv.clone()).await.unwrap());
    let applied = scene.apply(&scene.removal(&[123]).await.unwrap(), "second").await;
    let undone = undo(scene.kv.clone(), ROOT, scene.file("first")).await.map(drop);
    for refused in [applied, undone] {
        assert_matches!(refused, Err(RepairError::Store(Error::Backend(KvError::Locked { .. }))));
    }
    assert_eq!(scene.stored().await, before);
    assert!(!scene.file("second").exists());
}

async fn a_stale_plan_is_refused(site: Site) {
    let scene = scene(site).await;
    let plan = scene.removal(&[12]).await.unwrap();
    scene.plant(vec![log_key(12, 200)]).await;
    let before = scene.stored().await;
    assert_matches!(scene.apply(&plan, "undo").await, Err(RepairError::StalePlan));
    assert_eq!(scene.stored().await, before);
    assert!(!scene.file("undo").exists());
}

async fn an_undo_refuses_changed_keys_and_bad_files(site: Site) {
    let scene = scene(site).await;
    scene.apply(&scene.removal(&[12]).await.unwrap(), "undo").await.unwrap();
    scene.plant(vec![segment(12, |it| it.num_of_rows = 6)]).await;
    let (before, file) = (scene.stored().await, scene.file("undo"));
    match undo(scene.kv.clone(), ROOT, &file).await {
        Err(RepairError::ChangedSince(keys)) => {
            assert_eq!(keys, ["by-dev/meta/datacoord-meta/s/1/2/12"])
        }
        other => panic!("{other:?}"),
    }
    assert_matches!(undo(scene.kv.clone(), "other", &file).await, Err(RepairError::BadFile { .. }));
    let whole = fs::read(&file).unwrap();
    for at in [0, 13, 20, whole.len() / 2, whole.len() - 2] {
        let mut flipped = whole.clone();
        flipped[at] ^= 1;
        for bytes in [&flipped, &whole[..at]] {
            fs::write(&file, bytes).unwrap();
            assert_matches!(
                undo(scene.kv.clone(), ROOT, &file).await,
                Err(RepairError::BadFile { .. })
            );
        }
    }
    assert_eq!(scene.stored().await, before);
}

#[tokio::test]
async fn an_undo_file_outlasts_editors_and_names_a_newer_format() {
    let scene = scene(Site::memory()).await;
    scene.apply(&scene.removal(&[12]).await.unwrap(), "undo").await.unwrap();
    let file = scene.file("undo");
    let text = fs::read_to_string(&file).unwrap();
    let preview = async |text: String| {
        fs::write(&file, text).unwrap();
        preview_undo(&*scene.kv, ROOT, &file).await
    };
    let steps = preview(text.clone()).await.unwrap();
    for saved in [
        format!("\u{feff}{}", text.replace('\n', "\r\n")),
        text.replace('\n', "  \n\n"),
        text.replace('\n', "\r"),
        text.trim_end().replace("  ", "\t"),
    ] {
        assert_eq!(preview(saved).await.unwrap(), steps);
    }
    let newer = preview(text.replacen("undo 1", "undo 2", 1)).await.unwrap_err().to_string();
    assert!(newer.contains("format 2"), "{newer}");
}

async fn an_interrupted_repair_is_whole_or_absent_and_can_be_undone(site: Site) {
    let scene = scene(site).await;
    let before = scene.stored().await;
    for requests in 0..8 {
        let (crashing, file) = (FaultyKv::new(scene.kv.clone()), scene.file(&requests.to_string()));
        let plan = scene.removal(&[12]).await.unwrap();
        crashing.go_down_after(requests);
        let is_applied = plan.apply(crashing, &file).await.is_ok();
        let left = scene.read().await.snapshot().segments.len();
        assert_eq!((left, file.exists()), (if is_applied { 1 } else { 2 }, is_applied));
        if is_applied {
            assert_eq!(preview_undo(&*scene.kv, ROOT, &file).await.unwrap().len(), 15);
            undo(scene.kv.clone(), ROOT, &file).await.unwrap();
        }
        assert_eq!(scene.stored().await, before);
    }
    assert!(scene.file("7").exists());
}

async fn a_conflicting_journal_is_given_up(site: Site) {
    let small = MemoryKv::with_limits(Limits { max_writes: 8, max_bytes: 16 << 10 });
    let crashing = FaultyKv::new(small.clone());
    let store = Meta::builder().open(crashing.clone()).await.unwrap();
    crashing.go_down_after(2);
    let mut writes = (1..=20).map(|id| segment(id, |_| ()));
    store.commit(|tx| writes.try_for_each(|it| tx.write_raw(Order::Record, it))).await.unwrap();
    store.close().await;
    let stored = small.read(KeyRange::prefix(ROOT)).await.unwrap().into_iter();
    let stored = stored.map(|(key, value)| Write::put(key, value));
    let scene = Scene::new(site, stored.chain([put(keys::SERVER_ID, "", "1")]).collect()).await;

    let (meta, before) = (scene.read().await, scene.stored().await);
    assert_fails!(Meta::open(scene.kv.clone()).await, JournalConflict);
    assert!(Plan::mend(&meta).unwrap().is_empty());
    assert_matches!(
        scene.removal(&[1]).await,
        Err(RepairError::Store(Error::JournalConflict { .. }))
    );
    let plan = Plan::discard_journal(&meta);
    assert_eq!(plan.steps().len(), 20);
    scene.apply(&plan, "undo").await.unwrap();

    assert_eq!(scene.stored().await, before);
    assert!(scene.file("undo").exists());
    assert!(Plan::discard_journal(&Meta::open(scene.kv.clone()).await.unwrap()).is_empty());
}
