"""Asks Milvus's API about every collection."""

import json
import sys

from client import connect
from pymilvus import Collection, connections, db, utility
from pymilvus.grpc_gen import milvus_pb2


def plain(value):
    """Protobuf messages and query results as JSON values. Integers stay integers."""
    if hasattr(value, "DESCRIPTOR"):
        out = {}
        for field in value.DESCRIPTOR.fields:
            item = getattr(value, field.name)
            if field.name == "status":
                continue
            if field.label == field.LABEL_REPEATED:
                out[field.name] = plain(list(item))
            elif field.enum_type:
                out[field.name] = field.enum_type.values_by_number[item].name
            elif not field.message_type or value.HasField(field.name):
                out[field.name] = plain(item)
        return out
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, bytes):
        return value.hex()
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "__len__") and not isinstance(value, str):
        return [plain(item) for item in value]
    return value


def query(collection, expr, fields):
    return collection.query(expr, output_fields=fields, consistency_level="Strong", timeout=120)


def primary_keys(collection):
    pk = collection.primary_field.name
    is_int = collection.primary_field.dtype.name == "INT64"
    everything = f"{pk} >= 0 or {pk} < 0" if is_int else f'{pk} >= ""'
    return sorted(row[pk] for row in query(collection, everything, [pk]))


def contents(alias, collection):
    collection.load(timeout=120)
    pk, keys = collection.primary_field.name, primary_keys(collection)
    sample = json.dumps(keys[:: max(1, len(keys) // 12)], ensure_ascii=False)
    fields = ["*"] + [f.name for f in collection.schema.fields]
    rows = query(collection, f"{pk} in {sample}", fields) if keys else []
    served = utility.get_query_segment_info(collection.name, using=alias)
    return {
        "served_segments": sorted(segment.segmentID for segment in served),
        "count": query(collection, "", ["count(*)"])[0]["count(*)"],
        "sample_rows": sorted(plain(rows), key=lambda row: row[pk]),
        "primary_keys": keys,
    }


def describe(alias, name, rebuild_indexes):
    stub = connections._fetch_handler(alias)._stub

    def call(method, **request):
        reply = getattr(stub, method)(getattr(milvus_pb2, f"{method}Request")(**request), timeout=60)
        if reply.status.error_code:
            sys.exit(f"{method} {name}: {reply.status.reason}")
        return plain(reply)

    collection = Collection(name, using=alias)
    if rebuild_indexes:
        collection.release()
        for index in collection.indexes:
            field, params, index_name = index.field_name, index.params, index.index_name
            collection.drop_index(index_name=index_name)
            collection.create_index(field, params, index_name=index_name, timeout=180)
    has_index = bool(collection.indexes)
    info = call("DescribeCollection", collection_name=name)
    partitions = call("ShowPartitions", collection_name=name)
    segments = call("GetPersistentSegmentInfo", collectionName=name)["infos"]
    return {
        "db": alias,
        "name": name,
        "id": info["collectionID"],
        "shards": info["shards_num"],
        "virtual_channels": info["virtual_channel_names"],
        "properties": info["properties"],
        "schema": info["schema"],
        "partitions": dict(zip(partitions["partition_names"], partitions["partitionIDs"])),
        "segments": sorted(segments, key=lambda segment: segment["segmentID"]),
        "indexes": call("DescribeIndex", collection_name=name)["index_descriptions"]
                   if has_index else [],
        "statistics": call("GetCollectionStatistics", collection_name=name)["stats"],
        **(contents(alias, collection) if has_index else {}),  # only these can be loaded
    }


def observe(port, rebuild_indexes=False):
    version = utility.get_server_version(using=connect(port))
    return {"milvus_version": version, "collections": [
        describe(database, name, rebuild_indexes)
        for database in sorted(db.list_database())
        for name in sorted(utility.list_collections(using=connect(port, database)))]}


def check(args):
    expected = json.loads(args.expected.read_text(encoding="utf-8"))["collections"]
    expected = [c for c in expected if c["name"] not in args.without]
    observed = observe(args.port, args.rebuild_indexes)["collections"]
    actual = {c["id"]: c for c in observed if "count" in c}
    failed = False
    for want in expected:
        got = actual.pop(want["id"], {})
        wrong = [key for key in ("name", "partitions", "count", "primary_keys", "sample_rows")
                 if got.get(key) != want[key]]
        failed |= bool(wrong)
        print(f"{want['name']}: count(*) {got.get('count')} (expected {want['count']}), "
              f"{len(got.get('primary_keys', []))} keys:", f"DIFFERS in {wrong}" if wrong else "ok")
        for row, found in zip(want["sample_rows"], got.get("sample_rows", [])):
            for key in row:
                if row[key] != found.get(key):
                    print(f"  {key}: {found.get(key)!r} (expected {row[key]!r})")
    for extra in actual.values():
        print(f"{extra['name']}: not expected")
    sys.exit(1 if failed or actual else 0)
