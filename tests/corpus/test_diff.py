from tests.corpus.diff import differences


def finding(line, fix=None):
    return {"path": "a.py", "cell": None, "line": line, "column": 1, "code": "GPU101", "fix": fix}


def test_tells_gone_new_and_changed_findings_apart():
    old = [finding(1), finding(2), finding(10)]
    new = [finding(10, fix={}), finding(3), finding(2)]
    assert list(differences(old, new)) == [("-", finding(1)), ("+", finding(3)), ("~", finding(10, fix={}))]
