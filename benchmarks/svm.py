"""The package's SVM with its search for C, against scikit-learn's grid search over LinearSVC."""

import time
import warnings

from measuring import record
from sklearn.model_selection import GridSearchCV
from sklearn.svm import LinearSVC

from sft_dask.classification.svm import SVM_C, train_svm
from sft_dask.data import load_digits, split_rows


def cpu_seconds(function, *arguments):
    began = time.process_time()
    function(*arguments)
    return time.process_time() - began


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    digits, ours, theirs = load_digits(), 0.0, 0.0
    labelled = split_rows(digits["y"], 100, 20, 0)[1]
    for view in ("fou", "fac", "kar", "pix"):
        rows, labels = digits[view][labelled] - digits[view].mean(axis=0), digits["y"][labelled]
        rows /= rows.var(axis=0).mean() ** 0.5
        ours += cpu_seconds(train_svm, rows, labels, 0)
        theirs += cpu_seconds(GridSearchCV(LinearSVC(), {"C": SVM_C}).fit, rows, labels)
    record("svm", {"cpu_seconds": ours, "grid_search_cpu_seconds": theirs, "speedup": theirs / ours})
