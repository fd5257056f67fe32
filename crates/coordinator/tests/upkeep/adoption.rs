//! Who may delete files.

use std::assert_matches;

use object_store::memory::InMemory;
use segmeta_coordinator::{GarbageError, Meta};
use segmeta_kv::{FaultyKv, KeyRange, KvExt, Write};
use segmeta_store::{DEFAULT_ROOT, Error};
use segmeta_testkit::{Site, on_each_backend};

use crate::common::World;
use crate::support::HOUR;

on_each_backend!(
    a_copy_deletes_nothing_until_it_adopts_and_then_the_original_stops,
    a_wrong_root_is_refused,
    a_replaced_owner_deletes_nothing
);

async fn a_copy_deletes_nothing_until_it_adopts_and_then_the_original_stops(site: Site) {
    let original = World::open(&site).await;
    original.make_garbage("books").await;
    original.adopt().await;
    let keys = original.kv.read(KeyRange::prefix(format!("{DEFAULT_ROOT}/meta/"))).await.unwrap();
    let writes = keys.into_iter().map(|(key, value)| Write::put(key, value)).collect();
    let mut copy = World::open(&Site::memory()).await.with_keys(writes).await;
    copy.objects = original.objects.clone();
    copy.clock.advance(25 * HOUR);

    let refusal = copy.try_collect().await;
    assert_matches!(refusal, Err(GarbageError::NotAdopted { .. }));
    copy.adopt().await;
    assert_matches!(original.try_collect().await, Err(GarbageError::NotAdopted { .. }));
    assert_eq!(copy.try_collect().await.unwrap().files, 4);
}

async fn a_wrong_root_is_refused(site: Site) {
    let (world, wrong) = (World::open(&site).await, InMemory::new());
    world.make_garbage("books").await;
    world.adopt().await;
    assert_matches!(world.meta.adopt_objects(&wrong).await, Err(GarbageError::WrongRoot { .. }));
    assert_matches!(world.meta.plan_sweep(&wrong).await, Err(GarbageError::WrongRoot { .. }));
    assert_matches!(world.meta.collect_garbage(&wrong).await, Err(GarbageError::NotAdopted { .. }));
    assert_eq!(world.try_collect().await.unwrap().files, 4);
}

async fn a_replaced_owner_deletes_nothing(site: Site) {
    let world = World::open(&site).await;
    world.make_garbage("books").await;
    world.adopt().await;
    world.meta.remove_garbage(&world.meta.plan_garbage().due).await.unwrap();
    let (files, kv) = (world.files().await, FaultyKv::new(site.kv().await));
    kv.ignore_locks();
    let _successor = Meta::builder().open(kv).await.unwrap();
    assert_matches!(world.try_collect().await, Err(GarbageError::Meta(Error::Fenced)));
    assert_eq!(world.files().await, files);
}
