//! The reader, which times and checks recovery views while the writers work.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::Result;
use segmeta_coordinator::Meta;
use segmeta_model::Channel;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::verify;

/// Between passes over the channels, so that on a small machine it does not starve the writers.
const PAUSE: Duration = Duration::from_millis(2);

/// Stops when it is dropped.
pub(crate) struct Reader {
    running: mpsc::Sender<()>,
    thread: JoinHandle<Result<Vec<Duration>>>,
}

impl Reader {
    pub(crate) fn start(meta: Meta, channels: Vec<Channel>) -> Self {
        let (running, stop) = mpsc::channel();
        let thread = spawn_blocking(move || {
            let mut latencies = Vec::new();
            loop {
                for channel in &channels {
                    let started = Instant::now();
                    let snapshot = meta.snapshot();
                    let view = snapshot.recovery_view(channel)?;
                    latencies.push(started.elapsed());
                    verify::served_once(&snapshot, &view)?;
                }
                if stop.recv_timeout(PAUSE) != Err(RecvTimeoutError::Timeout) {
                    latencies.sort();
                    return Ok(latencies);
                }
            }
        });
        Self { running, thread }
    }

    /// How long each read took, shortest first.
    pub(crate) async fn finish(self) -> Result<Vec<Duration>> {
        drop(self.running);
        self.thread.await?
    }
}
