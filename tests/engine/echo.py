"""A handler for the pool's own tests."""

import os
import signal


class Echo:
    def prepare(self, context):
        self.context = context

    def run(self, task):
        if task == b"kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if task == b"hang":
            signal.pause()
        print("noise", flush=True)
        return b"%s %s %d" % (self.context, task, os.getpid())
