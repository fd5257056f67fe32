"""Milvus's configuration, and where its files are."""

import shutil
import sys
from pathlib import Path

import milvus
import yaml

# As Milvus sees them, in its sandbox.
STORAGE_ROOT = "/var/lib/milvus/data"
RUN_ROOT = "/var/lib/milvus/run"

# Milvus should not rewrite or collect anything unless it is asked to.
BASE_CONFIG = {
    "etcd.endpoints": "127.0.0.1:2379",
    "etcd.use.embed": False,
    "common.storageType": "local",
    "localStorage.path": STORAGE_ROOT,
    "rocksmq.path": f"{RUN_ROOT}/rocksmq",
    "log.level": "info",
    "log.stdout": True,
    "log.file.rootPath": "",
    "dataCoord.enableGarbageCollection": False,
    "dataCoord.compaction.enableAutoCompaction": False,
    "queryCoord.checkInterval": 1000,
    "common.gracefulStopTimeout": 1,  # there is no other node to hand segments to
}
# Every insert or delete batch becomes a binlog of its own at once. Keep both sizes at 1:
# with a larger insert buffer and this delete buffer, Milvus 2.3.5 lost upserted rows.
SMALL_BUFFERS = {
    "dataNode.segment.insertBufSize": 1,
    "dataNode.segment.deleteBufBytes": 1,
    "dataNode.segment.syncPeriod": 5,
}


def run_dir(data):
    """Holds the configuration, the log and the message queue of a storage directory."""
    return Path(f"{data}.run")


def binary_dir():
    """Where the binary is unpacked: once for each virtual environment."""
    return Path(sys.prefix) / f"milvus-{milvus.__version__}" / "bin"


def unpack_binary():
    milvus._initialize_data_files(str(binary_dir().parent))


def write_config(run, overrides):
    template = milvus.MilvusServerConfig()
    text = template.template_text
    next_port = 40000
    for placeholder, name in template.config_key_maps.items():
        value = template.configurable_items[name][1]
        if not value and name.endswith("_port"):
            value = next_port = next_port + 1
        elif value is None:
            value = f"{RUN_ROOT}/{name}"
        text = text.replace(placeholder, template.get_value_text(value))
    config = yaml.safe_load(text)
    for dotted, value in overrides.items():
        *parents, leaf = dotted.split(".")
        node = config
        for parent in parents:
            node = node.setdefault(parent, {})
        node[leaf] = value
    (run / "configs").mkdir(exist_ok=True)
    (run / "configs/milvus.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    glog = Path(template.template_file).with_name("glog.conf")
    if glog.exists():
        shutil.copy(glog, run / "configs")
