from contextlib import closing

from water import water

from streamer.pipeline.describe import Task, describe
from streamer.pipeline.workers import Describer


def test_results_keep_their_order_when_this_process_takes_over_from_a_busy_helper():
    # The first batch holds the helper up, so that its queue fills.
    batches = [[Task(water(0, [(900, 900, 800)], (2000, 2000)))] * 4]
    batches += [[Task(water(n, [(40, 40, 4 + n)], (80, 80)))] for n in range(30)]
    results = []
    with closing(Describer(None, workers=2)) as describer:
        for tasks in batches:
            describer.submit(tasks, results.append)
        assert describer.backed_up
        describer.collect(wait=True)
        assert not describer.backed_up
    assert results == [describe(tasks, None) for tasks in batches]
