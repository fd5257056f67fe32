//! Takes back the empty store that a refused restore has made.

use std::fs;
use std::path::Path;

/// A path at which there was nothing. An empty directory is none, as RocksDB would write into it
/// again on closing.
pub(super) struct Vacancy<'a> {
    path: &'a Path,
    /// The directories that did not exist, the innermost first.
    missing: Vec<&'a Path>,
}

impl<'a> Vacancy<'a> {
    pub(super) fn at(path: &'a Path) -> Option<Self> {
        let is_missing = |path: &&Path| matches!(path.try_exists(), Ok(false));
        // `new/../old` is missing only until `new` is made, and then it is `old`.
        if path.ancestors().filter(is_missing).any(|path| path.ends_with("..")) {
            return None;
        }
        let missing: Vec<_> = path.ancestors().take_while(is_missing).collect();
        (!missing.is_empty()).then_some(Self { path, missing })
    }

    /// Makes it as it was. Failing only leaves an empty store, which a later restore can fill.
    pub(super) fn clear(self) {
        for entry in fs::read_dir(self.path).into_iter().flatten().flatten() {
            let _ = fs::remove_file(entry.path());
        }
        let _ = self.missing.into_iter().try_for_each(fs::remove_dir);
    }
}
