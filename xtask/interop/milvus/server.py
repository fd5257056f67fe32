"""Runs Milvus until standard input ends, so that it cannot outlive whoever started it.

Milvus binds every interface whatever its configuration says, so it runs in private user, network,
mount and UTS namespaces. There it has only a loopback interface. Two relays cross the boundary
through Unix sockets: etcd, and the client port.
"""

import asyncio
import fcntl
import os
import socket
import struct
import subprocess
import sys
import threading
import time
from pathlib import Path

import etcd
import settings
import yaml
from settings import RUN_ROOT, STORAGE_ROOT

GRACE_SECONDS = 20
SESSION_SECONDS = 90


def serve(args):
    args.data.mkdir(parents=True, exist_ok=True)
    run = settings.run_dir(args.data)
    run.mkdir(exist_ok=True)
    overrides = {**settings.BASE_CONFIG, **(settings.SMALL_BUFFERS if args.small_buffers else {})}
    for item in args.set:
        key, _, value = item.partition("=")
        overrides[key] = yaml.safe_load(value)
    settings.write_config(run, overrides)
    settings.unpack_binary()
    wait_for_old_sessions(args.etcd, overrides.get("etcd.rootPath", "by-dev"))
    os.chdir(run)  # The path of a Unix socket must be short.
    asyncio.run(outside(args))


def wait_for_old_sessions(endpoint, root):
    """Milvus would report itself healthy while it fails to take these keys over."""
    sessions = f"{root}/meta/session/"
    deadline = time.monotonic() + SESSION_SECONDS
    while etcd.keys(endpoint, sessions) - {f"{sessions}id"}:
        if time.monotonic() > deadline:
            sys.exit(f"another Milvus holds keys under {sessions}")
        time.sleep(0.2)


def relay(connect):
    async def pump(reader, writer):
        try:
            while chunk := await reader.read(1 << 20):
                writer.write(chunk)
                await writer.drain()
        except OSError:
            pass
        finally:
            writer.close()

    async def handle(reader, writer):
        try:
            far_reader, far_writer = await connect()
        except OSError:
            writer.close()
            return
        await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))

    return handle


async def outside(args):
    host, port = args.etcd.split(":")
    await asyncio.start_unix_server(relay(lambda: asyncio.open_connection(host, port)), "etcd.sock")
    await asyncio.start_server(
        relay(lambda: asyncio.open_unix_connection("proxy.sock")), "127.0.0.1", args.port)
    sandbox = await asyncio.create_subprocess_exec(
        "unshare", "--map-root-user", "--net", "--mount", "--uts",
        sys.executable, "-B", Path(__file__).parent, "_inside", "--data", args.data)
    os._exit(await sandbox.wait() & 0xFF)


def healthy():
    try:
        socket.create_connection(("127.0.0.1", 19530), timeout=2).close()
        return b"OK" in etcd.DIRECT.open("http://127.0.0.1:9091/healthz", timeout=2).read()
    except OSError:
        return False


def furnish_sandbox(data):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("not in a private network namespace")
    siocsifflags, iff_up = 0x8914, 1
    with socket.socket() as sock:
        fcntl.ioctl(sock, siocsifflags, struct.pack("16sH22x", b"lo", iff_up))
    socket.sethostname("milvus")
    for private in ("/var/lib", "/run"):  # Milvus keeps its pid file in /run/milvus
        subprocess.run(["mount", "-n", "-t", "tmpfs", "tmpfs", private], check=True)
    for source, target in ((data, STORAGE_ROOT), (settings.run_dir(data), RUN_ROOT)):
        os.makedirs(target)
        subprocess.run(["mount", "-n", "--bind", source, target], check=True)


async def inside(args):
    furnish_sandbox(args.data)
    await asyncio.start_server(
        relay(lambda: asyncio.open_unix_connection("etcd.sock")), "127.0.0.1", 2379)
    await asyncio.start_unix_server(
        relay(lambda: asyncio.open_connection("127.0.0.1", 19530)), "proxy.sock")
    # Milvus reads any environment variable as configuration, so it gets a clean set.
    env = {"DEPLOY_MODE": "STANDALONE", "LD_LIBRARY_PATH": str(settings.binary_dir()),
           "TMPDIR": "/run", "MILVUSCONF": f"{RUN_ROOT}/configs"}
    with open("milvus.log", "ab") as log:
        milvus = subprocess.Popen(
            [settings.binary_dir() / "milvus", "run", "standalone"],
            cwd=RUN_ROOT, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
    for job in (announce, lambda: stop_when_input_ends(milvus)):
        threading.Thread(target=job, daemon=True).start()
    os._exit(await asyncio.to_thread(milvus.wait) & 0xFF)


def announce():
    while not healthy():
        time.sleep(0.3)
    print("ready", flush=True)


def stop_when_input_ends(milvus):
    sys.stdin.buffer.read()
    milvus.terminate()
    time.sleep(GRACE_SECONDS)
    milvus.kill()
