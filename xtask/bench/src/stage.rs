//! What neighbouring cases share.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use tokio::runtime::Handle;

use crate::backend::{Backend, Source};
use crate::data::Data;
use crate::pair::Pair;

/// A seeded backend and, once a case asks for them, both designs loaded from it.
pub(crate) struct Stage {
    pub(crate) data: Data,
    pub(crate) runtime: Handle,
    pair: Option<Pair>,
    pub(crate) backend: Arc<Backend>,
}

impl Stage {
    pub(crate) fn new(source: Source, data: Data, folder: &Path, runtime: &Handle) -> Result<Self> {
        let backend = Arc::new(runtime.block_on(source.seeded(data, folder))?);
        Ok(Self { data, runtime: runtime.clone(), pair: None, backend })
    }

    /// Both designs. A case leaves them holding the segments that it found.
    pub(crate) fn pair(&mut self) -> Result<&Pair> {
        let pair = match self.pair.take() {
            Some(pair) => pair,
            None => Pair::open(self.data, &self.backend, &self.runtime)?,
        };
        Ok(self.pair.insert(pair))
    }

    /// Frees both designs, and the ownership of the store.
    pub(crate) fn close_pair(&mut self) {
        if let Some(pair) = self.pair.take() {
            self.runtime.block_on(pair.ours.store().clone().close());
        }
    }
}
