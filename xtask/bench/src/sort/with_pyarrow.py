"""Sorts the segment that standard input describes, and prints the seconds that it took.

It is spared the logs' headers, the delete rules and the bloom filter.
"""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

job = json.load(sys.stdin)
key, vector, batch_rows = job["key"], job["vector"], job["batch_rows"]
starts = range(0, job["rows"], batch_rows)


def read(path):
    log = pa.memory_map(path).read_buffer()
    payload = log[log[:4096].to_pybytes().index(b"PAR1") :]
    return pq.ParquetFile(pa.BufferReader(payload)).read(use_threads=False).column(0).chunks


def join(reads):
    # Taking from a chunked array would join it again for every batch.
    return pa.concat_arrays([chunk for done in reads for chunk in done.result()])


def output(field, start):
    return f"{job['output']}/{field}-{start}"


def sync(path):
    descriptor = os.open(path, os.O_RDONLY)
    os.fsync(descriptor)
    os.close(descriptor)


def write(field, start):
    rows = order.result()[start : start + batch_rows]
    values = pc.take(columns[field].result(), rows, boundscheck=False)
    # What Codec::Auto chooses for this data.
    codec, level = ("none", None) if field == vector else ("zstd", 1)
    pq.write_table(
        pa.table([values], schema=pa.schema([pa.field("val", values.type, nullable=False)])),
        output(field, start),
        compression=codec,
        compression_level=level,
        use_dictionary=False,
        write_statistics=False,
    )
    return disk.submit(sync, output(field, start))


# The first array that pyarrow makes sets off imports.
pc.sort_indices(pa.array([0]))
began = time.perf_counter()
with ThreadPoolExecutor(pa.cpu_count()) as cores, ThreadPoolExecutor(8) as disk:
    columns = {}
    for field in sorted(job["fields"], key=lambda field: (field != key, field != vector)):
        reads = [cores.submit(read, path) for path in job["fields"][field]]
        columns[field] = cores.submit(join, reads)
        if field == key:
            order = cores.submit(lambda: pc.sort_indices(columns[key].result()))
    fields = sorted(columns, key=lambda field: field != vector)
    for written in [cores.submit(write, field, start) for field in fields for start in starts]:
        written.result().result()
sync(job["output"])
print(time.perf_counter() - began)

for field in fields:
    assert sum(pq.read_metadata(output(field, start)).num_rows for start in starts) == job["rows"]
keys = pa.concat_tables(pq.ParquetFile(output(key, start)).read() for start in starts).column(0)
assert pc.all(pc.less(keys[:-1], keys[1:])).as_py()
