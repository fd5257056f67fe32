//! One coordinator on either backend. Only the line that opens the backend differs.
//!
//! Without arguments it runs on RocksDB, in a temporary folder. Given the addresses of an etcd
//! cluster, it runs there, under the root path `two-backends`.

use anyhow::{Result, ensure};
use segmeta_coordinator::collection::NewCollection;
use segmeta_coordinator::index::BuildOutput;
use segmeta_coordinator::kv::{Kv, KvError};
use segmeta_coordinator::model::{
    Binlog, Channel, CollectionId, DataType, FieldBinlog, FieldId, FieldSchema, IndexInfo,
    KeyValuePair, MsgPosition, NodeId, PartitionId,
};
use segmeta_coordinator::segment::{FlushReport, FlushStage, Logs, Segment};
use segmeta_coordinator::{Config, Meta};
use segmeta_kv_etcd::{EtcdConfig, EtcdKv};
use segmeta_kv_rocksdb::RocksKv;

const KEY: FieldId = FieldId(100);
const VECTOR: FieldId = FieldId(101);
const ROWS: i64 = 2000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let endpoints: Vec<String> = std::env::args().skip(1).collect();
    if endpoints.is_empty() {
        let folder = tempfile::tempdir()?;
        run(async || RocksKv::open(&folder)).await
    } else {
        run(async || EtcdKv::connect(EtcdConfig::new(&endpoints)).await).await
    }
}

/// Fills and indexes a collection, restarts, and says what its channel serves.
async fn run<K: Kv>(backend: impl AsyncFn() -> Result<K, KvError>) -> Result<()> {
    let meta = open(backend().await?).await?;
    let (collection, partition) = (meta.allocate_id().await?, meta.allocate_id().await?);
    let channel = Channel::from(format!("dml_0_{collection}v0"));
    create(&meta, collection, partition, &channel).await?;
    ingest(&meta, partition, &channel).await?;
    for build in meta.schedule_builds(collection).await? {
        let attempt = meta.assign_build(build, NodeId(1)).await?;
        // A worker would build the index here.
        let output = BuildOutput { index_file_keys: vec!["HNSW".into()], ..BuildOutput::default() };
        meta.finish_build(build, attempt, output).await?;
    }
    let before = meta.snapshot();
    meta.close().await;

    let meta = open(backend().await?).await?;
    let after = meta.snapshot();
    ensure!(after == before, "the restart changed the metadata");
    let view = after.recovery_view(&channel)?;
    let indexed = view.flushed.iter().filter(|segment| after.is_ready(segment));
    let rows: i64 = indexed.map(Segment::rows).sum();
    ensure!(rows == ROWS, "{channel} serves {rows} indexed rows of {ROWS}");
    println!("after a restart, {channel} serves {rows} indexed rows");
    meta.close().await;
    Ok(())
}

async fn open(kv: impl Kv) -> Result<Meta> {
    Ok(Meta::new(Meta::builder().root("two-backends").open(kv).await?, Config::default())?)
}

async fn create(
    meta: &Meta,
    collection: CollectionId,
    partition: PartitionId,
    channel: &Channel,
) -> Result<()> {
    let mut key = FieldSchema::new(KEY, "id", DataType::Int64);
    key.is_primary_key = true;
    let mut vector = FieldSchema::new(VECTOR, "embedding", DataType::FloatVector);
    vector.type_params.push(KeyValuePair::new("dim", "128"));
    let (name, channels) = (format!("books_{collection}"), vec![channel.clone()]);
    let books = NewCollection::new(collection, name, vec![key, vector], channels, partition);
    meta.create_collection(books).await?;
    meta.create_index(IndexInfo {
        collection_id: collection,
        field_id: VECTOR,
        index_name: "by_embedding".into(),
        index_params: vec![KeyValuePair::new("index_type", "HNSW")],
        ..IndexInfo::default()
    })
    .await?;
    Ok(())
}

/// Finds room for rows, then reports them as a worker would once it has written their files.
async fn ingest(meta: &Meta, partition: PartitionId, channel: &Channel) -> Result<()> {
    let start = meta.timestamp().await?;
    let position = |time| MsgPosition::new(channel.clone(), *b"a message id", time);
    for allocation in meta.allocate(channel, partition, ROWS).await? {
        let mut logs = Logs::default();
        for (field, width) in [(KEY, 8), (VECTOR, 512)] {
            let log =
                Binlog::new(meta.allocate_id().await?, allocation.rows, allocation.rows * width);
            logs.insert.push(FieldBinlog::new(field, [log]));
        }
        meta.report_flush(FlushReport {
            segment: allocation.segment,
            logs,
            rows: allocation.rows,
            start_position: Some(position(start)),
            // The client may send rows until the allocation lapses, so the worker reads that far.
            position: position(allocation.expires),
            stage: FlushStage::Final,
        })
        .await?;
    }
    Ok(())
}
