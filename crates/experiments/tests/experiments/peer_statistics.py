"""Prints what rliable and SciPy make of tables of scores, each with one list for each game."""

import json
import sys
from unittest import mock

import numpy as np
from scipy import stats

# rliable needs arch 7, whose import calls a decorator in a way that pandas 3 dropped. It only warns of renamed options.
with mock.patch("pandas.util._decorators.deprecate_kwarg", return_value=lambda function: function):
    from rliable import library, metrics

np.random.seed(0)
answers = []
for table in json.loads(sys.argv[1]):
    estimates, intervals = library.get_interval_estimates(
        {"agent": np.array(table).T},
        lambda scores: np.array([metrics.aggregate_median(scores), metrics.aggregate_iqm(scores)]),
        reps=4000,
    )
    answers.append(
        {
            "estimates": estimates["agent"].tolist(),
            "intervals": intervals["agent"].T.tolist(),
            "first_game_interval": list(stats.ttest_1samp(table[0], 0).confidence_interval(0.95)),
        }
    )
print(json.dumps(answers))
