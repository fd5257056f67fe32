//! One run, from starting the cluster to the verdict.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use crate::cluster::Cluster;
use crate::fault::{Fault, World};
use crate::fleet::{Fleet, Stage};
use crate::history::History;
use crate::report::Order;
use crate::verify::Audit;
use crate::wait;
use crate::workload::{self, Contents};

const VIOLATIONS_SHOWN: usize = 20;

pub(crate) fn run(faults: usize, seed: u64) -> Result<()> {
    println!("{faults} faults from seed {seed}");
    wait::catch_interrupts()?;
    let (started, mut random) = (Instant::now(), Rng::with_seed(seed));
    let cluster = Cluster::start()?;
    let fleet = Fleet::new(cluster.addresses()?, random.fork());
    let mut world = World { fleet, history: History::record(&cluster), cluster };

    let mut inflicted = Vec::new();
    let mut survive = || {
        world.fleet.wait_for_health()?;
        for (number, fault) in (1..=faults).zip(Fault::schedule(random.fork())) {
            fault
                .inflict(&mut world, &mut random)
                .and_then(|()| world.fleet.wait_for_health())
                .with_context(|| format!("fault {number}: {}", fault.description()))?;
            inflicted.push(fault);
            if number % 20 == 0 {
                println!("  {number} faults after {:.0?}", started.elapsed());
            }
        }
        come_to_rest(&mut world)
    };
    let ending = survive();

    // Even the history of a run that got stuck is audited, as a violation may be the reason.
    let mut audit = Audit::of(&world.history.revisions());
    if let Ok((commit, loaded)) = &ending {
        audit.compare_with_load(*commit, loaded);
        audit.hear(&world.fleet.testimony);
        let replacing = |fault: &&Fault| matches!(fault, Fault::KillOwner | Fault::PauseOwner);
        audit.require_activity(inflicted.iter().filter(replacing).count());
    } else if let Err(error) = world.cluster.print_logs() {
        eprintln!("cannot show etcd's logs: {error}");
    }
    drop(world);

    println!("faults");
    for kind in Fault::ALL {
        let count = inflicted.iter().filter(|fault| **fault == kind).count();
        println!("{count:>8}  {}", kind.description());
    }
    if ending.is_ok() {
        println!("outcomes\n{}", audit.counts);
    }
    for violation in audit.violations.iter().take(VIOLATIONS_SHOWN) {
        println!("violation: {violation}");
    }
    ending?;
    ensure!(audit.violations.is_empty(), "{} violations", audit.violations.len());
    println!(
        "passed in {:.0?}: nothing lost, nothing partial, no write by a replaced owner, \
         and the standby equals a fresh load",
        started.elapsed()
    );
    Ok(())
}

/// Stops the writers, and returns a fresh load that both nodes equal and the history has reached.
fn come_to_rest(World { fleet, history, cluster }: &mut World) -> Result<(u64, Contents)> {
    wait::for_some("the standby and the owner to equal a fresh load", || {
        fleet.tend()?;
        for node in &mut fleet.nodes {
            node.fingerprint = None;
            node.order(Order::StopWriting);
            node.order(Order::SendFingerprint);
        }
        let asked: Vec<u32> = fleet.nodes.iter().map(|node| node.incarnation).collect();
        fleet.wait_until("the nodes' fingerprints", |fleet| {
            let mut nodes = fleet.nodes.iter();
            nodes.all(|node| node.fingerprint.is_some() || !asked.contains(&node.incarnation))
        })?;
        let loaded = cluster.load()?;
        let (fingerprint, head) = (workload::fingerprint(&loaded)?, history.head()?);
        let is_at_rest = fleet.node(Stage::Standby).is_ok()
            && fleet.nodes.iter().all(|node| node.fingerprint == Some(fingerprint))
            && head.sealed.is_none()
            && head.commit == loaded.commit_number();
        is_at_rest.then(|| Ok((head.commit, Contents::of(&loaded)?))).transpose()
    })
}
