#!/usr/bin/env python3
"""Start llama-server on loopback and ask it for greedy completions.

Prints one JSON line for each, then llama.cpp's own warmup counts. Arguments after -- go to the
server.
"""

import argparse
import hashlib
import json
import os
import shlex
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))
COUNTED = ("warmup complete", "warmup reset", "update failed")
START_UP_TOKENS = 2


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bin")
    parser.add_argument("models")
    parser.add_argument("--no-spec", action="store_true")
    parser.add_argument("-n", type=int, default=256)
    parser.add_argument("--requests", type=int, default=2)
    parser.add_argument(
        "--turns", action="store_true", help="one short request, then one for each line on stdin"
    )
    parser.add_argument("--context", type=int, default=2048, metavar="TOKENS")
    parser.add_argument(
        "--idle", type=float, default=0, metavar="SECONDS", help="time between requests"
    )
    parser.add_argument(
        "--wrap", default="", help="words put before the server, such as 'graphwarden run --'"
    )
    parser.add_argument(
        "--quiet", action="store_true", help="no debug log: for timing; the counts are then null"
    )
    parser.add_argument("--log", type=Path, default="/tmp/llama-server.log")
    cut = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    return parser.parse_args(sys.argv[1:cut]), sys.argv[cut + 1 :]


def reserve_port() -> socket.socket:
    """While it is open, the server can bind its port, and no other script is given that."""
    reserved = socket.socket()
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reserved.bind(("127.0.0.1", 0))
    return reserved


def start_server(args: argparse.Namespace, extra: list[str], port: int) -> subprocess.Popen[bytes]:
    command = [*shlex.split(args.wrap), f"{args.bin}/llama-server"]
    command += ["-m", f"{args.models}/target.gguf", "-ngl", "99", "-c", str(args.context)]
    command += ["-np", "1", "-fit", "off", "--host", "127.0.0.1", "--port", str(port)]
    if not args.no_spec:
        command += ["-md", f"{args.models}/draft.gguf", "-ngld", "99"]
        command += ["--spec-type", "draft-simple"]
    env = dict(os.environ)
    if args.quiet:
        # This level says where the model is, and nothing at each step.
        command += ["-lv", "4"]
    else:
        command.append("-v")
        env["GGML_CUDA_GRAPH_DEBUG"] = "1"
    with args.log.open("w") as log:
        return subprocess.Popen(
            command + extra, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=subprocess.STDOUT
        )


def wait_until_healthy(server: subprocess.Popen[bytes], url: str) -> None:
    deadline = time.time() + 90
    while True:
        try:
            HTTP.open(url + "/health", timeout=2)
            return
        except OSError:
            if server.poll() is not None or time.time() > deadline:
                raise
            time.sleep(0.1)


def complete(url: str, tokens: int) -> dict[str, object]:
    body = {
        "prompt": list(range(300, 450)),
        "n_predict": tokens,
        "temperature": 0,
        "seed": 42,
        "cache_prompt": False,
    }
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(url + "/completion", json.dumps(body).encode(), headers)
    sent_at = time.monotonic()
    reply = json.load(HTTP.open(request, timeout=120))
    timings = reply["timings"]
    return {
        # On the system's monotonic clock, which other processes can read too.
        "sent_at": sent_at,
        "answered_at": time.monotonic(),
        "tokens": timings["predicted_n"],
        "tok_s": round(timings["predicted_per_second"], 2),
        "drafted": timings.get("draft_n"),
        "accepted": timings.get("draft_n_accepted"),
        "digest": hashlib.sha1(reply["content"].encode()).hexdigest()[:12],
    }


def completions(args: argparse.Namespace, url: str) -> Iterator[dict[str, object]]:
    if args.turns:
        yield complete(url, START_UP_TOKENS)
        for _ in sys.stdin:
            yield complete(url, args.n)
    else:
        for number in range(args.requests):
            if number:
                time.sleep(args.idle)
            yield complete(url, args.n)


def stop(server: subprocess.Popen[bytes]) -> None:
    server.terminate()
    try:
        server.wait(15)
    except subprocess.TimeoutExpired:
        server.kill()
        server.wait()


def main() -> None:
    args, extra = parse_arguments()
    reserved = reserve_port()
    port = reserved.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    server = start_server(args, extra, port)
    try:
        wait_until_healthy(server, url)
        for completion in completions(args, url):
            print(json.dumps(completion), flush=True)
    except Exception as error:
        sys.exit(f"{args.log.read_text(errors='replace')[-2500:]}\n{error!r}")
    finally:
        stop(server)
        reserved.close()

    log = args.log.read_text(errors="replace")
    counts = {event: log.count("CUDA graph " + event) for event in COUNTED}
    logged = {key: None if args.quiet else value for key, value in counts.items()}
    print(json.dumps({"exit": server.returncode, "on_gpu": "CUDA0 model buffer" in log, **logged}))


if __name__ == "__main__":
    main()
