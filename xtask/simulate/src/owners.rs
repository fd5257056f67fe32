//! Store faults, crashes and takeovers.

use std::rc::Rc;

use segmeta_coordinator::Meta;
use segmeta_kv::FaultyKv;
use segmeta_store::{Builder, Result, Store};

use crate::audit;
use crate::outcome::{Event, Invariant};
use crate::world::{Owner, World, pause};

/// More failures in a row than injected faults explain.
const MAX_TRIES: usize = 20;

pub(crate) async fn disrupt(world: Rc<World>) {
    let fault_rate = fastrand::f64() * 0.08;
    let add_faults = |kv: &FaultyKv| kv.inject_randomly(fastrand::u64(..), fault_rate);
    add_faults(&world.owner.borrow().kv);
    loop {
        pause(4000..28_000).await;
        let (old, kv) = (world.owner.borrow().clone(), FaultyKv::new(world.backend.clone()));
        add_faults(&kv);
        let (event, meta) = match fastrand::u8(..3) {
            0 => {
                crash(&old).await;
                (Event::Crash, open(&world, &kv).await)
            }
            1 => {
                kv.ignore_locks();
                (Event::Takeover, open(&world, &kv).await)
            }
            _ => (Event::Promotion, promote(&world, &old, &kv).await),
        };
        let meta = match meta {
            Ok(meta) => meta,
            Err(error) => {
                return world
                    .recorder
                    .fail(Invariant::NoUnexpectedError, format!("{event:?}: {error}"));
            }
        };
        let (has, published) =
            (meta.store().snapshot().commit_number(), world.newest.borrow().store.commit_number());
        if has < published {
            let detail = format!("the new owner is at commit {has} of {published}");
            world.recorder.fail(Invariant::NoCommitLost, detail);
        }
        world.tally(event, has, Ok(()));
        world.owner.replace(Owner { meta, kv });
        world.replaced.replace((event == Event::Takeover).then(|| old.meta.clone()));
        pause(0..3000).await;
        old.kv.deliver_late().await;
        world.replaced.take();
        old.meta.store().clone().close().await;
    }
}

/// Cuts an owner off, perhaps in the middle of a commit, and frees its lock.
async fn crash(owner: &Owner) {
    owner.kv.go_down_after(fastrand::usize(..6));
    pause(500..2000).await;
    owner.kv.go_down_after(0);
    owner.meta.store().clone().close().await;
}

async fn open(world: &Rc<World>, kv: &FaultyKv) -> Result<Meta> {
    let store = retry(async || builder(world).open(kv.clone()).await).await?;
    audited(world, store)
}

async fn promote(world: &Rc<World>, old: &Owner, kv: &FaultyKv) -> Result<Meta> {
    let meta = audited(world, builder(world).follow(kv.clone()).await?)?;
    pause(0..2000).await;
    crash(old).await;
    retry(async || meta.promote().await).await?;
    Ok(meta)
}

fn builder(world: &World) -> Builder {
    Meta::builder().clock(world.clock.clone())
}

fn audited(world: &Rc<World>, store: Store) -> Result<Meta> {
    let meta = Meta::new(store, world.meta().config().clone())?;
    audit::watch(world, &meta);
    Ok(meta)
}

async fn retry<T>(attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    for _ in 1..MAX_TRIES {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(_) => pause(10..100).await,
        }
    }
    attempt().await
}
