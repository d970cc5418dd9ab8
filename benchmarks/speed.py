"""This project beside the off-the-shelf ways to run the same model: `make bench`.

Each row is measured in a process of its own, on the same weights and posts, with no cache. The peers run the literal
network on ready tensors, at the best of several batch sizes and ways to divide the cores. On a GPU the script also
checks every output against CPU fp32. It needs no network, and exits with 1 if that check fails.
"""

import argparse
import base64
import json
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from benchmarks import contenders, workload
from ufaformer import logs
from ufaformer.bundle import Bundle
from ufaformer.detector import Detector
from ufaformer.engines.choice import choose_device, describe, has_bf16, precisions
from ufaformer.postfile import read_rows
from ufaformer_schemas import Source
from ufaformer_worker.pipeline import Pipeline
from ufaformer_worker.record import Record
from ufaformer_worker.settings import PipelineSettings

SPAWN = multiprocessing.get_context("spawn")
GPU_TOLERANCE = {"fp32": 0.002, "bf16": 0.02}  # of any probability, or any box as a fraction of the image


def apart(function, *arguments):
    with ProcessPoolExecutor(1, SPAWN, logs.configure, ("error",)) as pool:
        return pool.submit(function, *arguments).result()


def peak_gb():
    """Of this process, or of an export that it started."""
    return max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)) / 2**20


def timed_pass(run, batches, pool):
    def one(batch):
        began = time.perf_counter()
        return batch[0], run(*batch[1:]), time.perf_counter() - began

    began = time.perf_counter()
    results = list(pool.map(one, batches))
    logits = {row: logit for rows, values, _ in results for row, logit in zip(rows, values.tolist(), strict=True)}
    return len(logits) / (time.perf_counter() - began), [seconds for *_, seconds in results], logits


def bare_network(contender, precision, options):
    bundle, cores = Bundle.open(options.model), torch.get_num_threads()
    samples = workload.tensors(bundle, options.posts, options.count)
    began, start_up, best = time.perf_counter(), None, None
    make = contender(bundle, options.device, precision, options.posts.parent)
    on_cpu = options.device == "cpu"
    for threads, instances in (
        {(cores, 1): 0, (1, cores): 0} if on_cpu and contender is not contenders.ours else [(cores, 1)]
    ):
        run = make(threads, instances)
        with ThreadPoolExecutor(instances) as pool:
            for size in [run.batch_size] if hasattr(run, "batch_size") else (1, 4, 8) if on_cpu else (64, 128):
                trial = workload.batches(samples[: max(4 * cores, size * instances) if on_cpu else 4 * size], size)
                timed_pass(run, trial[:instances] if on_cpu else 2 * trial, pool)
                start_up = start_up or time.perf_counter() - began
                rate = timed_pass(run, trial, pool)[0]
                if best is None or rate > best[0]:
                    best = rate, run, size, threads, instances
    _, run, size, threads, instances = best
    with ThreadPoolExecutor(instances) as pool:
        batches = workload.batches(samples, size)
        timed_pass(run, batches[:instances] if on_cpu else 2 * batches, pool)
        passes = [timed_pass(run, batches, pool)]
        while len(passes) * options.count / passes[0][0] < options.seconds:
            passes.append(timed_pass(run, batches, pool))
    calibration, logits = bundle.manifest.calibration, torch.tensor([passes[0][2][row] for row in range(options.count)])
    return {
        "rate": float(np.median([rate for rate, *_ in passes])),
        "latencies": [seconds for _, latencies, _ in passes for seconds in latencies],
        "scores": (calibration.scale * logits + calibration.bias).sigmoid().numpy(),
        "start_up": start_up,
        "peak": peak_gb(),
        "setup": f"{size} × {threads} × {instances}",
    }


def records(options, recaption=False):
    rows = [row.data for row in read_rows(options.posts)]
    for number, row in enumerate(rows):
        image = (options.posts.parent / rows[number % 4 if recaption else number]["image"]).read_bytes()
        post = row | {"image": {"base64": base64.b64encode(image).decode()}}
        yield Record(json.dumps(post).encode(), Source(line=number))


def end_to_end(precision, options, together=None):
    """JPEG in, report out, through the worker's pipeline."""
    posts, reposts, began = list(records(options)), list(records(options, recaption=True)), time.perf_counter()
    with Pipeline(PipelineSettings(model=str(options.model), device=options.device, precision=precision)) as pipeline:
        start_up = time.perf_counter() - began

        def rate(some):
            began = time.perf_counter()
            reports = [outcome.report for outcome in pipeline.map(some) if outcome.report.model_dump_json()]
            return len(some) / (time.perf_counter() - began), [report.score for report in reports]

        rate(posts[-pipeline.batch_size :])
        pipeline.detector.runner.forget()
        if together:
            together.wait()
        new, scores = rate(posts)
        rate(reposts[:4])
        reused = rate(reposts)[0]
        pipeline.detector.runner.forget()
        latencies = [1 / rate([post])[0] for post in posts[:16]]
    result = {"rate": new, "reused": reused, "latencies": latencies, "scores": np.array(scores[: options.count])}
    return result | {"start_up": start_up, "peak": peak_gb(), "setup": "default"}


def arithmetic(options):
    from ufaformer.weights import load_network

    bundle = Bundle.open(options.model)
    samples = workload.tensors(bundle, options.posts, options.count)
    ours = workload.gflop_per_post(load_network(bundle), samples)
    return workload.gflop_per_post(contenders.literal(bundle), samples), ours, workload.ceilings(options.device)


def gpu_error(model, precision, options):
    """The largest difference of any output from CPU fp32, over the rungs of the ladder."""
    from ufaformer.engines.eager import EagerEngine
    from ufaformer.weights import load_network

    gpu = Detector.load(model, device="cuda", precision=precision)
    gpu.warm_up()
    if gpu.runner.engine.stages is gpu.runner.engine.eager:
        return float("inf")  # compilation failed, so the graphs are unchecked
    cpu = Detector(gpu.bundle, EagerEngine(load_network(gpu.bundle)), "fp32")
    rows = [row.data for row in read_rows(options.posts)][:70]
    pairs = [
        (gpu.decode((options.posts.parent / row["image"]).read_bytes()), gpu.read_caption(row["text"])) for row in rows
    ]

    def outputs(evidence):
        logits = [evidence.manipulated, *evidence.kinds, *evidence.words, *(face[4] for face in evidence.faces)]
        return torch.cat([torch.tensor(logits).sigmoid(), torch.tensor(evidence.faces)[:, :4].flatten()])

    expected, worst = [outputs(evidence) for evidence in cpu.score(pairs)], 0.0
    for count in (1, 3, 17, 70):
        gpu.runner.forget()
        found = map(outputs, gpu.score(pairs[:count]))
        worst = max(worst, *(float((a - b).abs().max()) for a, b in zip(found, expected, strict=False)))
    return worst


def compare(options):
    device = choose_device(options.device)
    half = "bf16" if has_bf16(device) else "fp32"
    literal, ours, ceilings = apart(arithmetic, options)
    print(f"{describe(device)}, {torch.get_num_threads()} cores, torch {torch.__version__}")
    print(f"GFLOP a post: literal {literal:.0f}, ours {ours:.0f}. Ceilings in GFLOP/s:", end=" ")
    print(", ".join(f"{name} {rate:.0f}" for name, rate in ceilings.items()), end="\n\n")
    print("| | Posts/s | × first | Drift | p50 ms | p99 ms | Peak GB | Start s | Of ceiling | Set-up |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|--:|---|")
    rows = {}

    def show(name, precision, gflop, result):
        rows[name] = result
        first, (p50, p99) = next(iter(rows.values())), np.percentile(result["latencies"], [50, 99]) * 1000
        print(
            f"| {name} | {result['rate']:.2f} | {result['rate'] / first['rate']:.2f} "
            f"| {np.abs(result['scores'] - first['scores']).max():.4f} | {p50:.0f} | {p99:.0f} | {result['peak']:.1f} "
            f"| {result['start_up']:.0f} | {result['rate'] * gflop / ceilings[precision]:.0%} | {result['setup']} |",
            flush=True,
        )

    for number, (name, (contender, precision)) in enumerate(contenders.peers(options.device, half).items()):
        if number == 0 or options.peers in name:
            show(f"Literal, {name}", precision, literal, apart(bare_network, contender, precision, options))
    fastest = max(rows, key=lambda name: rows[name]["rate"])
    show("Ours, eager fp32", "fp32", ours, apart(bare_network, contenders.ours_eager, "fp32", options))
    served = [each for each in precisions(device) if each in (half, "int8")]
    for precision in dict.fromkeys(["fp32", *served]):
        show(f"Ours, {precision}", precision, ours, apart(bare_network, contenders.ours, precision, options))
    for precision in served:
        show(f"**Ours, {precision}, JPEG to report**", precision, ours, apart(end_to_end, precision, options))

    print(f"\nThe fastest peer is {fastest}.")
    for precision in served:
        result = rows[f"**Ours, {precision}, JPEG to report**"]
        print(f"- {precision}, JPEG to report: {result['rate'] / rows[fastest]['rate']:.2f}× that peer.", end=" ")
        print(f"A reused picture is {result['reused'] / result['rate']:.1f}× as fast as a new one.")
    return half, rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a bundle; by default, seeded random weights")
    parser.add_argument("--preset", default="base", help="the size of the random weights")
    parser.add_argument("--posts", type=Path, help="posts with local photos; by default, the demo's")
    parser.add_argument("--peers", default="", help="run only the peers whose name holds this")
    parser.add_argument("--seconds", type=float, default=10, help="the least time to measure a bare network")
    parser.add_argument("--processes", type=int, default=4, help="pipelines that share a GPU in the last figure")
    options = parser.parse_args()
    options.device = choose_device("auto").type
    options.count = 512 if options.device == "cuda" else 12 * torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder:
        # Our bare rows then pay for their export, as the peers do. The JPEG rows start again from it.
        os.environ["XDG_CACHE_HOME"] = folder
        options.posts = workload.write_posts(options.posts, 4 * options.count, Path(folder))
        options.model = options.model or apart(
            workload.random_bundle, options.preset, options.posts, Path(folder) / "m"
        )
        failed = False
        # Trained weights too, since random ones say little about drift.
        for model, precision in ((options.model, "bf16"), ("starter", "fp32")) if options.device == "cuda" else ():
            error, tolerance = apart(gpu_error, model, precision, options), GPU_TOLERANCE[precision]
            print(f"GPU, {Path(model).name}, {precision}: within {error:.5f} of CPU fp32 (tolerance {tolerance})")
            failed |= not error <= tolerance
        half, rows = compare(options)
        if options.device == "cuda":
            with SPAWN.Manager() as manager, ProcessPoolExecutor(options.processes, SPAWN) as pool:
                barrier = manager.Barrier(options.processes)
                runs = [pool.submit(end_to_end, half, options, barrier) for _ in range(options.processes)]
                slowest = min(run.result()["rate"] for run in runs)
                print(f"- {len(runs)} processes together: {len(runs) * slowest:.0f} posts/s.")
        else:
            from benchmarks.streaming import stream_file

            rate = stream_file(options.posts, options.model, "--precision", half).posts_per_second
            shares = (rate / rows[name]["rate"] for name in (f"Ours, {half}", "Literal, eager fp32"))
            print(
                f"- Through Kafka: {rate:.2f} posts/s,",
                "{:.0%} of our bare network and {:.1f}× the first row.".format(*shares),
            )
    sys.exit(failed)


if __name__ == "__main__":
    main()
