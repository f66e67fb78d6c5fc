import pytest

from onbrief.orchestrator.engine.throughput import CAUTION, ThroughputEstimator


def test_time_beside_a_proposer_does_not_slow_the_estimate(monkeypatch):
    clock, pace = [0], ThroughputEstimator()
    monkeypatch.setattr("onbrief.orchestrator.engine.throughput.time.monotonic", lambda: clock[0])

    def work(seconds, done):
        with pace.working(), pace.working():
            clock[0] += seconds
        pace.count(done)

    with pace.disturbed():
        work(30, 3)
    assert pace.seconds_for(2) == pytest.approx(CAUTION * 20)
    clock[0] += 100
    work(4, 4)
    assert pace.seconds_for(2) == pytest.approx(CAUTION * 2)
