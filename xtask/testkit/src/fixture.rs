//! The data sets in `testdata/`.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use segmeta_kv::{Kv, KvExt, Write};
use serde_json::Value;

/// One data set, with root path `by-dev`.
#[derive(Clone, Copy, Debug)]
pub struct Fixture(&'static str);

impl Fixture {
    /// What a real Milvus 2.3.5 wrote.
    pub const MILVUS_2_3: Self = Self("milvus-2.3");
    /// Synthetic records in the formats of Milvus 2.4 and later.
    pub const MODERN: Self = Self("modern-records");

    /// The path of one of its files or folders.
    pub fn path(self, name: &str) -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata").join(self.0).join(name)
    }

    /// One of its JSON files.
    pub fn json(self, name: &str) -> Value {
        serde_json::from_slice(&std::fs::read(self.path(name)).expect("a fixture file"))
            .expect("JSON")
    }

    /// Its keys and values, without the sessions of the Milvus that was running.
    pub fn writes(self) -> Vec<Write> {
        let bytes = |text: &Value| {
            BASE64_STANDARD.decode(text.as_str().unwrap_or_default()).expect("base64")
        };
        let dump = self.json("etcd.json");
        let unleased =
            dump["kvs"].as_array().expect("keys").iter().filter(|pair| pair["lease"].is_null());
        unleased.map(|pair| Write::put(bytes(&pair["key"]), bytes(&pair["value"]))).collect()
    }

    /// Puts those keys into `kv`.
    pub async fn restore(self, kv: &dyn Kv) {
        kv.write_non_atomically(self.writes()).await.expect("restoring a fixture");
    }
}
