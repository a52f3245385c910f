"""One pass beside xLearn, PyTorch and Vowpal Wabbit. Usage: python benchmarks/clicks_speed.py SCRATCH_FOLDER."""

import logging
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import peer_sparse as peers
import scipy.sparse
from sklearn.metrics import log_loss

import propense
from propense.models import FMClassifier, LRClassifier, MLRClassifier

ROUNDS = 3


def one_hot(ids):
    starts = np.arange(0, ids.size + 1, ids.shape[1], dtype=np.int32)
    return scipy.sparse.csr_matrix((np.ones(ids.size, np.float32), ids.ravel(), starts), (len(ids), sum(peers.SIZES)))


def main(folder):
    logging.getLogger("propense").setLevel(logging.ERROR)
    ids, y = peers.simulate()
    peers.write(folder, ids, y)
    train, test = one_hot(ids[peers.TRAIN]), one_hot(ids[peers.TEST])

    def one_pass(kind):
        started = time.perf_counter()
        model = kind(solver="online", random_state=0).partial_fit(train, y[peers.TRAIN], classes=[0, 1])
        return time.perf_counter() - started, log_loss(y[peers.TEST], model.predict_proba(test))

    def from_file():
        started = time.perf_counter()
        propense.train_clicks(folder / "train.csv", model="lr", set={"solver": "online"}).save(folder / "model")
        seconds = time.perf_counter() - started
        return seconds, propense.load(folder / "model").evaluate(folder / "test.csv").log_loss.value

    races = {
        "LR | xLearn": (lambda: one_pass(LRClassifier), lambda: peers.xlearn_pass(folder, y, "linear")),
        "FM | xLearn": (lambda: one_pass(FMClassifier), lambda: peers.xlearn_pass(folder, y, "fm")),
        "MLR | PyTorch": (lambda: one_pass(MLRClassifier), lambda: peers.torch_mlr_pass(ids, y)),
        "LR, file to model | Vowpal Wabbit": (from_file, lambda: peers.vw_from_text(folder, y)),
    }
    print("| Job | Peer | Its seconds | Ours | Ratio | Its loss | Ours | Our first run |")
    print("|---" * 8 + "|")
    for name, (ours, theirs) in races.items():
        first = ours()[0]
        runs = [(*ours(), *theirs()) for _ in range(ROUNDS)]
        seconds, loss, their_seconds, their_loss = map(statistics.median, zip(*runs, strict=True))
        print(
            f"| {name} | {their_seconds:.2f} | {seconds:.2f} | {their_seconds / seconds:.1f} "
            f"| {their_loss:.4f} | {loss:.4f} | {first:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
