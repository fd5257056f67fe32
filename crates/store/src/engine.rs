//! The commit, load and follow paths.
//!
//! Callers stage commits in [`Shared`]. One [`Writer`] task takes them in batches and stores them
//! through the [`Owner`], which holds the fencing and the journal. A [`Replica`] turns stored keys
//! into a state, once for a load or continually for a [`Follower`].

mod backend;
mod control;
mod follower;
mod journal;
mod layout;
mod loading;
mod owner;
mod raw;
mod replica;
mod root;
mod staging;
mod writer;

use std::time::Duration;

pub(crate) use backend::Backend;
pub(crate) use follower::Follower;
pub(crate) use layout::Layout;
pub(crate) use owner::Owner;
pub(crate) use replica::Replica;
pub use root::Root;
pub(crate) use staging::{Mode, Shared};
pub(crate) use writer::Writer;

/// How long a background task waits before it tries the backend again.
const RETRY_PAUSE: Duration = Duration::from_millis(200);
