//! The faults. Each starts from a healthy system, and is lifted before the next.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};

use crate::cluster::Cluster;
use crate::fleet::{Fleet, Stage};
use crate::history::History;
use crate::proxy::Cut;
use crate::report::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    KillLeader,
    PauseLeader,
    KillOwner,
    PauseOwner,
    CutRequest,
    CutReply,
    CutAndIsolate,
    Compact,
}

/// All that runs. Dropping it kills every child, paused or not.
pub(crate) struct World {
    pub(crate) fleet: Fleet,
    pub(crate) history: History,
    pub(crate) cluster: Cluster,
}

impl Fault {
    pub(crate) const ALL: [Self; 8] = [
        Self::KillLeader,
        Self::PauseLeader,
        Self::KillOwner,
        Self::PauseOwner,
        Self::CutRequest,
        Self::CutReply,
        Self::CutAndIsolate,
        Self::Compact,
    ];

    /// Every kind once in each round, in a new order.
    pub(crate) fn schedule(mut random: Rng) -> impl Iterator<Item = Self> {
        let round = move || {
            let mut round = Self::ALL;
            random.shuffle(&mut round);
            round
        };
        std::iter::repeat_with(round).flatten()
    }

    pub(crate) fn description(self) -> &'static str {
        match self {
            Self::KillLeader => "etcd's leader killed",
            Self::PauseLeader => "etcd's leader paused past an election",
            Self::KillOwner => "owner killed",
            Self::PauseOwner => "owner paused past a takeover",
            Self::CutRequest => "write cut before it arrived whole",
            Self::CutReply => "write cut before its reply",
            Self::CutAndIsolate => "write cut and its owner isolated",
            Self::Compact => "history compacted past the standby",
        }
    }

    pub(crate) fn inflict(self, world: &mut World, random: &mut Rng) -> Result<()> {
        let World { fleet, history, cluster } = world;
        cluster.revive()?;
        match self {
            Self::KillLeader => {
                let leader = cluster.leader(None)?;
                cluster.etcd.kill(leader);
                cluster.leader(Some(leader))?;
                cluster.restart(leader);
                Ok(())
            }
            Self::PauseLeader => {
                let leader = cluster.leader(None)?;
                cluster.signal(leader, SIGSTOP)?;
                cluster.leader(Some(leader))?;
                // Some requests time out meanwhile and arrive late, and some are still awaited.
                sleep(Duration::from_millis(random.u64(..800)));
                cluster.signal(leader, SIGCONT)
            }
            Self::KillOwner => fleet.node(Stage::Owner)?.kill(),
            Self::PauseOwner => pause_owner(fleet),
            Self::CutRequest => cut(fleet, Cut { delivers: false, isolates: false }),
            Self::CutReply => cut(fleet, Cut { delivers: true, isolates: false }),
            Self::CutAndIsolate => cut_and_isolate(fleet, random.bool()),
            Self::Compact => {
                fleet.node(Stage::Standby)?.link.isolate();
                // Short, since only the standby could take over if the owner were to lose its lease.
                sleep(Duration::from_millis(300));
                cluster.compact(|| history.reached())?;
                fleet.reconnect();
                Ok(())
            }
        }
    }
}

fn pause_owner(fleet: &mut Fleet) -> Result<()> {
    let owner = fleet.node(Stage::Owner)?;
    let paused = owner.incarnation;
    owner.signal(SIGSTOP)?;
    fleet.wait_until("a takeover", |fleet| {
        fleet.nodes.iter().any(|node| node.stage == Stage::Owner && node.incarnation != paused)
    })?;
    let mut sleeper = fleet.nodes.iter().filter(|node| node.incarnation == paused);
    sleeper.try_for_each(|node| node.signal(SIGCONT))?;
    fleet.wait_until("the replaced owner to stop", |fleet| {
        fleet.nodes.iter().all(|node| node.incarnation != paused)
    })
}

fn cut(fleet: &mut Fleet, cut: Cut) -> Result<()> {
    *fleet.trap.lock() = Some(cut);
    fleet.wait_until("a write to cut", |fleet| fleet.trap.lock().is_none())
}

/// After a mere cut, the engine finds out what happened before it answers. Here it cannot.
fn cut_and_isolate(fleet: &mut Fleet, delivers: bool) -> Result<()> {
    // A write in the middle of a journal leaves no commit in doubt.
    const ATTEMPTS: usize = 5;
    for _ in 0..ATTEMPTS {
        let start = fleet.testimony.answers.len();
        let heard = |fleet: &Fleet, wanted| {
            fleet.testimony.answers[start..].iter().any(|(_, outcome)| *outcome == wanted)
        };
        cut(fleet, Cut { delivers, isolates: true })?;
        fleet.wait_until("a commit to fail", |fleet| heard(fleet, Outcome::NotApplied))?;
        fleet.reconnect();
        fleet.wait_for_health()?;
        if heard(fleet, Outcome::Unknown) {
            break;
        }
    }
    Ok(())
}
