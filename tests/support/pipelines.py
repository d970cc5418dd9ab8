"""Posts and models for tests of the pipeline."""

import base64
import json
import threading

from benchmarks.standin import StandIn
from tests.support.photos import jpeg
from tests.support.servers import PATIENCE
from ufaformer_schemas import Source
from ufaformer_worker.pipeline import Pipeline
from ufaformer_worker.record import Record
from ufaformer_worker.settings import PipelineSettings


def inline(data):
    return {"base64": base64.b64encode(data).decode()}


def post(number, **fields):
    return {"id": f"p{number}", "text": "the mayor lost the vote", "image": inline(jpeg(number))} | fields


def record(number, value=None, headers=(), **fields):
    value = json.dumps(post(number, **fields)).encode() if value is None else value
    return Record(value, Source(topic="posts", partition=0, offset=number), headers=headers)


def pipeline_of(detector, cache=None, settings=None, **options):
    return Pipeline(PipelineSettings(model="given", **settings or {}), cache, detector=detector, **options)


def reports(pipeline, records):
    return [outcome.report for outcome in pipeline.map(records)]


class Spy(StandIn):
    """A stand-in that notes its work, waits while its gate is shut, and raises `fault` if one is set."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.batches, self.decoded, self.fault = [], [], None
        self.gate = threading.Event()
        self.gate.set()

    def decode(self, data):
        picture = super().decode(data)
        self.decoded.append(picture.sha256)
        return picture

    def score(self, pairs):
        self.batches.append(len(pairs))
        assert self.gate.wait(PATIENCE)
        if self.fault:
            raise self.fault
        return super().score(pairs)
