"""Changes to every collection of a running Milvus's default database."""

import json
import sys

from answers import primary_keys
from client import connect
from pymilvus import Collection, utility


def collections(port):
    return [Collection(name) for name in sorted(utility.list_collections(using=connect(port)))]


def flush(args):
    for collection in collections(args.port):
        collection.flush(timeout=180)


def delete(args):
    """Deletes every third row. Exactly the others must be left, before and after a flush."""
    for collection in collections(args.port):
        keys = primary_keys(collection)
        doomed = keys[::3]
        kept = sorted(set(keys) - set(doomed))
        name = collection.primary_field.name
        collection.delete(f"{name} in {json.dumps(doomed, ensure_ascii=False)}")
        at_once = primary_keys(collection)
        collection.flush(timeout=180)
        flushed = primary_keys(collection)
        print(f"{collection.name}: deleted {len(doomed)} of {len(keys)} keys; {len(at_once)} are "
              f"left, and {len(flushed)} after a flush")
        if not at_once == flushed == kept:
            sys.exit(f"{collection.name}: the wrong keys are left")
