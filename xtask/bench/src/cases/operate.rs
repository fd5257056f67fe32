//! Backup, restore, `status` and showing one collection, through the calls that the command makes.
//!
//! A row that ends in `_cpu` gives the processor time of this process, and so leaves out etcd's.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use segmeta_backup::{backup, restore};
use segmeta_collection::NewCollection;
use segmeta_coordinator::{GarbagePolicy, Meta, MetaSnapshot};
use segmeta_kv::{KeyRange, Kv, KvExt, Limits, Txn, Write};
use segmeta_kv_rocksdb::RocksKv;
use segmeta_model::{
    DataType, FieldId, FieldIndex, FieldSchema, IndexId, IndexInfo, KeyValuePair, Stored, keys,
};
use segmeta_store::{DEFAULT_ROOT, Store};
use segmeta_testkit::Etcd;
use tempfile::TempDir;
use tokio::runtime::Handle;

use crate::data::{Data, KEYS_PER_SEGMENT};
use crate::heap::peak_growth;
use crate::pair::agree;
use crate::report::{Measurement, Unit};

type Rows = Result<Vec<Measurement>>;

/// Name, work, and the ratio to reach.
pub(crate) type Case = (&'static str, fn(&Stores) -> Rows, Option<f64>);

pub(crate) const CASES: &[Case] = &[
    ("backup_rocksdb", |stores| stores.backups(&stores.large()?.reader()?), Some(0.67)),
    ("restore_rocksdb", restore_rocksdb, Some(0.67)),
    ("backup_memory", |stores| stores.peaks(back_up_again), Some(0.67)),
    ("restore_memory", |stores| stores.peaks(restore_anew), Some(0.67)),
    ("status", status, Some(0.8)),
    ("restore_etcd", restore_etcd, Some(0.67)),
    ("backup_etcd", |stores| stores.backups(&stores.etcd()?), Some(0.67)),
    ("show_collection", show_collection, Some(10.0)),
];

/// They have 1,000,300 and 100,100 keys.
const LARGE: Data = Data { segments: 142_900 };
const SMALL: Data = Data { segments: 14_300 };
const REPEATS: usize = 5;

/// The stores that the cases share, each made when it is first needed.
pub(crate) struct Stores {
    runtime: Handle,
    large: OnceCell<Saved>,
    etcd: OnceCell<Etcd>,
    folder: TempDir,
}

/// A closed RocksDB store and its backup.
struct Saved {
    keys: u64,
    directory: TempDir,
    file: PathBuf,
}

impl Saved {
    fn reader(&self) -> Result<RocksKv> {
        Ok(RocksKv::open_read_only(&self.directory)?)
    }

    async fn restore_into(&self, kv: &dyn Kv) -> Result<()> {
        agree(restore(kv, DEFAULT_ROOT, &self.file, |_| ()).await?.keys, self.keys)
    }
}

impl Stores {
    pub(crate) fn new(folder: &Path, runtime: &Handle) -> Result<Self> {
        let folder = TempDir::with_prefix_in("bench-", folder)?;
        Ok(Self { runtime: runtime.clone(), large: OnceCell::new(), etcd: OnceCell::new(), folder })
    }

    fn large(&self) -> Result<&Saved> {
        get_or_make(&self.large, || self.save(LARGE))
    }

    /// A connection to an etcd that holds the large store.
    fn etcd(&self) -> Result<Arc<dyn Kv>> {
        let etcd = get_or_make(&self.etcd, || {
            let (etcd, kv) = self.empty_etcd();
            self.runtime.block_on(self.large()?.restore_into(&kv)).map(|()| etcd)
        })?;
        Ok(Arc::new(self.runtime.block_on(etcd.kv())))
    }

    fn empty_etcd(&self) -> (Etcd, Arc<dyn Kv>) {
        let etcd = Etcd::start_in(self.folder.path(), 1, &[]);
        let kv = Arc::new(self.runtime.block_on(etcd.kv()));
        (etcd, kv)
    }

    fn empty_rocksdb(&self) -> Result<(TempDir, Arc<dyn Kv>)> {
        let directory = TempDir::new_in(&self.folder)?;
        let kv = Arc::new(RocksKv::open(&directory)?);
        Ok((directory, kv))
    }

    /// A closed store with the segments of `data`, and whatever `first` writes.
    fn rocksdb(
        &self,
        data: Data,
        first: impl AsyncFnOnce(&Arc<dyn Kv>) -> Result<()>,
    ) -> Result<TempDir> {
        let (directory, kv) = self.empty_rocksdb()?;
        self.runtime.block_on(first(&kv))?;
        for collection in 0..data.collections() {
            self.runtime.block_on(kv.write_non_atomically(data.writes(collection).collect()))?;
        }
        Ok(directory)
    }

    fn save(&self, data: Data) -> Result<Saved> {
        let saved = Saved {
            keys: (data.segments * KEYS_PER_SEGMENT) as u64,
            directory: self.rocksdb(data, async |_| Ok(()))?,
            file: self.folder.path().join(format!("{}.backup", data.segments)),
        };
        back_up_again(self, &saved).map(|()| saved)
    }

    /// The result of `work`, and what it took.
    fn timed<T>(&self, work: impl Future<Output = Result<T>>) -> Result<(T, Cost)> {
        let (start, cpu_before) = (Instant::now(), cpu_millis());
        let result = self.runtime.block_on(work)?;
        let millis = start.elapsed().as_secs_f64() * 1e3;
        let cpu = cpu_millis().zip(cpu_before).map(|(after, before)| after - before);
        Ok((result, Cost { millis, cpu }))
    }

    /// The other side only counts the keys.
    fn backups(&self, kv: &dyn Kv) -> Rows {
        let (keys, file) = (self.large()?.keys, self.folder.path().join("timed.backup"));
        race(REPEATS, || {
            let (scanned, bare) = self.timed(count_keys(kv))?;
            let (saved, ours) =
                self.timed(async { Ok(backup(kv, DEFAULT_ROOT, &file, |_| ()).await?) })?;
            agree([scanned, saved.keys], [keys; 2]).map(|()| [ours, bare])
        })
    }

    /// The other side has its transactions ready in memory, and sends them with no guards. Also
    /// returns what keeps the restored store alive.
    fn restore<T>(&self, empty: impl Fn() -> Result<(T, Arc<dyn Kv>)>) -> Result<([Cost; 2], T)> {
        const COMMITS_AT_ONCE: usize = 4;
        let (saved, (place, kv)) = (self.large()?, empty()?);
        let txns = self.runtime.block_on(transactions(&saved.reader()?, kv.limits()))?;
        let commits =
            stream::iter(txns).map(|txn| kv.commit(txn)).buffer_unordered(COMMITS_AT_ONCE);
        let ((), bare) = self.timed(commits.err_into().try_for_each(async |_| Ok(())))?;
        drop((kv, place));

        let (place, kv) = empty()?;
        let ((), ours) = self.timed(saved.restore_into(&kv))?;
        agree(self.runtime.block_on(count_keys(&kv))?, saved.keys)?;
        Ok(([ours, bare], place))
    }

    /// The peak of `work` on the large store, against that on one a tenth of its size. Both are
    /// divided by the segments of the large one. RocksDB's and zstd's own buffers are not seen.
    fn peaks(&self, work: fn(&Self, &Saved) -> Result<()>) -> Rows {
        let peak = |saved| {
            let (done, bytes) = peak_growth(|| work(self, saved));
            done.map(|()| bytes / LARGE.segments as f64)
        };
        let small = self.save(SMALL)?;
        let samples = vec![[peak(self.large()?)?, peak(&small)?]];
        Ok(vec![Measurement { suffix: None, unit: Unit::Bytes, samples }])
    }
}

fn back_up_again(stores: &Stores, saved: &Saved) -> Result<()> {
    let kv = saved.reader()?;
    agree(stores.runtime.block_on(backup(&kv, DEFAULT_ROOT, &saved.file, |_| ()))?.keys, saved.keys)
}

fn restore_anew(stores: &Stores, saved: &Saved) -> Result<()> {
    let (_directory, kv) = stores.empty_rocksdb()?;
    stores.runtime.block_on(saved.restore_into(&kv))
}

fn restore_rocksdb(stores: &Stores) -> Rows {
    race(REPEATS, || Ok(stores.restore(|| stores.empty_rocksdb())?.0))
}

/// It runs once, as filling etcd is slow, and later cases read what it restored.
fn restore_etcd(stores: &Stores) -> Rows {
    race(1, || {
        let (costs, etcd) = stores.restore(|| Ok(stores.empty_etcd()))?;
        stores.etcd.get_or_init(|| etcd);
        Ok(costs)
    })
}

/// The other side only opens the store.
fn status(stores: &Stores) -> Rows {
    let data = Data::new(100_000);
    let directory = stores.rocksdb(data, async |kv| create_collections(kv, data).await)?;
    let open = async || {
        let kv = RocksKv::open_read_only(&directory)?;
        snapshot(&Meta::builder().tolerant().open_read_only(kv).await?)
    };
    race(REPEATS, || {
        let (_, bare) = stores.timed(open())?;
        let ((status, _meta), ours) = stores.timed(async {
            open().await.map(|meta| (meta.status(&GarbagePolicy::default()), meta))
        })?;
        let counts = [status.segments.values().sum(), status.collections, status.indexes.len()];
        agree(counts, [data.segments, data.collections(), data.collections()])?;
        Ok([ours, bare])
    })
}

/// The other side opens the whole store.
fn show_collection(stores: &Stores) -> Rows {
    let (kv, id) = (stores.etcd()?, LARGE.collection(LARGE.collections() / 2));
    race(REPEATS, || {
        let (whole, bare) =
            stores.timed(async { snapshot(&Meta::builder().open_read_only(kv.clone()).await?) })?;
        let (part, ours) = stores
            .timed(async { snapshot(&Meta::builder().open_collection(kv.clone(), id).await?) })?;
        ensure!(!part.segments.is_empty(), "the collection has no segments");
        agree(part.segments.len(), whole.segments.by_collection(id).count())?;
        Ok([ours, bare])
    })
}

fn snapshot(store: &Store) -> Result<MetaSnapshot> {
    Ok(MetaSnapshot::of(&store.snapshot(), store.now())?)
}

/// Each has an index that is still to be built.
async fn create_collections(kv: &Arc<dyn Kv>, data: Data) -> Result<()> {
    let (meta, mut indexes) = (Meta::open(kv.clone()).await?, Vec::new());
    for number in 0..data.collections() {
        let [first, second] = [number, number + data.collections()].map(|n| data.growing(n));
        let (id, field_id) = (first.collection_id, FieldId(102));
        let key = FieldSchema::new(FieldId(100), "id", DataType::Int64);
        let vector = FieldSchema {
            type_params: vec![KeyValuePair::new("dim", "128")],
            ..FieldSchema::new(field_id, "vector", DataType::FloatVector)
        };
        let fields = vec![FieldSchema { is_primary_key: true, ..key }, vector];
        let channels = vec![first.insert_channel, second.insert_channel];
        let new = NewCollection::new(id, format!("c{id}"), fields, channels, first.partition_id);
        meta.create_collection(new).await?;
        let index_id = IndexId(id.0);
        let index_info = IndexInfo { collection_id: id, field_id, index_id, ..Default::default() };
        let index = FieldIndex { index_info, ..FieldIndex::default() }.encode();
        indexes.push(Write::put(format!("{DEFAULT_ROOT}/{}{id}/{index_id}", keys::INDEX), index));
    }
    meta.store().clone().close().await;
    Ok(kv.write_non_atomically(indexes).await?)
}

fn root_range() -> Vec<KeyRange> {
    vec![KeyRange::prefix(format!("{DEFAULT_ROOT}/"))]
}

async fn count_keys(kv: &dyn Kv) -> Result<u64> {
    let pages = kv.scan(root_range()).await?;
    Ok(pages.try_fold(0, async |keys, page| Ok(keys + page.iter().len() as u64)).await?)
}

/// All keys of `source`, in transactions that are as large as a restore's.
async fn transactions(source: &dyn Kv, mut limits: Limits) -> Result<Vec<Txn>> {
    limits.max_bytes = limits.max_bytes.min(4 << 20);
    let (mut pages, mut writes) = (source.scan(root_range()).await?, Vec::new());
    while let Some(page) = pages.try_next().await? {
        for entry in page.iter() {
            writes.push(Write::put(entry.key, entry.value.context("a scan gave a delete")?));
        }
    }
    Ok(limits.split(writes).map(Txn::new).collect())
}

fn get_or_make<T>(cell: &OnceCell<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

struct Cost {
    millis: f64,
    cpu: Option<f64>,
}

/// Repeats `round`, which gives our cost and the baseline's.
fn race(times: usize, mut round: impl FnMut() -> Result<[Cost; 2]>) -> Rows {
    let rounds: Vec<_> = (0..times).map(|_| round()).collect::<Result<_>>()?;
    let row = |suffix, figure: fn(&Cost) -> Option<f64>| {
        let samples = rounds.iter().map(|[ours, bare]| Some([figure(ours)?, figure(bare)?]));
        Some(Measurement { suffix, unit: Unit::Millis, samples: samples.collect::<Option<_>>()? })
    };
    let cpu = row(Some("_cpu"), |cost| cost.cpu.filter(|millis| *millis > 0.0));
    Ok(row(None, |cost| Some(cost.millis)).into_iter().chain(cpu).collect())
}

/// The user and system time of this process, where Linux tells it, in steps of 10 ms.
fn cpu_millis() -> Option<f64> {
    let stat = std::fs::read_to_string("/proc/self/stat").ok()?;
    let ticks = stat.rsplit(')').next()?.split_whitespace().skip(11).take(2);
    ticks.map(|ticks| Some(ticks.parse::<f64>().ok()? * 10.0)).sum()
}
