"""The step in mosec, with its shortest wait for a batch."""

import mosec
from step import OnnxStep


class Worker(mosec.Worker):
    def __init__(self):
        self._step = OnnxStep()

    def forward(self, events):
        return self._step([each["agent"] for each in events], [(each["lat"], each["lon"]) for each in events]).tolist()


if __name__ == "__main__":
    server = mosec.Server()
    server.append_worker(Worker, max_batch_size=256, max_wait_time=1)
    server.run()
