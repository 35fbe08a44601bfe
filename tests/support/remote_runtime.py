"""onnxruntime in another Python's process, so that it can judge a Python that it has no build for yet."""

import functools
import os
import pickle
import subprocess
import sys

PYTHON = os.environ.get("ONNXRUNTIME_PYTHON")


def local_session(source, optimizes=True):
    import onnxruntime

    # Tests of ops that oxtrace knows nothing of use onnxruntime's own, under a name of the same length.
    source = source.replace(b"custom.domain", b"com.microsoft") if isinstance(source, bytes) else source
    onnxruntime.set_default_logger_severity(4)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


@functools.cache
def _server():
    return subprocess.Popen([PYTHON, __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


class RemoteSession:
    def __init__(self, source, optimizes=True):
        self._optimizes = optimizes
        self._source = source if isinstance(source, bytes) else os.path.join(os.getcwd(), source)
        self.run()

    def run(self, *arguments):
        pickle.dump(((self._source, self._optimizes), arguments), _server().stdin)
        _server().stdin.flush()
        results = pickle.load(_server().stdout)
        if isinstance(results, Exception):
            raise results
        return results


def serve():
    session = current = None
    while sys.stdin.buffer.peek(1):
        source, arguments = pickle.load(sys.stdin.buffer)
        try:
            if not arguments or source != current:
                session, current = local_session(*source), source
            results = arguments and session.run(*arguments)
        except Exception as error:
            results = RuntimeError(str(error))
        pickle.dump(results, sys.stdout.buffer)
        sys.stdout.flush()


if __name__ == "__main__":
    serve()
