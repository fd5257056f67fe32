"""Runs a seeded plan through Milvus's API. Ids and timestamps differ in each run; rows do not."""

import json
import random
import struct
import time
from concurrent.futures import ThreadPoolExecutor

from client import connect
from plans import PLANS
from pymilvus import Collection, CollectionSchema, DataType, FieldSchema, connections, db, utility
from pymilvus.grpc_gen import common_pb2, milvus_pb2

WORDS = ["alpha", "Zulu", "naïve", "Straße", "向量", "数据库", "ベクトル", "привет", "🦀", "a b", "0"]


def random_value(rng, field, kind=None):
    kind = kind or field["type"]
    if kind == "BOOL":
        return rng.random() < 0.5
    if kind.startswith("INT"):
        limit = 1 << (int(kind[3:]) - 1)
        return rng.choice([-limit, 0, limit - 1]) if rng.random() < 0.05 else rng.randrange(-limit, limit)
    if kind == "FLOAT":
        return struct.unpack("f", struct.pack("f", rng.uniform(-1e3, 1e3)))[0]
    if kind == "DOUBLE":
        return rng.uniform(-1e9, 1e9)
    if kind == "VARCHAR":
        return "-".join(rng.choices(WORDS, k=rng.randrange(4)))
    if kind == "JSON":
        return {"n": rng.randrange(1000), "s": rng.choice(WORDS), "l": [rng.random() < 0.5, None]}
    if kind == "ARRAY":
        length = rng.randint(1, field["max_capacity"])
        return [random_value(rng, field, field["element_type"]) for _ in range(length)]
    if kind == "FLOAT_VECTOR":
        return [rng.randrange(-1024, 1024) / 1024 for _ in range(field["dim"])]
    if kind == "BINARY_VECTOR":
        return rng.randbytes(field["dim"] // 8)
    raise ValueError(f"unknown type {kind}")


class Workload:
    """One collection of a plan. Each step of the plan names a `step_*` method."""

    def __init__(self, spec, rng, port):
        self.spec, self.rng = spec, rng
        self.pk = next(f for f in spec["fields"] if f.get("is_primary"))
        self.live = {}  # primary key -> partition
        self.used = set()
        if "db" in spec and spec["db"] not in db.list_database(using=connect(port)):
            db.create_database(spec["db"])
        self.alias = connect(port, spec.get("db", "default"))
        fields = []
        for field in map(dict, spec["fields"]):
            if "element_type" in field:
                field["element_type"] = DataType[field["element_type"]]
            fields.append(FieldSchema(field.pop("name"), DataType[field.pop("type")], **field))
        schema = CollectionSchema(fields, enable_dynamic_field=spec.get("dynamic", False))
        self.collection = Collection(spec["name"], schema, using=self.alias,
                                     shards_num=spec["shards"], **spec.get("options", {}))
        for name in spec.get("partitions", []):
            self.collection.create_partition(name)

    def new_key(self):
        while True:
            if self.pk["type"] == "INT64":
                key = self.rng.randrange(-10**6, 10**6) * self.rng.choice([1, 1, 1, 10**12 + 1])
            else:
                key = f"{self.rng.choice(WORDS)}{self.rng.randrange(10**5)}"
            if key not in self.used:
                self.used.add(key)
                return key

    def row(self, key):
        row = {f["name"]: random_value(self.rng, f) for f in self.spec["fields"] if f is not self.pk}
        if not self.pk.get("auto_id"):
            row[self.pk["name"]] = key
        if self.spec.get("dynamic") and self.rng.random() < 0.5:
            row["extra"] = self.rng.choice(WORDS)
        return row

    def pick(self, count, partition):
        return self.rng.sample([k for k, p in self.live.items() if p == partition], count)

    def step_insert(self, partition, count):
        rows = [self.row(self.new_key()) for _ in range(count)]
        result = self.collection.insert(rows, partition_name=partition)
        self.live.update(dict.fromkeys(result.primary_keys, partition))

    def step_upsert(self, partition, count):
        self.collection.upsert([self.row(k) for k in self.pick(count, partition)], partition)

    def step_delete(self, count):
        keys = self.rng.sample(list(self.live), count)
        self.collection.delete(f"{self.pk['name']} in {json.dumps(keys, ensure_ascii=False)}")
        for key in keys:
            del self.live[key]

    def step_flush(self):
        self.collection.flush(timeout=180)

    def step_await_segments(self, count):
        """Waits until this many are flushed."""
        request = milvus_pb2.GetPersistentSegmentInfoRequest(collectionName=self.spec["name"])
        stub = connections._fetch_handler(self.alias)._stub
        while count > sum(segment.state == common_pb2.Flushed
                          for segment in stub.GetPersistentSegmentInfo(request, timeout=60).infos):
            time.sleep(0.5)

    def step_index(self, field, name, params):
        self.collection.create_index(field, params, index_name=name, timeout=180)

    def step_drop_index(self, name):
        self.collection.drop_index(index_name=name)

    def step_compact(self):
        time.sleep(3)  # only segments whose index is finished are compacted
        for index in self.collection.indexes:
            utility.wait_for_index_building_complete(
                self.spec["name"], index.index_name, using=self.alias)
        self.collection.compact()
        self.collection.wait_for_compaction_completed(timeout=180)

    def step_drop_partition(self, name):
        self.collection.drop_partition(name)
        self.live = {k: p for k, p in self.live.items() if p != name}

    def step_drop(self):
        self.collection.drop()
        self.live = {}

    def run(self):
        for name, *params in self.spec["steps"]:
            getattr(self, f"step_{name}")(*params)
            time.sleep(1)  # several time ticks, so that batches reach storage one by one


def run(args):
    plan = PLANS[args.plan]
    workloads = [Workload(spec, random.Random(f"{plan['seed']}/{spec['name']}"), args.port)
                 for spec in plan["collections"]]
    with ThreadPoolExecutor() as pool:
        list(pool.map(Workload.run, workloads))
