import pytest

from ope_lib import GateError
from tests.nights import gate, night, run, write_night, write_study

CHANGES = {
    "volume": lambda log: log[::4],
    "freshness": lambda log: log[:450],
    "new actions": lambda log: log.assign(action=log.action.mask(log.index < 5, "C")),
    "reward drift": lambda log: log.assign(reward=log.reward * (log.index % 4 == 0)),
    "propensity drift": lambda log: log.assign(propensity=0.3),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drift")
    for day in range(10):
        write_night(folder, night(day))
    run(write_study(folder), *range(10))
    return folder


def test_ordinary_nights_raise_no_warning(folder):
    assert not any(record.findings for record in write_study(folder).store.records()[:10])


@pytest.mark.parametrize("name", CHANGES)
def test_each_change_warns_alone_and_fails_on_request(folder, name):
    write_night(folder, CHANGES[name](night(10)))
    warned = gate(write_study(folder), 10).record.findings
    assert [(check.name, check.status) for check in warned] == [(name, "warn")]
    with pytest.raises(GateError) as failure:
        gate(write_study(folder, fail_on=name), 10)
    assert [check.name for check in failure.value.result.gate.failures] == [name]
