"""The little that these commands need from etcd."""

import json
import os
import subprocess
import urllib.request

# Everything is on loopback, so a proxy in the environment must not be asked.
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def etcdctl(endpoint, *argv):
    return subprocess.run(["etcdctl", f"--endpoints={endpoint}", *argv], check=True,
                          stdout=subprocess.PIPE, env={**os.environ, "ETCDCTL_API": "3"}).stdout


def keys(endpoint, prefix):
    return set(etcdctl(endpoint, "get", "--prefix", prefix, "--keys-only").decode().split())


def put(endpoint, key, value):
    """Both are in base64, as in a dump."""
    body = json.dumps({"key": key, "value": value}).encode()
    DIRECT.open(f"http://{endpoint}/v3/kv/put", body).close()
