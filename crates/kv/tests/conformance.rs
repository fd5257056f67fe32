//! The backends of this crate against its own suite.

use segmeta_kv::{FaultyKv, Limits, MemoryKv, conformance_tests};

mod memory {
    use super::*;
    conformance_tests!((MemoryKv::new(), ()));
}

mod limited_and_wrapped {
    use super::*;
    const LIMITS: Limits = Limits { max_writes: 8, max_bytes: 2048 };
    conformance_tests!((FaultyKv::new(MemoryKv::with_limits(LIMITS)), ()));
}
