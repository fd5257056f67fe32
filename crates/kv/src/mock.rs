//! A start for tests that mock the backend under a whole store.

use futures::{StreamExt, stream};

use crate::{Limits, MockKv, Page, Revision};

impl MockKv {
    /// A mock of an empty store without limits, which expects to be opened once by an owner.
    ///
    /// Opening makes one commit. Say with [`expect_commit`](Self::expect_commit) what becomes of
    /// the later ones. To disturb a store that really keeps its data, use
    /// [`FaultyKv`](crate::FaultyKv) instead.
    pub fn ready_to_open() -> Self {
        let mut kv = Self::new();
        kv.expect_limits().return_const(Limits::NONE);
        kv.expect_scan().returning(|_| Ok(stream::iter([Ok(Page::default())]).boxed()));
        kv.expect_lock().once().returning(|_, _| Ok(Box::new(())));
        kv.expect_commit().once().return_const(Ok(Revision(1)));
        kv
    }
}
