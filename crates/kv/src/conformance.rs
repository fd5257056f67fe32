//! What every backend must do.
//!
//! Each case works under a key prefix of its own, wipes nothing else, and panics on failure. It
//! expects that prefix to be empty. [`conformance_tests!`](crate::conformance_tests) makes a named
//! test of each.

use std::time::Duration;

use futures::TryStreamExt;
use futures::future::join_all;

use crate::{Guard, KeyRange, Kv, KvError, KvExt, LockWait, Page, Revision, Txn, Write};

/// Defines a `#[tokio::test]` for each case of the [`conformance`](crate::conformance) suite.
///
/// The expression, which may `.await`, gives the backend and anything that must outlive the test,
/// such as a temporary folder. Add `without_watch` for a backend that cannot watch.
///
/// ```
/// mod memory {
///     segmeta_kv::conformance_tests!((segmeta_kv::MemoryKv::new(), ()));
/// }
/// ```
#[macro_export]
macro_rules! conformance_tests {
    (@cases $open:expr; $($case:ident),*) => {$(
        #[tokio::test]
        async fn $case() {
            let (kv, _keep) = $open;
            $crate::conformance::$case(&kv).await;
        }
    )*};
    ($open:expr, without_watch) => {
        $crate::conformance_tests!(@cases $open;
            values_round_trip, scans_keep_to_their_ranges, scans_see_one_revision,
            a_failed_guard_writes_nothing, one_racing_swap_wins, limits_are_exact, locks_exclude);
    };
    ($open:expr) => {
        $crate::conformance_tests!($open, without_watch);
        $crate::conformance_tests!(@cases $open; watches_deliver_whole_commits_in_order);
    };
}

async fn write(kv: &dyn Kv, writes: impl IntoIterator<Item = Write>) -> Revision {
    kv.commit(Txn::new(writes)).await.expect("an unguarded commit")
}

async fn get(kv: &dyn Kv, key: &str) -> Option<Vec<u8>> {
    kv.get(key.as_bytes()).await.expect("a read")
}

async fn scan(kv: &dyn Kv, ranges: Vec<KeyRange>) -> Vec<Page> {
    kv.scan(ranges).await.expect("a scan").try_collect().await.expect("its pages")
}

/// Binary keys and values come back unchanged, and an empty value is not a missing one.
pub async fn values_round_trip(kv: &dyn Kv) {
    let (key, value) = (b"values/\x00\xff".as_slice(), Vec::from_iter(0..=u8::MAX));
    let first = write(kv, [Write::put(key, value.clone()), Write::put("values/empty", "")]).await;
    assert_eq!(kv.get(key).await, Ok(Some(value)));
    assert_eq!(get(kv, "values/empty").await, Some(Vec::new()));

    let second = write(kv, [Write::delete(key), Write::delete("values/never")]).await;
    assert_eq!(kv.get(key).await, Ok(None));
    assert!(second > first);
}

/// Scans and deletes touch no key that merely looks alike.
pub async fn scans_keep_to_their_ranges(kv: &dyn Kv) {
    let keys = ["a/1", "a/10", "a/100", "a0", "ab/1", "b/1", "b/10"];
    write(kv, keys.map(|key| Write::put(format!("ranges/{key}"), key))).await;
    write(kv, [Write::delete("ranges/a/10")]).await;

    let pages = scan(kv, vec![KeyRange::key("ranges/b/1"), KeyRange::prefix("ranges/a/")]).await;
    let mut found: Vec<_> =
        pages.iter().flat_map(Page::iter).filter_map(|entry| entry.value).collect();
    found.sort();
    assert_eq!(found, [b"a/1".as_slice(), b"a/100", b"b/1"]);
    assert!(!scan(kv, vec![KeyRange::prefix("ranges/none/")]).await.is_empty());
}

/// A long scan does not show commits made while it runs, and repeats no key.
pub async fn scans_see_one_revision(kv: &dyn Kv) {
    const KEYS: usize = 25_000;
    let put = |number: usize, fill: u8| Write::put(format!("revision/{number}"), [fill; 100]);
    kv.write_non_atomically((0..KEYS).map(|number| put(number, 0)).collect())
        .await
        .expect("filling");

    let mut stream = kv.scan(vec![KeyRange::prefix("revision/")]).await.expect("a scan");
    let mut pages = vec![stream.try_next().await.expect("a page").expect("at least one")];
    let later = write(kv, [put(0, 1), put(9_999, 1), Write::delete("revision/9998")]).await;
    pages.extend(stream.try_collect::<Vec<_>>().await.expect("the other pages"));

    assert!(pages.iter().all(|page| page.revision() < later));
    let mut keys = std::collections::HashSet::new();
    for entry in pages.iter().flat_map(Page::iter) {
        assert_eq!(entry.value, Some([0; 100].as_slice()));
        assert!(keys.insert(entry.key));
    }
    assert_eq!(keys.len(), KEYS);
}

/// Every guard must hold, or nothing is written.
pub async fn a_failed_guard_writes_nothing(kv: &dyn Kv) {
    write(kv, [Write::put("guards/a", "1"), Write::put("guards/empty", "")]).await;
    let txn = Txn::new([Write::delete("guards/a"), Write::put("guards/b", "2")])
        .when(Guard::equals("guards/a", "1"))
        .when(Guard::Unleased(b"guards/".to_vec()));
    for wrong in [
        Guard::equals("guards/a", "2"),
        Guard::absent("guards/a"),
        Guard::absent("guards/empty"),
        Guard::equals("guards/b", ""),
    ] {
        assert_eq!(kv.commit(txn.clone().when(wrong)).await, Err(KvError::GuardFailed));
        assert!(get(kv, "guards/a").await.is_some() && get(kv, "guards/b").await.is_none());
    }
    let right = txn.when(Guard::absent("guards/b")).when(Guard::equals("guards/empty", ""));
    kv.commit(right).await.expect("every guard holds");
    assert!(get(kv, "guards/a").await.is_none() && get(kv, "guards/b").await.is_some());
}

/// Guards and writes are one step, also under concurrency.
pub async fn one_racing_swap_wins(kv: &dyn Kv) {
    let swap = |value: u8| {
        kv.commit(Txn::new([Write::put("race/a", [value])]).when(Guard::absent("race/a")))
    };
    let results = join_all((0..16).map(swap)).await;
    let winners: Vec<u8> = (0..16).filter(|&value| results[usize::from(value)].is_ok()).collect();
    assert_eq!(winners.len(), 1);
    assert_eq!(get(kv, "race/a").await, Some(winners));
}

/// A transaction at the stated limits passes, and one past them is refused whole.
pub async fn limits_are_exact(kv: &dyn Kv) {
    // Limits beyond these are only shown to be at least this high.
    const MANY_WRITES: usize = 10_000;
    const MANY_BYTES: usize = 8 << 20;
    let limits = kv.limits();
    let many = |count: usize| {
        Txn::new((0..count).map(|number| Write::put(format!("limits/{number}"), "")))
    };
    let large = |bytes: usize| {
        let framing = Write::put("limits/large", "").size();
        Txn::new([Write::put("limits/large", vec![7; bytes - framing])])
    };
    if limits.max_writes <= MANY_WRITES {
        assert!(matches!(kv.commit(many(limits.max_writes + 1)).await, Err(KvError::TooLarge(_))));
    }
    if limits.max_bytes <= MANY_BYTES {
        assert!(matches!(kv.commit(large(limits.max_bytes + 1)).await, Err(KvError::TooLarge(_))));
    }
    assert!(kv.read(KeyRange::prefix("limits/")).await.expect("a read").is_empty());
    kv.commit(many(limits.max_writes.min(MANY_WRITES))).await.expect("the most writes");
    kv.commit(large(limits.max_bytes.min(MANY_BYTES))).await.expect("the most bytes");
}

/// A lock has one holder, and passes to a waiter when released or dropped.
pub async fn locks_exclude(kv: &dyn Kv) {
    let lock = |name: &str, wait| kv.lock(format!("locks/{name}").into_bytes(), wait);
    let first = lock("a", LockWait::Refuse).await.expect("a free lock");
    assert!(matches!(lock("a", LockWait::Refuse).await, Err(KvError::Locked { .. })));
    lock("ab", LockWait::Refuse).await.expect("another lock");

    let mut waiter = lock("a", LockWait::UntilFree);
    assert!(tokio::time::timeout(Duration::from_millis(50), &mut waiter).await.is_err());
    drop(first);
    waiter.await.expect("the dropped lock").release().await;
    lock("a", LockWait::Refuse).await.expect("the released lock");
}

/// A watch starts just after its revision, in the past if need be, and keeps to its range.
pub async fn watches_deliver_whole_commits_in_order(kv: &dyn Kv) {
    let pair = |value: &str| [Write::put("watch/in/a", value), Write::put("watch/in/b", value)];
    let start = write(kv, pair("before")).await;
    write(kv, pair("past")).await;
    let mut pages = kv.watch(KeyRange::prefix("watch/in/"), start).await.expect("a watch");
    write(kv, [Write::put("watch/inner", "outside")]).await;
    let deletes = [Write::delete("watch/in/a"), Write::delete("watch/in/b")];
    let end = write(kv, deletes.clone()).await;

    let (mut seen, mut reached) = (Vec::new(), start);
    while reached < end {
        let page = pages.try_next().await.expect("a page").expect("no end");
        assert!(page.holds_changes() && page.revision() > reached && page.iter().len() % 2 == 0);
        reached = page.revision();
        seen.extend(
            page.iter()
                .map(|entry| Write { key: entry.key.to_vec(), value: entry.value.map(Vec::from) }),
        );
    }
    assert_eq!(seen, [pair("past"), deletes].concat());
}
