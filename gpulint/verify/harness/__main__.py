import json
import sys

from gpulint.verify.harness.files import check_file
from gpulint.verify.harness.request import Request

request = Request(**json.loads(sys.argv[1]))
sys.argv = [request.path]  # the file may parse its arguments when it is imported
check_file(request)
