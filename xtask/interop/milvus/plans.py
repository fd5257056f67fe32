"""The workloads. Each step names a `step_*` method of `workload.Workload`."""

IVF = {"index_type": "IVF_FLAT", "metric_type": "L2", "params": {"nlist": 8}}
MIXED = {
    "seed": 1,
    "collections": [
        {"name": "all_types", "shards": 2, "partitions": ["red", "blue"],
         "fields": [
             {"name": "id", "type": "INT64", "is_primary": True},
             {"name": "flag", "type": "BOOL"},
             {"name": "i8", "type": "INT8"},
             {"name": "i16", "type": "INT16"},
             {"name": "i32", "type": "INT32"},
             {"name": "i64", "type": "INT64"},
             {"name": "f32", "type": "FLOAT"},
             {"name": "f64", "type": "DOUBLE"},
             {"name": "text", "type": "VARCHAR", "max_length": 200},
             {"name": "doc", "type": "JSON"},
             {"name": "numbers", "type": "ARRAY", "element_type": "INT32", "max_capacity": 4},
             {"name": "words", "type": "ARRAY", "element_type": "VARCHAR", "max_capacity": 3,
              "max_length": 200},
             {"name": "vec", "type": "FLOAT_VECTOR", "dim": 8}],
         "steps": [
             ["index", "vec", "vec_ivf", IVF],
             ["insert", "red", 120], ["insert", "red", 80], ["insert", "blue", 100], ["flush"],
             ["insert", "red", 90], ["delete", 40], ["upsert", "red", 30], ["flush"],
             ["compact"],
             ["insert", "_default", 70], ["insert", "_default", 50], ["upsert", "_default", 10],
             ["delete", 25], ["flush"],
             ["insert", "blue", 40], ["insert", "blue", 20]]},
        {"name": "string_keys", "shards": 2, "partitions": ["kept", "gone"],
         "fields": [
             {"name": "key", "type": "VARCHAR", "max_length": 200, "is_primary": True},
             {"name": "score", "type": "DOUBLE"},
             {"name": "bits", "type": "BINARY_VECTOR", "dim": 64}],
         "steps": [
             ["index", "bits", "bits_ivf",
              {"index_type": "BIN_IVF_FLAT", "metric_type": "HAMMING", "params": {"nlist": 4}}],
             ["insert", "kept", 200], ["insert", "kept", 150], ["insert", "gone", 60], ["flush"],
             ["insert", "kept", 100], ["delete", 50], ["upsert", "kept", 40], ["flush"],
             ["drop_partition", "gone"], ["compact"],
             ["insert", "_default", 80], ["insert", "_default", 80], ["upsert", "_default", 20],
             ["delete", 30], ["flush"]]},
        {"name": "indexed", "shards": 2, "dynamic": True,
         "fields": [
             {"name": "id", "type": "INT64", "is_primary": True},
             {"name": "rank", "type": "INT32"},
             {"name": "vec", "type": "FLOAT_VECTOR", "dim": 16}],
         "steps": [
             ["insert", "_default", 1000], ["insert", "_default", 900],
             ["insert", "_default", 700], ["flush"],
             ["index", "vec", "first_try", IVF], ["drop_index", "first_try"],
             ["index", "vec", "vec_hnsw", {"index_type": "HNSW", "metric_type": "IP",
                                           "params": {"M": 8, "efConstruction": 32}}],
             ["index", "rank", "rank_sort", {"index_type": "STL_SORT"}],
             ["delete", 100], ["flush"]]},
        {"name": "dropped", "shards": 2,
         "fields": [
             {"name": "id", "type": "INT64", "is_primary": True},
             {"name": "vec", "type": "FLOAT_VECTOR", "dim": 4}],
         "steps": [["insert", "_default", 50], ["flush"], ["index", "vec", "vec_ivf", IVF],
                   ["drop"]]},
    ],
}
# Makes Milvus take one id of each kind.
NEWCOMER = {
    "seed": 2,
    "collections": [
        {"name": "newcomer", "shards": 1,
         "fields": [
             {"name": "id", "type": "INT64", "is_primary": True},
             {"name": "vec", "type": "FLOAT_VECTOR", "dim": 4}],
         "steps": [["insert", "_default", 50], ["flush"], ["index", "vec", "vec_ivf", IVF]]},
    ],
}
# For small segments. It ends with some that filled up and were flushed unasked, and with rows and
# deletes that are only in the message queue.
UNFINISHED = {
    "seed": 3,
    "collections": [
        {"name": "unfinished", "shards": 1, "partitions": ["slow"],
         "fields": [
             {"name": "id", "type": "INT64", "is_primary": True},
             {"name": "vec", "type": "FLOAT_VECTOR", "dim": 128}],
         "steps": [["index", "vec", "vec_ivf", IVF],
                   ["insert", "_default", 1200], ["delete", 50], ["flush"],
                   ["insert", "slow", 20], ["insert", "_default", 1500], ["delete", 50],
                   ["upsert", "_default", 30], ["await_segments", 2],
                   ["insert", "_default", 40], ["delete", 60]]},
    ],
}
PLANS = {"mixed": MIXED, "newcomer": NEWCOMER, "unfinished": UNFINISHED}
