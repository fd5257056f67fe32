//! The two nodes as the parent sees them. One that ends is replaced by a new standby.

use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, TryRecvError};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::proxy::{Link, Trap};
use crate::report::{Order, Outcome, Report};
use crate::verify::Testimony;
use crate::workload::WRITERS;
use crate::{node, wait};

pub(crate) struct Fleet {
    pub(crate) nodes: Vec<Node>,
    pub(crate) trap: Trap,
    pub(crate) testimony: Testimony,
    members: Vec<SocketAddr>,
    random: Rng,
    incarnations: u32,
}

pub(crate) struct Node {
    pub(crate) incarnation: u32,
    pub(crate) link: Link,
    pub(crate) stage: Stage,
    pub(crate) fingerprint: Option<u64>,
    acknowledged: u32,
    was_killed: bool,
    process: Child,
    lines: Receiver<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Loading,
    Standby,
    Owner,
}

impl Fleet {
    pub(crate) fn new(members: Vec<SocketAddr>, random: Rng) -> Self {
        let (nodes, trap, testimony) = Default::default();
        Self { nodes, trap, testimony, members, random, incarnations: 0 }
    }

    /// Takes in the reports so far, and replaces the nodes that have ended.
    pub(crate) fn tend(&mut self) -> Result<()> {
        for index in (0..self.nodes.len()).rev() {
            if self.nodes[index].listen(&mut self.testimony)? {
                let mut node = self.nodes.remove(index);
                let (status, incarnation) = (node.process.wait()?, node.incarnation);
                ensure!(node.was_killed || status.success(), "incarnation {incarnation}: {status}");
                self.testimony.fenced += usize::from(status.success());
            }
        }
        while self.nodes.len() < 2 {
            self.start_node()?;
        }
        Ok(())
    }

    pub(crate) fn wait_until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) -> Result<()> {
        wait::until(what, || self.tend().map(|()| holds(self)))
    }

    /// Waits until some node has acknowledged a number of further commits.
    pub(crate) fn wait_for_progress(&mut self) -> Result<()> {
        self.tend()?;
        self.nodes.iter_mut().for_each(|node| node.acknowledged = 0);
        self.wait_until("progress", |fleet| fleet.nodes.iter().any(Node::has_progressed))
    }

    /// Waits until there is one owner that makes progress, and one standby.
    pub(crate) fn wait_for_health(&mut self) -> Result<()> {
        self.wait_for_progress()?;
        self.wait_until("a working owner and a standby", |fleet| {
            fleet.nodes.iter().any(Node::has_progressed)
                && fleet.nodes.iter().any(|node| node.stage == Stage::Standby)
        })
    }

    pub(crate) fn node(&mut self, stage: Stage) -> Result<&mut Node> {
        self.nodes.iter_mut().find(|node| node.stage == stage).context("no node has that role")
    }

    pub(crate) fn reconnect(&self) {
        self.nodes.iter().for_each(|node| node.link.reconnect());
    }

    fn start_node(&mut self) -> Result<()> {
        self.incarnations += 1;
        self.random.shuffle(&mut self.members);
        let link = Link::open(&self.members, self.trap.clone())?;
        let mut process = Command::new(std::env::current_exe()?)
            .args([node::ROLE, &self.incarnations.to_string(), &self.random.u64(..).to_string()])
            .args(link.endpoints.iter().map(ToString::to_string))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = BufReader::new(process.stdout.take().expect("it is piped"));
        let (sender, lines) = mpsc::channel();
        self.nodes.push(Node {
            incarnation: self.incarnations,
            link,
            stage: Stage::Loading,
            fingerprint: None,
            acknowledged: 0,
            was_killed: false,
            process,
            lines,
        });
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Ok(())
    }
}

impl Node {
    pub(crate) fn kill(&mut self) -> Result<()> {
        self.was_killed = true;
        Ok(self.process.kill()?)
    }

    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        signal_child(self.process.id(), signal)
    }

    pub(crate) fn order(&mut self, order: Order) {
        if let (Some(input), Ok(line)) = (&mut self.process.stdin, serde_json::to_string(&order)) {
            // A node that has just ended is noticed when its reports end.
            let _ = writeln!(input, "{line}");
        }
    }

    fn has_progressed(&self) -> bool {
        !self.was_killed && self.acknowledged >= WRITERS
    }

    /// Returns whether the node has said its last.
    fn listen(&mut self, testimony: &mut Testimony) -> Result<bool> {
        loop {
            let line = match self.lines.try_recv() {
                Ok(line) => line,
                Err(error) => return Ok(error == TryRecvError::Disconnected),
            };
            match serde_json::from_str(&line)? {
                Report::Following => self.stage = Stage::Standby,
                Report::Promoted => self.stage = Stage::Owner,
                Report::Answered(id, outcome) => {
                    self.acknowledged += u32::from(outcome == Outcome::Acknowledged);
                    testimony.answers.push((id, outcome));
                }
                Report::Published(publication) => testimony.publications.push(publication),
                Report::Fingerprint(fingerprint) => self.fingerprint = Some(fingerprint),
            }
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// `pid` must be a child that has not been waited for, so that no other process can have it.
pub(crate) fn signal_child(pid: u32, signal: Signal) -> Result<()> {
    Ok(kill(Pid::from_raw(pid.try_into()?), signal)?)
}
