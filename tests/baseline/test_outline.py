import pytest

from gpulint.baseline.outline import Outline, essence, one_line

SOURCE = '''\
class Net:
    def forward(
        self, x: dict[str, int]
    ):
        """Usage:
def decoy(): (
"""
# def commented():
        if x[1:]: a = 1; b = \\
2
        async def inner(): c = 3
        d = 4
e = "unclosed
f = 6
'''


@pytest.mark.parametrize(
    ("line", "column", "scope", "text"),
    [
        (9, 12, "Net.forward", "if x[1:]"),
        (9, 19, "Net.forward", "a = 1"),
        (10, 1, "Net.forward", "b = \\\n2"),
        (11, 28, "Net.forward.inner", "c = 3"),
        (12, 9, "Net.forward", "d = 4"),
        (14, 1, "", "f = 6"),
    ],
)
def test_statements_and_scopes(line, column, scope, text):
    assert Outline(SOURCE.split("\n")).statement_at(line, column) == (scope, text)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("f( a,b ).to('cuda')", 'f(\n    a,  # why\n    b,\n).to("cuda")'),
        ("f(1., .5, 1E5, 0XFF, 2J)", "f(1.0, 0.5, 1e5, 0xff, 2j)"),
        ("(a+b).to(u'cuda')", "(\n a + b\n).to('''cuda''')"),
        ("f('say \"#\"')", 'f("say \\"#\\"")'),
        ("a \\\n  .cuda()", "a.cuda()"),
    ],
)
def test_reformatting_keeps_the_essence(before, after):
    assert essence(one_line(before)) == essence(one_line(after))


@pytest.mark.parametrize("other", ["f(2).to('cuda')", "g(1).to('cuda')", "f(1).to('cuda:0')", "f[1].to('cuda')"])
def test_other_code_has_another_essence(other):
    assert essence(other) != essence("f(1).to('cuda')")
