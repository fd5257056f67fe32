//! Maps whose clones share their contents, which is what makes snapshots cheap.

mod change;
mod map;
mod multi_map;
mod node;

pub use change::Change;
pub use map::CowMap;
pub use multi_map::CowMultiMap;
