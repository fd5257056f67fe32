use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use segmeta_kv::{KeyRange, Kv, KvExt, Write};
use segmeta_kv_rocksdb::RocksKv;
use segmeta_testkit::{Etcd, Fixture};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) const OLD: Fixture = Fixture::MILVUS_2_3;
pub(crate) const MODERN: Fixture = Fixture::MODERN;
pub(crate) const SEGMENTS: &str = "by-dev/meta/datacoord-meta/s/";

/// The command, with none of the caller's settings or credentials.
pub(crate) fn segmeta() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_segmeta"));
    command.env_clear().stdin(Stdio::null());
    command
}

pub(crate) struct Printed {
    pub(crate) out: String,
    pub(crate) err: String,
}

#[track_caller]
pub(crate) fn expect(command: &mut Command, code: i32) -> Printed {
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(code), "{command:?}\n{out}\n{err}");
    Printed { out, err }
}

#[track_caller]
pub(crate) fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

/// The ids in a JSON list, be they numbers or strings, in order.
pub(crate) fn ids<'a>(values: impl IntoIterator<Item = &'a Value>) -> Vec<i64> {
    let id = |id: &Value| id.as_i64().unwrap_or_else(|| id.as_str().unwrap().parse().unwrap());
    values.into_iter().map(id).collect()
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// A store, and a folder in which the command runs.
pub(crate) struct Site {
    pub(crate) etcd: Option<Etcd>,
    folder: TempDir,
}

impl Site {
    pub(crate) fn rocksdb() -> Self {
        Self { etcd: None, folder: tempfile::tempdir().unwrap() }
    }

    pub(crate) fn etcd() -> Self {
        Self { etcd: Some(Etcd::start()), ..Self::rocksdb() }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn address(&self) -> String {
        self.etcd.as_ref().map_or("db".into(), |etcd| {
            format!("etcd://{}", etcd.endpoints().join(",").replace("http://", ""))
        })
    }

    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = segmeta();
        command.current_dir(self.folder.path()).env("SEGMETA_STORE", self.address());
        command.args(line.split_whitespace());
        command
    }

    #[track_caller]
    pub(crate) fn ok(&self, line: &str) -> String {
        expect(&mut self.command(line), 0).out
    }

    #[track_caller]
    pub(crate) fn refuses(&self, line: &str, reason: &str) {
        assert_has(&expect(&mut self.command(line), 2).err, reason);
    }

    #[track_caller]
    pub(crate) fn json(&self, line: &str) -> Vec<Value> {
        serde_json::from_str(&self.ok(&format!("{line} --format json"))).unwrap()
    }

    pub(crate) fn restore(&self, fixture: Fixture) {
        expect(self.command("restore").arg(fixture.path("etcd.json")), 0);
    }

    /// Copies the real fixture's files to `files`.
    pub(crate) fn copy_files(&self) {
        copy(&OLD.path("files"), &self.path("files"));
    }

    pub(crate) async fn kv(&self) -> Arc<dyn Kv> {
        match &self.etcd {
            Some(etcd) => Arc::new(etcd.kv().await),
            None => Arc::new(RocksKv::open(self.path("db")).unwrap()),
        }
    }

    pub(crate) async fn write(&self, writes: impl IntoIterator<Item = Write>) {
        self.kv().await.write_non_atomically(writes.into_iter().collect()).await.unwrap();
    }

    pub(crate) async fn read(&self, prefix: &str) -> BTreeMap<Vec<u8>, Vec<u8>> {
        let kv = match &self.etcd {
            Some(_) => self.kv().await,
            None => Arc::new(RocksKv::open_read_only(self.path("db")).unwrap()),
        };
        kv.read(KeyRange::prefix(prefix)).await.unwrap()
    }
}

fn copy(from: &Path, to: &Path) {
    if from.is_file() {
        fs::copy(from, to).unwrap();
        return;
    }
    fs::create_dir(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        copy(&entry.path(), &to.join(entry.file_name()));
    }
}

pub(crate) fn files(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else { return vec![path.into()] };
    entries.flat_map(|entry| files(&entry.unwrap().path())).collect()
}
