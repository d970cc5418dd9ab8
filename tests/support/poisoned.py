"""The `ufaformer` command with a stand-in model, whose process dies of the caption "poison"."""

import os
import signal

from benchmarks.standin import StandIn
from ufaformer import cli
from ufaformer.detector import Detector


class Poisoned(StandIn):
    def score(self, pairs):
        if any(caption.text == "poison" for _, caption in pairs):
            os.kill(os.getpid(), signal.SIGKILL)
        return super().score(pairs)


if __name__ == "__main__":
    Detector.load = Poisoned
    cli.main()
