"""A Jupyter kernel for tests that play the part of the front end."""

from contextlib import contextmanager

from jupyter_client.manager import start_new_kernel

PATIENCE = 120  # seconds


class Kernel:
    def __init__(self, client):
        self.client = client

    def send(self, kind, content, metadata=None):
        """Send a message, and return what the kernel publishes in answer to it."""
        request = self.client.session.msg(kind, content, metadata=metadata)
        self.client.shell_channel.send(request)
        answers = []
        while True:
            message = self.client.get_iopub_msg(timeout=PATIENCE)
            if message["parent_header"].get("msg_id") == request["msg_id"]:
                if message["content"].get("execution_state") == "idle":
                    return answers
                answers.append(message)

    def run(self, code, fails=False, **metadata):
        content = {"code": code, "silent": False, "stop_on_error": False}
        answers = self.send("execute_request", content, metadata)
        errors = contents(answers, "error")
        assert bool(errors) == fails, errors
        return answers

    def value(self, expression):
        return "".join(
            stream["text"] for stream in contents(self.run(f"print({expression})"), "stream")
        ).strip()


def contents(messages, kind):
    return [message["content"] for message in messages if message["msg_type"] == kind]


@contextmanager
def running_kernel():
    manager, client = start_new_kernel(startup_timeout=PATIENCE)
    try:
        yield Kernel(client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
