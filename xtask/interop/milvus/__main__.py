"""Drives a real Milvus, from the PyPI package `milvus`, on loopback.

    serve     run Milvus on --etcd and --data until standard input ends; prints "ready"
    workload  run a seeded workload
    delete    delete every third row, and see that it is gone
    flush     flush every collection
    record    write down what Milvus's API says (with --etcd and --data, a whole data set)
    restore   put a recorded data set into an empty etcd and storage directory
    check     compare a running Milvus with a recorded expected.json

A data set has no index files, and a collection does not load while a record names a missing one.
So give --rebuild-indexes to `restore`, or to `check` if the keys are in etcd already.
"""

import argparse
import asyncio
import ipaddress
from pathlib import Path

import answers
import changes
import dataset
import server
import workload
from plans import PLANS


def loopback_endpoint(text):
    host, _, port = text.rpartition(":")
    if not ipaddress.IPv4Address(host).is_loopback:
        raise argparse.ArgumentTypeError("must be a loopback address, such as 127.0.0.1:2379")
    return f"{host}:{int(port)}"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name, run, required=()):
        sub = commands.add_parser(name)
        sub.set_defaults(run=run)
        sub.add_argument("--etcd", type=loopback_endpoint, required="etcd" in required)
        sub.add_argument("--data", type=lambda text: Path(text).resolve(), required="data" in required,
                         help="storage root, the parent of insert_log")
        sub.add_argument("--port", type=int, default=19530, help="Milvus's client port")
        return sub

    sub = command("serve", server.serve, ("etcd", "data"))
    sub.add_argument("--set", action="append", default=[], metavar="KEY=VALUE",
                     help="override a milvus.yaml setting")
    sub.add_argument("--small-buffers", action="store_true", help="one binlog for each batch")
    command("workload", workload.run).add_argument("plan", choices=PLANS)
    command("delete", changes.delete)
    command("flush", changes.flush)
    command("record", dataset.record).add_argument("--out", type=Path, required=True)
    sub = command("restore", dataset.restore, ("etcd", "data"))
    sub.add_argument("source", type=Path, help="directory with etcd.json and files/")
    sub.add_argument("--rebuild-indexes", action="store_true", help="leave out segment-index keys")
    sub = command("check", answers.check)
    sub.add_argument("expected", type=Path)
    sub.add_argument("--without", nargs="*", default=[], metavar="NAME",
                     help="collections that must be gone by now")
    sub.add_argument("--rebuild-indexes", action="store_true",
                     help="drop and create every index first, for data without index files")
    command("_inside", lambda args: asyncio.run(server.inside(args)), ("data",))
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
