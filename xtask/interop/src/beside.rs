//! Beside a running Milvus, segmeta follows and never writes.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures::StreamExt;
use segmeta_coordinator::Meta;
use segmeta_kv::{KeyRange, Kv, KvExt, Revision};
use segmeta_store::{DEFAULT_ROOT, Error};
use segmeta_testkit::Etcd;

use crate::answers::require_agreement;
use crate::follower::Follower;
use crate::milvus::{Installation, SMALL_BUFFERS};

/// A watch has no end, so its history counts as read after this long.
const REPLAY_TIME: Duration = Duration::from_secs(2);

pub(crate) async fn follow_a_workload(
    etcd: &Etcd,
    installation: &Installation,
    follower: &Follower,
) -> Result<()> {
    let milvus = installation.boot(&[SMALL_BUFFERS]).await?;
    milvus.run_workload("mixed").await?;
    require_agreement(&follower.meta, &milvus).await?;
    follower.audit(etcd).await?;

    let kv = etcd.kv().await;
    let history = own_history(&kv).await?;
    ensure!(history.is_empty(), "following wrote {history:?}");
    require_refusal("a writable open", Meta::open(etcd.kv().await).await.map(drop))?;
    require_refusal("a promotion", follower.meta.promote().await)?;
    let history = own_history(&kv).await?;
    println!("following touched no key, and the refusals touched {history:?}");
    let left = kv.read(own_keys()).await?;
    ensure!(left.is_empty(), "the refusals left {} keys", left.len());
    println!("no key of ours is left");
    Ok(())
}

fn require_refusal(what: &str, outcome: segmeta_store::Result<()>) -> Result<()> {
    let Err(refusal @ Error::MilvusRunning { .. }) = outcome else {
        bail!("{what} beside Milvus gave {outcome:?}");
    };
    println!("{what} was refused: {refusal}");
    Ok(())
}

fn own_keys() -> KeyRange {
    KeyRange::prefix(format!("{DEFAULT_ROOT}/segmeta/"))
}

/// Every change that there has ever been to segmeta's own keys.
async fn own_history(kv: &impl Kv) -> Result<Vec<String>> {
    let pages = kv.watch(own_keys(), Revision(1)).await?;
    let pages: Vec<_> = pages.take_until(tokio::time::sleep(REPLAY_TIME)).collect().await;
    let mut history = Vec::new();
    for page in pages {
        for entry in page?.iter() {
            let verb = match entry.value {
                None => "delete",
                Some(_) if entry.leased => "put with a lease",
                Some(_) => "put",
            };
            history.push(format!("{verb} {}", String::from_utf8_lossy(entry.key)));
        }
    }
    Ok(history)
}
