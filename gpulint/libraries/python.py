"""Python's own library, and the ways of using a file."""

from gpulint.libraries.words import words

FILE_WRITERS = {
    "torch.save": (1, "f"),
    "numpy.save": (0, "file"),
    "numpy.savez": (0, "file"),
    "numpy.savez_compressed": (0, "file"),
    "numpy.savetxt": (0, "fname"),
    "safetensors.torch.save_file": (1, "filename"),
    "torchvision.utils.save_image": (1, "fp"),
    "shutil.copyfile": (1, "dst"),
    "safetensors.torch.save_model": (1, "filename"),
    "torch.jit.save": (1, "f"),
    "torch.onnx.export": (2, "f"),
    "joblib.dump": (1, "filename"),
    "omegaconf.OmegaConf.save": (1, "f"),
    "cv2.imwrite": (0, "filename"),
    "imageio.imwrite": (0, "uri"),
    "imageio.mimsave": (0, "uri"),
    "matplotlib.pyplot.imsave": (0, "fname"),
    "shutil.copy": (1, "dst"),
    "shutil.copy2": (1, "dst"),
}
"""With the position and name of the path."""
PICTURE_WRITERS = words("savefig save_image imwrite mimsave imsave")
"""By the last part of their name."""
WRITING_METHODS = words("savefig to_csv to_json to_parquet to_pickle to_excel to_json_file")
"""Of figures, tables and data sets. The path comes first."""
FILE_READERS = {
    "numpy.load": "file",
    "numpy.loadtxt": "fname",
    "safetensors.torch.load_file": "filename",
    "torch.jit.load": "f",
    "joblib.load": "filename",
    "omegaconf.OmegaConf.load": "file_",
    "pandas.read_csv": "filepath_or_buffer",
    "pandas.read_json": "path_or_buf",
    "pandas.read_parquet": "path",
    "pandas.read_pickle": "filepath_or_buffer",
    "os.listdir": "path",
}
"""With the name of the path, which comes first."""
PATH_CREATORS = {
    "os.mkdir": (0, "path", None, ""),
    "os.makedirs": (0, "name", 2, "exist_ok"),
    "os.symlink": (1, "dst", None, ""),
    "os.link": (1, "dst", None, ""),
    "shutil.copytree": (1, "dst", 6, "dirs_exist_ok"),
}
"""They fail if the path exists. With its position and name, and those of the flag that lets it pass."""
PATH_REMOVERS = {
    "os.remove": (0, "path", None, ""),
    "os.unlink": (0, "path", None, ""),
    "os.rmdir": (0, "path", None, ""),
    "shutil.rmtree": (0, "path", 1, "ignore_errors"),
}
"""Likewise, those that fail if it is missing."""
MEMOISERS = words("functools.cache functools.lru_cache functools.cached_property")
PATH_MOVERS = words("os.rename os.replace shutil.move")
PATH_METHODS = words("open read_text read_bytes write_text write_bytes mkdir rmdir unlink rename symlink_to")
"""Those of `pathlib.Path` that use the disk, and that a string lacks."""
FOLDER_LISTERS = words("listdir glob iglob iterdir scandir")
PATH_TESTS = words("exists isfile is_file isdir is_dir")
TYPE_TESTS = words("hasattr isinstance type __class__")
LOOK_UPS = words("get getattr getenv pop next setdefault match search fullmatch find")
"""They may return None for what is missing."""
FINE_CLOCKS = words("time_ns monotonic_ns perf_counter_ns", "time.")
CLOCKS = FINE_CLOCKS | words(
    "time.time time.monotonic time.perf_counter timeit.default_timer "
    "datetime.datetime.now datetime.datetime.utcnow datetime.datetime.today"
)
CLOCKS_BY_DEFAULT = {"time.localtime": 0, "time.gmtime": 0, "time.strftime": 1}
"""They read the clock unless they are given a time, in this position."""
SECOND_FIELDS = words("%S %s %f %T %X %c %r")
MINUTE_FIELDS = words("%M %R")
UNIQUE_NAMES = words("uuid.uuid4 uuid.uuid1 tempfile.mkdtemp tempfile.TemporaryDirectory")
PER_PROCESS_NAMES = UNIQUE_NAMES | words(
    "os.getpid multiprocessing.current_process socket.gethostname tempfile.mkstemp tempfile.mktemp "
    "tempfile.NamedTemporaryFile tempfile.TemporaryFile io.BytesIO io.StringIO "
    "secrets.token_hex secrets.token_urlsafe secrets.token_bytes os.urandom"
)
CHILD_STARTERS = words(
    "subprocess.run subprocess.call subprocess.Popen subprocess.check_call subprocess.check_output os.system "
    "os.execv os.execvp os.execve multiprocessing.Process multiprocessing.Pool multiprocessing.get_context "
    "torch.multiprocessing.Process torch.multiprocessing.Pool torch.multiprocessing.get_context ray.init"
)
PROCESS_STARTERS = words("spawn start_processes Process Popen launch notebook_launcher elastic_launch remote submit")
"""The last names of calls by which a program may start its own ranks."""
EXITS = words("exit quit sys.exit os._exit")
LOCAL_PACKAGES = words("os json yaml pickle csv pathlib shutil numpy dataclasses omegaconf time datetime")
LOCAL_CALLS = words(
    "open print str repr int float len vars dict list sorted range enumerate zip format join write writelines flush "
    "writerow writerows items keys values item tolist numpy cpu detach clone"
)
"""Neither these nor the functions of those packages wait for another process."""
TEST_RUNNERS = words("unittest pytest")
FILE_LOCKERS = words("flock lockf")
FILE_LOCKS = words("FileLock SoftFileLock InterProcessLock portalocker")
