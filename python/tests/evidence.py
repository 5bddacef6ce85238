"""What the tests of the checks ask of a finding."""

import linecache


def kinds(told):
    return [(it["id"], it["cause"]) for it in told.findings]


def only(told, finding, cause):
    """The one finding of this cause. Its first site must be a line that ends in `# fault`."""
    (found,) = (it for it in told.findings if (it["id"], it["cause"]) == (finding, cause))
    lines = [linecache.getline(it["file"], it["line"]) for it in found["sites"][0]["frames"]]
    assert any(line.rstrip().endswith("# fault") for line in lines), lines
    return found


def replay(graph, times=6):
    for _ in range(times):
        graph.replay()
