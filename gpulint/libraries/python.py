"""Python's own library, and the ways of writing a file."""

from gpulint.libraries.words import words

FILE_WRITERS = {
    "torch.save": (1, "f"),
    "numpy.save": (0, "file"),
    "numpy.savez": (0, "file"),
    "numpy.savetxt": (0, "fname"),
    "safetensors.torch.save_file": (1, "filename"),
    "torchvision.utils.save_image": (1, "fp"),
    "shutil.copyfile": (1, "dst"),
    "shutil.copy": (1, "dst"),
}
"""With the position and name of the path."""
PATH_TESTS = words("exists isfile is_file isdir is_dir")
TYPE_TESTS = words("hasattr isinstance type __class__")
CLOCKS = words("time.time time.monotonic time.perf_counter datetime.datetime.now timeit.default_timer")
PER_PROCESS_NAMES = words(
    "os.getpid uuid.uuid4 uuid.uuid1 socket.gethostname tempfile.mkdtemp tempfile.mkstemp tempfile.mktemp "
    "tempfile.TemporaryDirectory tempfile.NamedTemporaryFile tempfile.TemporaryFile io.BytesIO io.StringIO"
)
CHILD_STARTERS = words(
    "subprocess.run subprocess.call subprocess.Popen subprocess.check_call subprocess.check_output os.system "
    "os.execv os.execvp os.execve multiprocessing.Process multiprocessing.Pool multiprocessing.get_context "
    "torch.multiprocessing.Process torch.multiprocessing.Pool torch.multiprocessing.get_context ray.init"
)
EXITS = words("exit quit sys.exit os._exit")
