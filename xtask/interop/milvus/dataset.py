"""Records and restores a data set: Milvus's answers, its keys and its log files."""

import base64
import json
import shutil
import sys

import etcd
from answers import observe

LOG_KINDS = ("insert_log", "stats_log", "delta_log")


def copy_logs(source, target):
    for kind in LOG_KINDS:
        if (source / kind).exists():
            shutil.copytree(source / kind, target / kind)


def record(args):
    args.out.mkdir(parents=True, exist_ok=True)
    text = json.dumps(observe(args.port), ensure_ascii=False, indent=1)
    (args.out / "expected.json").write_text(text + "\n", encoding="utf-8")
    if args.etcd:
        dump = etcd.etcdctl(args.etcd, "get", "--prefix", "", "-w", "json")
        (args.out / "etcd.json").write_bytes(dump)
    if args.data:
        copy_logs(args.data, args.out / "files")


def restore(args):
    if etcd.keys(args.etcd, ""):
        sys.exit("etcd is not empty")
    copy_logs(args.source / "files", args.data)
    restored = 0
    for kv in json.loads((args.source / "etcd.json").read_text())["kvs"]:
        if kv.get("lease"):  # sessions of the recorded process; unleased, they would never expire
            continue
        if args.rebuild_indexes and b"/meta/segment-index/" in base64.b64decode(kv["key"]):
            continue
        etcd.put(args.etcd, kv["key"], kv.get("value", ""))
        restored += 1
    print(f"restored {restored} keys")
